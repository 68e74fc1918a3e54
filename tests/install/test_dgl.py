"""How DGL and the readers of tables are planned, and installed by real pip from stand-in wheels."""

import json
import os
import platform
import sys
from dataclasses import replace

import pytest

from nbkit import NbkitError
from nbkit.install.stacks import dgl
from nbkit.vendors.ascend.torch_npu import CANN_NEEDS
from support import here, need, script, shell
from support.environments import Environment, stand_in_cann, wheel
from support.machines import NUMERIC, ascend, colab, dcu, gcu, machine, old_modelarts
from support.plans import requirements, whole_plan
from support.web import serving

READY = {**NUMERIC, **dict.fromkeys([*dgl.NEEDS, "pyarrow", "python-calamine"], "1.0")}


def a100(torch="2.4.0+cu124", cuda="12.4", python="3.11.9", **packages):
    packages = {
        **READY,
        "numpy": "1.26.4",
        "pydantic": "2",
        "pyyaml": "6",
        "torch": torch,
        **packages,
    }
    return machine(["A100"], "550.54.15", packages=packages, cuda=cuda, python=python)


def refusal(*args, **options):
    with pytest.raises(NbkitError) as raised:
        whole_plan(*args, **options)
    return raised.value.finding


def test_colab_gets_the_wheel_for_python_3_12_alone_and_keeps_its_torch():
    planned = whole_plan(colab())

    readers, bridge, needs = planned.steps
    assert readers.requirements == ("pyarrow", "python-calamine")
    assert bridge.requirements == ("dgl===2.1.0",)
    assert bridge.pip_options == ("--no-deps", "--python-version=3.12")
    assert needs.requirements == ("networkx", "pandas", "psutil", "pydantic", "pyyaml")
    assert (planned.held["torch"], planned.is_optional) == ("2.11.0+cu128", True)
    assert not whole_plan(colab(), dgl="bridge").is_optional


@pytest.mark.parametrize(
    ("found", "options", "replaced"),
    [
        ({}, {"dgl": "none"}, False),
        ({"dgl": "2.1.0"}, {}, False),
        ({"dgl": "2.4.0+cu124"}, {"working": {"dgl": True}}, False),
        ({"dgl": "2.4.0+cu124"}, {"working": {"dgl": True}, "dgl": "native"}, False),
        ({"dgl": "2.4.0+cu124"}, {}, False),
        ({"dgl": "2.4.0+cu124"}, {"dgl": "bridge"}, True),
        ({"dgl": "2.1.0+cu121"}, {"working": {"dgl": False}}, True),
        ({"dgl": "0.1.3"}, {}, True),
    ],
)
def test_an_installed_dgl_goes_only_if_it_is_seen_not_to_work_or_on_request(
    found, options, replaced
):
    assert requirements(whole_plan(a100(**found), **options)) == ["dgl===2.1.0"] * replaced


@pytest.mark.parametrize(
    "found", [{"dgl": "0.9.1"}, {"dgl": "2.4.0+cu121"}, {"dgl": "2.1.0", "dgl-cu113": "0.8.1"}]
)
def test_with_no_accelerator_any_dgl_that_the_bridge_refuses_is_replaced(found):
    packages = {**READY, "pydantic": "2", "pyyaml": "6", "torch": "2.13.0+cpu", **found}

    (step,) = whole_plan(
        replace(machine(packages=packages), packages=packages), working={"dgl": True}
    ).steps

    assert (step.requirements, set(step.replaces)) == (("dgl===2.1.0",), found.keys() - {"dgl"})


@pytest.mark.parametrize("version", dgl.BRIDGED)
def test_a_dgl_that_the_bridge_runs_stays(version):
    assert not whole_plan(a100(dgl=version), dgl="bridge").steps


def test_a_cuda_dgl_outlasts_an_install_for_the_cpu():
    assert not whole_plan(a100(dgl="2.4.0+cu124"), device="cpu").steps


def test_there_is_no_dgl_without_torch():
    assert "dgl===2.1.0" not in requirements(whole_plan(gcu()))
    assert "needs torch" in refusal(gcu(), dgl="bridge").summary


@pytest.mark.parametrize(
    ("found", "wanted"),
    [(a100(), []), (old_modelarts(), ["pyarrow<22"])],
)
def test_numpy_1_gets_a_pyarrow_that_takes_it(found, wanted):
    assert [r for r in requirements(whole_plan(found)) if r.startswith("pyarrow")] == wanted


@pytest.mark.parametrize(
    ("found", "wanted", "page"),
    [
        (a100(), "2.4.0+cu124", "torch-2.4/cu124"),
        (a100("2.1.2+cu118", "11.8"), "2.4.0+cu118", "torch-2.1/cu118"),
        (a100("2.0.1+cu118", "11.8", "3.10.12"), "1.1.3+cu118", "cu118"),
    ],
)
def test_dgls_own_cuda_wheel_matches_torch_and_needs_consent(found, wanted, page):
    planned = whole_plan(found, dgl="native", dgl_index=dgl.HOST)
    refused = refusal(found, dgl="native")

    (step,) = planned.steps
    assert step.requirements == (f"dgl=={wanted}",)
    assert step.pip_options == ("--no-index", "--find-links", f"{dgl.HOST}/{page}/repo.html")
    assert any("lapsed" in note for note in planned.notes)
    assert (refused.code, "lapsed" in refused.summary) == ("consent-needed", True)


@pytest.mark.parametrize(
    ("found", "options", "code"),
    [
        (colab(), {}, "no-fitting-dgl"),
        (a100("2.4.1+cu124"), {}, "no-fitting-dgl"),
        (machine(), {}, "no-fitting-dgl"),
        (dcu(packages={"torch": "2.5.1+das.opt1.dtk25042"}), {}, "wheel-needed"),
        (machine(), {"dgl_index": dgl.HOST}, "bad-option"),
    ],
)
def test_a_native_dgl_that_is_unavailable_is_refused(found, options, code):
    assert refusal(found, dgl="native", **options).code == code


def test_a_dgl_index_must_be_a_url_or_a_folder():
    with pytest.raises(NbkitError, match="not a URL or a folder") as raised:
        here("install", "--dgl", "native", "--dgl-index", "no/such/folder")
    assert raised.value.finding.code == "bad-option"


def test_hygons_dgl_is_taken_as_supplied_with_what_it_forgets_to_ask_for():
    found = dcu(packages={**READY, "torch": "2.5.1+das.opt1.dtk25042"})
    supplied = "https://example.com/dgl-2.2.1+das.opt1.dtk25042-py3-none-any.whl"

    planned = whole_plan(found, wheels=[supplied], dgl="native")

    assert requirements(planned) == [supplied, "pydantic", "pyyaml"]
    assert planned.limits == ("torchdata<0.10",)
    assert requirements(whole_plan(found, wheels=[supplied])) == [supplied]


def test_ascend_takes_the_forks_wheel_where_it_fits_and_otherwise_builds_it():
    pair = {"torch": "2.8.0+cpu", "torch-npu": "2.8.0.post2", "dgl": "2.1.0"}

    fitting = whole_plan(ascend("8.5.0", python="3.11.9", packages=pair), dgl="native").steps[-1]
    as_in_the_guide = whole_plan(ascend(), dgl="native").steps[-1]

    assert (fitting.requirements, fitting.replaces) == (("dgl-ascend==0.0.3",), ("dgl",))
    assert (as_in_the_guide.source, as_in_the_guide.alone) == (dgl.FORK, True)


# A DGL that passes the check by itself, and so needs no more than the stand-in for torch.
WORKING = """
from dgl.version import __version__
import torch
class function:
    copy_u = sum = print
class graph:
    def __init__(self, edges):
        self.ndata = {"y": torch.tensor([[0], [5], [2]])}
    def to(self, device):
        return self
    update_all = print
"""
TORCH = "2.13.0" if sys.version_info >= (3, 10) else "2.8.0"
TAG = "cp3{0}-cp3{0}-linux_{1}".format(min(sys.version_info[1], 12), platform.machine())


def working_dgl(folder, version, name="dgl", **options):
    return wheel(folder, name, version, extra={"dgl/__init__.py": WORKING}, **options)


@pytest.fixture
def server(tmp_path):
    site = tmp_path / "site"
    for name in (*dgl.NEEDS, *dgl.CSV_NEEDS, "pyarrow", "python-calamine", "torchdata"):
        wheel(site / "simple", name, "1.0")
    wheel(site / "simple", "dgl", "2.1.0", requires=["torchdata", "torch<2"], tag=TAG)
    with serving(site) as running:
        yield running


def environment_with(tmp_path, server, *wheels, others=READY):
    env = Environment(tmp_path / "env", server.url, with_extras=False)
    env.unpack(*wheels, *(wheel(tmp_path, name, "2.0") for name in others))
    return env


@pytest.fixture
def env(tmp_path, server):
    torch = wheel(tmp_path, "torch", f"{TORCH}+cpu")
    return environment_with(tmp_path, server, torch, others=NUMERIC)


def test_dgl_comes_without_its_list_replaces_a_broken_fork_and_is_undone(env, server, tmp_path):
    env.unpack(wheel(tmp_path, "dgl-ascend", "0.0.3"))
    before, versions = env.files, env.versions

    result = env.install()
    server.requests.clear()

    assert env.versions.keys() - versions.keys() == {
        "dgl",
        *dgl.NEEDS,
        *dgl.CSV_NEEDS,
        "pyarrow",
        "python-calamine",
    }
    assert (env.versions["torch"], "dgl-ascend" in env.versions) == (versions["torch"], False)
    assert [finding["code"] for finding in result["warnings"]] == [
        "dgl-check-failed"
    ]  # it is empty
    assert (env.install()["steps"], server.requests) == ([], [])
    env.nbkit("undo")
    assert env.files == before


@pytest.mark.slow
def test_a_dgl_that_is_unavailable_fails_the_install_only_if_it_was_asked_for(env, server):
    next((server.site / "simple/pandas").iterdir()).unlink()

    refused = env.refusal("install", "--dgl", "bridge")
    result = env.install()

    assert "pandas" in refused["evidence"]["pip"]
    assert "Going on without DGL" in result["warnings"][0]["summary"]
    assert (result["next"], "dgl" in env.versions, "pyarrow" in env.versions) == (
        "continue",
        False,
        True,
    )


@pytest.mark.slow
def test_a_system_python_that_works_is_still_ready(env):
    program = """
import sys, nbkit.__main__, nbkit.host, nbkit.machine
nbkit.host.Host.python = lambda _: nbkit.machine.Python("3.11.0", sys.executable, True)
nbkit.__main__.main()
"""
    result = json.loads(env.python("-c", program, "install", "--json").stdout)

    assert (result["next"], result["warnings"][0]["code"]) == ("continue", "externally-managed")


@pytest.mark.slow
def test_a_wheel_for_an_older_python_is_downloaded_under_a_name_that_pip_takes(
    env, server, tmp_path
):
    wheel(server.site / "simple", "dgl", "2.1.0", tag="cp312-cp312-manylinux1_x86_64")
    (tmp_path / "colab.json").write_text(json.dumps(colab().to_json()))

    result = env.install("--machine", tmp_path / "colab.json", "--download", tmp_path / "wheels")

    assert [name[:19] for name in result["downloaded"] if "dgl" in name] == ["dgl-2.1.0-py3-none-"]


@pytest.mark.slow
@pytest.mark.skipif(
    sys.version_info >= (3, 13) or platform.machine() != "x86_64", reason="DGL has no such wheel"
)
def test_the_cuda_wheel_comes_from_the_chosen_page_and_then_stays(server, tmp_path):
    env = environment_with(tmp_path, server, wheel(tmp_path, "torch", "2.4.0+cu124", cuda="12.4"))
    env.add_device("A100")
    built = working_dgl(server.site, "2.4.0+cu124", requires=["torch<=2.4.0"])
    page = server.site / "wheels/torch-2.4/cu124/repo.html"
    page.parent.mkdir(parents=True)
    page.write_text(f'<a href="/dgl/{built.name.replace("+", "%2B")}">{built.name}</a>')

    result = env.install("--dgl", "native", "--dgl-index", f"{server.url}/wheels")

    assert (env.versions["dgl"], result["warnings"]) == ("2.4.0+cu124", [])
    assert env.install()["notes"][-1] == "dgl 2.4.0+cu124 stays: it works on the device."


@pytest.mark.slow
def test_the_ascend_fork_is_built_inside_cann_and_does_not_move_torch(server, tmp_path):
    plugin = "2.9.0.post2" if sys.version_info >= (3, 10) else "2.7.1.post8"
    pair = wheel(tmp_path, "torch", f"{plugin[:5]}+cpu"), wheel(tmp_path, "torch_npu", plugin)
    others = {*READY, *CANN_NEEDS, "pydantic"} - {"requests"}
    env = environment_with(tmp_path, server, *pair, others=others)
    env.add_device("npu")
    env.variables["ASCEND_HOME_PATH"] = stand_in_cann(tmp_path / "cann", need("c++"))
    wheel(server.site / "simple", "cython", "3.0.12", extra={"Cython.py": ""})
    wheel(server.site / "simple", "setuptools", "80.0")
    fork = tmp_path / "fork"
    built = working_dgl(fork / "python", "2.5", requires=["torch==2.11.0"])
    script(
        fork / "script/build_dgl_ascend.sh",
        '[ "$*" = "-t release" ] && python -c "import torch_npu" && : >"$DGL_HOME/lib"',
    )
    (fork / "python/setup.py").write_text(
        f"import os, Cython; os.stat('../lib'); os.rename({built.parent.name!r}, 'dist')"
    )
    git = [need("git"), "-c", "user.name=tests", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "-m", "A stand-in"]):
        shell(*git, *words, cwd=fork)
    path = os.pathsep.join([str(env.tools), os.path.dirname(need("git")), os.defpath])

    env.install("--dgl", "native", "--from-source", fork, PATH=path)

    assert (env.versions["dgl"], env.versions["torch"]) == ("2.5", f"{plugin[:5]}+cpu")
    assert env.versions["cython"] == "2.0"
