"""--pyg: PyG, and a stand-in for each companion that is missing."""

import inspect
from dataclasses import replace

import pytest

from nbkit.bridges import LIBRARIES
from nbkit.install import standins
from nbkit.install.stacks import pyg
from nbkit.provision import pyg_probe
from support.environments import wheel
from support.machines import NUMERIC, machine
from support.plans import plan, requirements
from support.pyg import real

MODULES = list(standins.VERSIONS)
WORKING_PYG = """
from torch_geometric.version import __version__
import torch
class nn:
    SimpleConv = lambda: lambda x, edges: torch.tensor([[0], [5], [2]])
"""
WORKING_CLUSTER = """
from torch_cluster.version import __version__
import torch
knn = lambda *_: [None, torch.tensor([[2]])]
"""


def beside(torch="2.13.0+cpu", **packages):
    found = machine(packages={**NUMERIC, "torch": torch})
    return replace(found, packages={**found.packages, **packages})


@pytest.mark.parametrize(("torch", "limit"), [("2.13.0", ""), ("2.8.0", "<2.8"), ("2.5.1", "<2.7")])
def test_pyg_is_the_newest_that_supports_this_torch(torch, limit):
    wanted = requirements(plan(beside(f"{torch}+cpu"), pyg=pyg.BESIDE))

    assert wanted[0] == f"torch-geometric{limit}"
    assert [pin.partition("===")[0] for pin in wanted[1:]] == MODULES


@pytest.mark.parametrize(
    ("version", "works", "route", "replaced", "said"),
    [
        ("1.6.3+pt213cpu", True, pyg.REPLACING, False, "it computes"),
        ("1.6.3+pt213cpu", None, pyg.REPLACING, False, "cannot be tried"),
        ("1.6.3+pt21cpu", False, pyg.BESIDE, False, "install --pyg --replace-broken"),
        ("1.6.3+pt21cpu", False, pyg.REPLACING, True, ""),
        (None, True, pyg.BESIDE, False, "it computes"),  # installed under another name
        (standins.VERSIONS["torch_cluster"], None, pyg.BESIDE, False, ""),
        ("1.0+nbkit", None, pyg.BESIDE, True, ""),
    ],
)
def test_a_real_companion_goes_only_if_it_is_broken_and_on_request(
    version, works, route, replaced, said
):
    found = beside(**({"torch-cluster": version} if version else {}))

    planned = plan(found, pyg=route, working={} if works is None else {"torch-cluster": works})

    assert any("torch_cluster" in pin for pin in requirements(planned)) == replaced
    assert said in planned.notes[-1]


@pytest.mark.slow
def test_stand_ins_come_beside_a_real_companion_replace_a_broken_one_and_are_undone(
    ready, server, tmp_path
):
    env, index = ready, server.site / "simple"
    wheel(index, "torch-geometric", "2.8", extra={"torch_geometric/__init__.py": WORKING_PYG})
    wheel(index, "pymetis", "1.0")
    broken = {"pyg_lib/__init__.py": "raise OSError('undefined symbol: _ZN3c10')"}
    env.unpack(
        wheel(
            tmp_path, "torch-cluster", "1.6", extra={"torch_cluster/__init__.py": WORKING_CLUSTER}
        ),
        wheel(tmp_path, "pyg-lib", "0.4", extra=broken),
    )
    env.variables |= {library.variable: 0 for library in LIBRARIES}  # they patch a real torch
    before = env.files

    first = env.install("--pyg")
    (warning,) = first["warnings"]
    second = env.install(*warning["remedy"].split("`")[1].split()[2:])

    assert "undefined symbol" in warning["evidence"]["error"]
    assert (first["lacking"], second["lacking"]) == (["a working pyg-lib"], [])
    ours = {name for name, version in env.versions.items() if version.endswith("+nbkit")}
    assert ours == {module.replace("_", "-") for module in MODULES} - {"torch-cluster"}
    env.nbkit("undo")
    env.nbkit("undo")
    assert env.files == before


def probe(source, module):
    names = {}
    exec(source.replace("from nbkit import bridges", "").replace("bridges.", "# "), names)
    return names["compute"]("cpu", None, module)


@pytest.mark.slow
@pytest.mark.parametrize("module", standins.VERSIONS)
def test_the_real_companions_pass_the_probe(module):
    assert real(probe, inspect.getsource(pyg_probe), module)[0].isdigit()
