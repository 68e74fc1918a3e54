"""When the fusion is on, at its real thresholds, and what it tells the user."""

import sys

import pytest

from support import shell
from support.pyg import need_pyg, with_pyg

pytestmark = pytest.mark.slow

SCRIPT = """
import torch, torch_geometric, nbkit
from torch_geometric import nn, utils

def run(layer, edges):
    layer(torch.ones(100, 64), torch.zeros(2, edges, dtype=torch.long))

fused = utils.scatter
run(nn.LGConv(), 30_000)
run(nn.GCNConv(64, 64), 1000)
run(nn.SAGEConv(64, 8), 17_000)
nbkit.disable_pyg()
run(nn.SimpleConv(), 30_000)
torch_geometric.__version__ = "3.0.0"
nbkit.enable_pyg()
run(nn.SimpleConv(), 30_000)
print(fused.__module__.split(".")[0], utils.scatter.__module__.split(".")[0])
"""


def run_script(folder, **variables):
    """Without the stand-ins."""
    need_pyg()
    (folder / "train.py").write_text(SCRIPT)
    words = sys.executable, "-m", "nbkit", "run", folder / "train.py"
    done = shell(*words, NBKIT_EXPLAIN="1", **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr


def test_a_script_is_fused_until_it_declines_and_an_unknown_pyg_is_left_alone(tmp_path):
    owners, said = run_script(tmp_path)

    assert owners == ["nbkit", "torch_geometric"]
    assert "LGConv runs on ops.gspmm" in said
    assert "GCNConv runs on PyG's own code: its messages are too small" in said
    assert "SAGEConv runs on PyG's own code: its messages are too small" in said
    assert "This is PyG 3.0.0" in said
    assert "SimpleConv" not in said


def test_the_variable_keeps_it_off(tmp_path):
    owners, said = run_script(tmp_path, NBKIT_PYG="0")

    assert owners == ["torch_geometric", "torch_geometric"]
    assert "runs on" not in said


def validated(factor):
    from unittest import mock

    import torch

    from nbkit.pyg_bridge.fusion import kernels
    from nbkit.validate.pyg_layers import against_pyg
    from nbkit.validate.stage import Job

    right = kernels.attention
    with mock.patch.object(kernels, "attention", lambda *a, **k: factor * right(*a, **k)):
        verdict = against_pyg(torch.device("cpu"), Job("cpu", None, small=True))
    return verdict.status, verdict.detail, len(verdict.tables)


def test_the_validation_times_the_layers_and_sees_wrong_attention():
    status, _, tables = with_pyg(validated, 1)

    assert (status, tables) == ("passed", 2)
    assert with_pyg(validated, 2) == ("FAILED", "wrong: GATv2Conv, GATConv, TransformerConv", 1)
