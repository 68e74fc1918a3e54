"""Importing a stand-in under its companion's name."""

import sys

import pytest

from nbkit.pyg_bridge import standins
from support import shell
from support.pyg import ours, standins_site

PROGRAM = """
import importlib.metadata, importlib.util, sys
from torch_cluster.knn import knn_graph
import pyg_lib.ops, torch_cluster, torch_cluster.rw, torch_spline_conv.basis

assert knn_graph is torch_cluster.knn_graph and callable(torch_cluster.knn)
assert torch_cluster.rw.random_walk is torch_cluster.random_walk
assert torch_spline_conv.basis.spline_basis and pyg_lib.ops.knn
assert importlib.util.find_spec("torch_cluster")
assert "dgl" not in sys.modules and "torch_geometric" not in sys.modules
print(torch_cluster.__version__, importlib.metadata.version("torch-cluster"))
del sys.modules["torch_cluster"]
import torch_cluster
"""


@pytest.mark.versions
def test_plain_python_imports_them_and_each_says_once_whose_it_is():
    done = shell(sys.executable, "-c", PROGRAM, PYTHONPATH=standins_site())

    assert done.stdout.split() == ["1.6.3+nbkit"] * 2, done.stderr
    for package in ("torch_cluster", "pyg_lib", "torch_spline_conv"):
        assert done.stderr.count(f"{package} is nbkit's stand-in") == 1


def test_a_wheel_from_a_later_release_asks_for_an_upgrade():
    with pytest.raises(ImportError, match="Upgrade nbkit"):
        standins.load("torch_cluster", format=2)


def test_other_tests_do_not_see_them():
    def case():
        import torch_cluster

        return torch_cluster.__version__

    assert ours(case) == "1.6.3+nbkit"
    assert "torch_cluster" not in sys.modules
