"""The just-in-time build, with real compilers, ninja and processes."""

import ctypes
import dataclasses
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import nbkit
from nbkit import FallbackWarning, NbkitError
from nbkit.backends.selfcheck import check_library
from nbkit.display.console import Console
from nbkit.ext.builder import SelfCheck, build
from nbkit.ext.cache import Entry
from nbkit.ext.recipe import cpu_target, recipe_for
from nbkit.ext.sources import TRAINING
from nbkit.ext.toolchains import contract
from nbkit.host import Host
from nbkit.machine import Target
from support import (
    interruptible,
    nbkit_command,
    nbkit_json,
    need,
    script,
    shell,
    tiny_build,
    wait_for,
)

CHECK = SelfCheck(check_library)
BUILD = [sys.executable, "-m", "nbkit", "build", "--device", "cpu", "--json"]
TRAIN = ["train", "--epochs", 1, "--device", "cpu"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    need("c++")
    monkeypatch.setenv("NBKIT_CACHE", str(tmp_path / "my cäche"))
    return tmp_path / "my cäche/kernels"


@pytest.fixture
def warm_cache(native, tmp_path, monkeypatch):
    """A private cache that holds the CPU library."""
    key = cpu_recipe().key
    shutil.copytree(Host().cache_dir() / "kernels" / key, tmp_path / "kernels" / key)
    monkeypatch.setenv("NBKIT_CACHE", str(tmp_path))
    return Entry(tmp_path / "kernels", key)


def cpu_recipe():
    return recipe_for(cpu_target(), Host())


def edited(recipe, file, old, new):
    assert old in recipe.sources[file]
    sources = {**recipe.sources, file: recipe.sources[file].replace(old, new)}
    return dataclasses.replace(recipe, sources=sources)


def test_a_cache_hit_starts_no_program(warm_cache, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")

    library = build(cpu_recipe(), Host(), check=CHECK)

    assert (library.cached, library.checked, library.path) == (True, True, warm_cache.library)


@pytest.mark.slow
@pytest.mark.versions  # it starts with an empty cache, so that torch does the build
def test_no_command_runs_the_compiler_on_a_cache_hit(cache, tmp_path, monkeypatch):
    calls = tmp_path / "calls"
    logging = script(tmp_path / "c++", f'echo called >> "{calls}"; exec {need("c++")} "$@"')
    monkeypatch.setenv("CXX", str(logging))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    nbkit_json("build", "--device", "cpu")
    calls.unlink()

    assert nbkit_json("train", "--epochs", 1)["backend"] == "native-cpu"
    assert nbkit_json("build", "--device", "cpu")["cached"]
    assert not calls.exists()


def test_the_library_is_tied_to_no_torch(warm_cache):
    needed = shell(need("readelf"), "-d", warm_cache.library).stdout
    assert "omp" in needed
    assert not re.search(r"libtorch|libc10", needed)


def test_the_key_follows_sources_flags_instruction_set_and_compiler(tmp_path, monkeypatch):
    compiler = script(tmp_path / "c++", "one version")
    monkeypatch.setenv("CXX", str(compiler))
    recipe = cpu_recipe()
    others = [
        edited(recipe, "formulas.h", "0.999f", "0.99f"),
        dataclasses.replace(recipe, host_flags=["-O0"]),
        dataclasses.replace(recipe, instruction_set="sse2"),
    ]
    keys = [recipe.key, cpu_recipe().key, *(other.key for other in others)]
    script(compiler, "the next version")

    assert keys[0] == keys[1]
    assert len({*keys, cpu_recipe().key}) == 5


@pytest.mark.slow
def test_of_three_builds_at_once_one_compiles(cache):
    builds = [tiny_build.start() for _ in range(3)]
    results = [json.loads(process.communicate(timeout=300)[0]) for process in builds]

    assert sorted(result["cached"] for result in results) == [False, True, True]
    assert len({result["path"] for result in results}) == 1
    assert not list(cache.glob("building-*"))


def test_where_locks_do_not_work_the_first_to_publish_wins(tmp_path):
    entry = Entry(tmp_path, "key")
    with entry.workspace() as first, entry.workspace() as second:
        for workspace in (first, second):
            (workspace / "kernels.so").write_text(workspace.name)
            entry.publish(workspace)

    assert entry.is_whole()
    assert entry.library.read_text() == first.name


def kill_a_build_once(cache, file):
    """Kill a build when `file` appears in its workspace. Left alone, it would never finish."""
    earlier = set(cache.glob("building-*"))
    with tiny_build.start("hangs") as process:
        wait_for(
            lambda: any((new / file).exists() for new in {*cache.glob("building-*")} - earlier)
        )
        process.kill()


@pytest.mark.slow
def test_builds_killed_at_every_stage_leave_nothing_in_the_way(cache):
    for file in ("csrc", "build.ninja", "tiny.o", "kernels.so"):
        kill_a_build_once(cache, file)

    assert build(tiny_build.recipe(), Host(), check=SelfCheck(tiny_build.passes)).checked


def test_only_long_abandoned_workspaces_are_swept(tmp_path):
    for name in ("building-old", "building-live"):
        (tmp_path / name).mkdir()
    os.utime(tmp_path / "building-old", (0, 0))

    with Entry(tmp_path, "key").workspace():
        pass

    assert os.listdir(tmp_path) == ["building-live"]


@pytest.mark.slow
def test_an_interrupted_build_stops_its_compiler_and_cleans_up(cache):
    process = interruptible(BUILD, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: list(cache.glob("building-*/build.ninja")))
    process.send_signal(signal.SIGINT)

    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert not list(cache.glob("building-*"))


DAMAGE = {
    "cut short": lambda entry: entry.library.write_bytes(entry.library.read_bytes()[:999]),
    "no library": lambda entry: entry.library.unlink(),
    "bad manifest": lambda entry: (entry.folder / "manifest.json").write_bytes(b"\xff{"),
    "a file": lambda entry: (shutil.rmtree(entry.folder), entry.folder.touch()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_noticed_and_can_be_replaced(warm_cache, damage):
    DAMAGE[damage](warm_cache)
    assert not warm_cache.is_whole()

    with warm_cache.workspace() as workspace:
        (workspace / "kernels.so").write_text("new")
        warm_cache.publish(workspace)

    assert warm_cache.is_whole()
    assert not warm_cache.is_checked()


@pytest.mark.slow
def test_a_damaged_entry_is_rebuilt(cache):
    entry, said = Entry(cache, tiny_build.recipe().key), io.StringIO()
    entry.folder.mkdir(parents=True)
    entry.library.write_bytes(b"\x7fELF, cut short")

    library = build(tiny_build.recipe(), Host(), Console(said))

    assert "the cached ones are damaged" in said.getvalue()
    assert ctypes.CDLL(str(library.path)).answer() == 42


@pytest.mark.slow
def test_training_rebuilds_a_damaged_entry(warm_cache):
    DAMAGE["cut short"](warm_cache)

    done = nbkit_command(*TRAIN, NBKIT_STRICT=1)

    assert "the cached ones are damaged" in done.stdout
    assert "backend: native-cpu" in done.stdout


def test_an_entry_of_format_1_opens_and_its_key_is_as_it_was(tmp_path, monkeypatch):
    """The manifest and the key are those that the first release wrote."""
    monkeypatch.setattr(contract, "_identity", lambda file: (file, 1, 2))
    monkeypatch.setattr(contract.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(contract.platform, "libc_ver", lambda: ("glibc", "2.36"))
    recipe = contract.Recipe(Target("cpu", "x86_64"), TRAINING, {"a.cpp": ""}, "c++", ["-O3"], [])
    entry = Entry(tmp_path, recipe.key)
    entry.folder.mkdir()
    entry.library.write_bytes(b"")
    digest = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    (entry.folder / "manifest.json").write_text(f'{{"format": 1, "sha256": "{digest}"}}')

    assert entry.is_whole()
    assert (
        recipe.key
        == dataclasses.replace(recipe, fallback=recipe).key
        == "cpu-x86_64-75b71063ac57e137"
    )


@pytest.mark.slow
def test_a_library_built_without_its_device_is_checked_before_use(warm_cache):
    (warm_cache.folder / "checked").unlink()

    assert not build(cpu_recipe(), Host()).checked
    assert build(cpu_recipe(), Host(), check=CHECK).cached
    assert warm_cache.is_checked()


@pytest.mark.slow
def test_a_read_only_install_with_a_read_only_cache_still_compiles(tmp_path):
    need("c++")
    site = tmp_path / "site"
    shutil.copytree(Path(nbkit.__file__).parent, site / "nbkit")
    for path in [site, *site.rglob("*")]:
        path.chmod(0o555)
    # Root ignores permissions unless it gives that up.
    humble = [need("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    done = shell(*humble, sys.executable, "-m", "nbkit", *TRAIN, cwd=site, NBKIT_CACHE=site)

    assert "backend: native-cpu" in done.stdout
    assert done.stderr.count("Warning: The kernel cache cannot be written") == 1
    assert "NBKIT_CACHE" in done.stderr


@pytest.mark.slow
def test_with_no_compiler_reference_runs_and_warns_once(demo, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)

    with pytest.warns(FallbackWarning) as warned:
        models = [nbkit.train(demo, epochs=1, device="cpu", progress=False) for _ in range(2)]

    assert [model.backend for model in models] == ["reference"] * 2
    (message,) = (str(w.message) for w in warned if w.category is FallbackWarning)
    assert "No C++ compiler" in message
    assert "Install g++" in message


@pytest.mark.slow
def test_strict_makes_the_fallback_an_error():
    done = nbkit_command(*TRAIN, CXX="no-such-compiler", NBKIT_STRICT=1)

    assert done.returncode == 1
    assert "CXX=no-such-compiler" in done.stderr
    assert "NBKIT_STRICT" in done.stderr
    assert "Epoch" not in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("panel.add(1.0f, a.z", "panel.add(2.0f, a.z", "spmm with 1 x 7 features differs"),
        ("const SpmmArgs a = *args;", "const SpmmArgs a = *args; __builtin_trap();", "signal"),
    ],
)
@pytest.mark.slow
def test_a_library_that_is_wrong_or_crashes_is_never_published(cache, old, new, words):
    recipe = edited(cpu_recipe(), "cpu/training.spmm.cpp", old, new)

    with pytest.raises(NbkitError, match=f"(?s)self-check.*{words}"):
        build(recipe, Host(), check=CHECK)

    assert not (cache / recipe.key).exists()
    assert Entry(cache, recipe.key).failure().code == "self-check-failed"


def test_an_architecture_cannot_smuggle_in_a_path_or_a_flag():
    assert "not an architecture" in nbkit_command("build", "--arch", "sm_90/../x -o y").stderr
