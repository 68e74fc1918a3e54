"""Projects installed by real uv and pip, from small wheels on a local index."""

import hashlib
import platform
import shutil
import sys
from pathlib import Path

import pytest

from support import unavailable
from support.environments import NEW, sdist, source, wheel

COMPILED = f"py3-none-linux_{platform.machine()}"


@pytest.fixture
def env(ready):
    uv = Path(sys.executable).with_name("uv")
    if not uv.exists():
        unavailable("uv is not installed")
    (ready.tools / "uv").symlink_to(uv)
    ready.add_tools("false", "true")
    return ready


@pytest.fixture
def index(server):
    return server.site / "simple"


def requirements(env, *lines):
    (env.tools / "r.txt").write_text("\n".join(lines))
    return "-r", "r.txt"


def changes(result):
    return {revision["asked"]: revision["instead"] for revision in result["project"]["revisions"]}


def test_the_stack_stays_whoever_pins_it_and_other_pins_are_kept(env, index, server):
    pins = ["torch<=2.4.0", "dgl-cu113", "numpy<2", "nvidia-cudnn-cu11", "helper<2"]
    wheel(index, "model", "1.3", requires=pins)
    wheel(index, "model", "1.0")  # which a resolver that honoured those pins would go back to
    wheel(index, "helper", "2.0")
    wheel(index, "nvidia-cudnn-cu11", "8")
    lines = f"-f {server.url}/whl/torch_stable.html", "torch==1.12.1+cu113", "dgl==2.4.0+cu121"
    words, before, versions = requirements(env, *lines, "model"), env.files, env.versions

    planned = env.install(*words, "--dry-run")
    assert env.files == before
    result = env.install(*words)

    assert env.versions == {**versions, "model": "1.3", "helper": "1.0"}
    assert planned["project"] == result["project"]
    assert changes(result) == {
        f"--find-links {server.url}/whl/torch_stable.html": "not used",
        **dict.fromkeys(["torch==1.12.1+cu113", "torch<=2.4.0"], f"torch {NEW}+cpu"),
        **dict.fromkeys(["dgl==2.4.0+cu121", "dgl-cu113"], "dgl 2.1.0"),
        "numpy<2": "numpy 2.0",
        "nvidia-cudnn-cu11": "nothing",
    }
    assert not [path for path in server.requests if "torch" in path or "dgl" in path]
    env.nbkit("undo")
    assert env.files == before


@pytest.mark.slow
def test_each_kind_of_pin_that_cannot_work_is_relaxed_with_its_reason(env, index, tmp_path):
    for name in ("old", "deep", "binary", "crashes", "tiny", "native"):
        wheel(index, name, "2.0")
    wheel(index, "old", "1.0", tag="cp36-cp36m-linux_x86_64")
    wheel(index, "deep", "1.0", extra={"deep/__init__.py": "import numpy; numpy.gone"})
    wheel(index, "crashes", "1.0", extra={"crashes/__init__.py": "import os; os._exit(1)"})
    wheel(index, "binary", "1.0", requires=["numpy<2"], tag=COMPILED)
    sdist(index, "native", "1.0", compiled=True)
    needs, code = ["deep==1.0", "native==1.0"], {"top/__init__.py": "import deep"}
    wheel(index, "top", "1.0", requires=needs, extra=code)
    wheel(index, "top", "2.0")
    wheel(index, "tiny", "1.0")
    env.unpack(wheel(tmp_path, "tiny", "2.0"), wheel(tmp_path, "ipython", "9", requires=["tiny>1"]))
    lines = (f"{name}==1.0" for name in ("old", "binary", "crashes", "top", "tiny", "ipython"))

    result = env.install(*requirements(env, *lines))

    reasons = {revision["asked"]: revision["reason"] for revision in result["project"]["revisions"]}
    assert reasons == {
        "old==1.0": "It has no wheel for this Python and system.",
        "native==1.0": "It has no wheel for this Python and system.",
        "binary==1.0": "It is compiled for numpy<2.",
        "crashes==1.0": "It does not import here: it ended with status 1",
        "deep==1.0": "It does not import here: AttributeError: "
        "module 'numpy' has no attribute 'gone'",
        "tiny==1.0": "ipython 9 needs tiny>1.",
        "ipython==1.0": "The notebook runs on it.",
    }
    assert (env.versions["top"], env.versions["deep"], result["lacking"]) == ("1.0", "2.0", [])
    assert env.python("-c", "import old, binary, crashes, top, native").returncode == 0


@pytest.mark.slow
def test_a_folder_and_plain_python_sources_are_built_and_companions_match(env, index, server):
    sdist(index, "plain", "1.0", built_with=["tool"])
    wheel(index, "tool", "1.0")
    env.unpack(wheel(index, "tool", "2.0"))  # so uv is shown an empty placeholder for it
    vision = "0.28.0+cpu" if NEW == "2.13.0" else "0.23.0+cpu"
    wheel(server.site / "whl/cpu", "torchvision", vision, requires=[f"torch=={NEW}"])
    needs = ["plain", "torchvision==0.9.0", "torch-cluster==1.5.9", "helper; extra == 'more'"]
    folder = source(env.tools, "mine", "0.1", requires=needs)

    result = env.install(f"{folder}[more]")

    assert changes(result) == {
        "torchvision==0.9.0": f"torchvision {vision}",
        "torch-cluster==1.5.9": "torch-cluster 1.6.3+nbkit",
    }
    assert {"mine", "plain", "helper", "pyg-lib"} <= env.versions.keys()
    assert (env.versions["torchvision"], env.versions["torch"]) == (vision, f"{NEW}+cpu")


@pytest.mark.slow
def test_a_project_comes_with_the_stack_in_one_install_and_owns_up(env, index):
    env.nbkit("undo")
    wheel(index, "model", "1.0", requires=["torch<2"], extra={"model/__init__.py": "import rdkit"})
    wheel(index, "model", "2.0")

    ending = env.python("-m", "nbkit", "install", "model==1.0")

    assert (env.versions["model"], env.versions["torch"]) == ("1.0", f"{NEW}+cpu")
    assert "No module named 'rdkit'" in ending.stderr
    assert ending.stdout.endswith("Done, but without a working model; the warnings say why.\n")
    env.nbkit("undo")
    assert env.versions == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "code", "said"),
    [
        (["absent"], "unmet-requirements", "absent was not found"),
        (["helper==1.0", "picky"], "unmet-requirements", "helper>=2"),
        (["native"], "unmet-requirements", "pip install --no-deps native"),
        ([f"helper==1.0 --hash=sha256:{hashlib.sha256().hexdigest()}"], "install-failed", "HASHES"),
    ],
)
def test_needs_that_cannot_be_met_change_nothing(env, index, lines, code, said):
    wheel(index, "helper", "2.0")
    wheel(index, "picky", "1.0", requires=["helper>=2"])
    sdist(index, "native", "1.0", compiled=True)

    finding = env.refusal("install", *requirements(env, *lines))

    assert finding["code"] == code
    assert said in str(finding)


@pytest.mark.slow
def test_uv_is_borrowed_from_the_chosen_index_and_not_left_behind(env, tmp_path):
    program = f'#!/bin/sh\nexec {(env.tools / "uv").resolve()} "$@"\n'
    (env.tools / "uv").unlink()
    made = wheel(tmp_path, "uv", "9.0", extra={"uv-9.0.data/scripts/uv": program})
    shutil.copy(wheel(tmp_path, "private", "1.0"), made.parent)
    versions = env.versions

    env.install("private", "--index", made.parent)

    assert env.versions == {**versions, "private": "1.0"}


@pytest.mark.slow
def test_a_pin_gives_way_to_the_needs_of_a_relaxed_one(env, index):
    wheel(index, "old", "1.0", tag="cp36-cp36m-linux_x86_64")
    wheel(index, "old", "2.0", requires=["helper>=2"])
    wheel(index, "helper", "2.0")

    result = env.install("old==1.0", "helper==1.0", "--dry-run")

    assert changes(result) == {"old==1.0": "old 2.0", "helper==1.0": "helper 2.0"}


@pytest.mark.slow
def test_an_old_source_is_not_built_to_honour_a_pin_on_its_dependency(env, index):
    wheel(index, "learn", "2.0", requires=["helper>=2"])
    sdist(index, "learn", "1.0")
    wheel(index, "helper", "2.0")

    result = env.install("learn", "helper==1.0", "--dry-run")

    assert result["project"]["packages"] == {"learn": "2.0", "helper": "2.0"}
