"""What a failed build leaves behind, and what an unavailable device does not."""

import os
import re
import shlex
from pathlib import Path

import pytest

from nbkit import NbkitError
from nbkit.errors import Finding
from nbkit.ext.builder import SelfCheck, build, retry_failed_builds
from nbkit.ext.cache import Entry
from nbkit.ext.failures import would_recur
from nbkit.ext.worker import COMPILED
from nbkit.host import Host, Outcome
from support import here, need, shell, tiny_build


@pytest.fixture
def cache(tmp_path, monkeypatch):
    need("c++")
    monkeypatch.setenv("NBKIT_CACHE", str(tmp_path))
    return tmp_path / "kernels"


@pytest.mark.slow
def test_a_library_that_does_not_load_is_reported_with_the_loaders_reason(cache, tmp_path):
    needed = ["-shared", "-x", "c", "-", "-o", tmp_path / "libneeded.so"]
    shell("c++", *needed, input="int needed(void) { return 42; }")
    body = 'int needed() asm("needed"); return needed();'

    with pytest.raises(NbkitError, match="compiled, but the library does not load") as raised:
        build(tiny_build.recipe(body, link_flags=[f"-L{tmp_path}", "-lneeded"]), Host())

    finding = raised.value.finding
    assert finding.evidence["error"].startswith("libneeded.so: cannot open shared object")
    (explained,) = here(*shlex.split(finding.commands[0].arguments))["findings"]
    assert "No copy of libneeded.so" in explained["summary"]


def test_a_compile_error_is_shown_and_then_remembered_until_a_retry(cache, monkeypatch):
    recipe = tiny_build.recipe("return forty_two;")

    with pytest.raises(NbkitError) as first:
        build(recipe, Host())

    evidence = first.value.finding.evidence
    assert re.match(r"csrc/cpu/tiny.cpp:\d+:\d+: error: .*forty_two", evidence["error"])
    assert "forty_two" in Path(evidence["log"]).read_text()
    assert not (cache / recipe.key).exists()

    monkeypatch.setattr(Host, "call", lambda *_, **__: Outcome(None, ""))
    with pytest.raises(NbkitError, match=r"(?s)forty_two.*earlier attempt.*`nbkit build`"):
        build(recipe, Host())
    retry_failed_builds(Host())
    with pytest.raises(NbkitError, match="did not finish in time"):
        build(recipe, Host())
    assert Entry(cache, recipe.key).failure() is None


def test_the_build_command_forgets_every_failure(native):
    record = Host().cache_dir() / "kernels/cpu-another-family.failed"
    record.write_text("{}")

    assert here("build", "--device", "cpu")["cached"]
    assert not record.exists()


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 2, "finding": {}}', '{"format": 1, "finding": {"x": 1}}']
)
def test_an_unreadable_record_of_failure_is_no_failure(tmp_path, text):
    (tmp_path / "key.failed").write_text(text)
    assert Entry(tmp_path, "key").failure() is None


@pytest.mark.parametrize(
    ("status", "output", "recurs"),
    [
        (1, "host_config.h:132:2: error: #error -- unsupported GNU version!", True),
        (1, "nvcc fatal   : Unsupported gpu architecture 'compute_70'", True),
        (1, "lanes.h(122): error #20: identifier is undefined", True),
        (1, f"{COMPILED}\nRuntimeError: spmm differs from the reference", True),
        (-11, COMPILED, True),
        (1, "a.cpp:9:1: fatal error: error writing to /tmp/cc.s: No space left on device", False),
        (1, "ld: final link failed: Disk quota exceeded\ncollect2: error: ld returned 1", False),
        (1, "c++: fatal error: Killed signal terminated program cc1plus", False),
        (1, "nvcc error   : 'cicc' died due to signal 9 (Kill signal)", False),
        (1, "cc1plus: out of memory allocating 65536 bytes\nninja: error: failed", False),
        (1, "c++: fatal error: vfork: Resource temporarily unavailable", False),
        (1, "ninja: build stopped: interrupted by user.", False),
        (1, "ModuleNotFoundError: No module named 'setuptools'", False),
        (1, f"{COMPILED}\nModuleNotFoundError: No module named 'scipy'", False),
        (-9, COMPILED, False),
        (-15, "a.cpp:1:1: error: cut off", False),
        (None, COMPILED, False),
    ],
)
def test_only_a_failure_that_would_recur_is_remembered(status, output, recurs):
    assert would_recur(Outcome(status, output)) == recurs


@pytest.mark.slow
def test_a_busy_device_keeps_the_library_for_a_check_in_this_process(cache):
    def built(holder, **options):
        check = SelfCheck(tiny_build.only_in_process, holder, **options)
        library = build(tiny_build.recipe(), Host(), check=check)
        return library.cached, library.checked, library.postponed

    assert built(os.getpid()) == (False, False, "busy")
    assert built(0, or_here=True) == (True, False, "busy")
    assert built(os.getpid(), or_here=True) == (True, True, None)


@pytest.mark.slow
def test_a_library_that_is_wrong_in_this_process_gives_way_to_its_fallback(cache):
    recipe = tiny_build.recipe("return 41;", fallback=tiny_build.recipe())
    check = SelfCheck(tiny_build.only_in_process, os.getpid(), or_here=True)

    library = build(recipe, Host(), check=check)

    assert (library.path.parent.name, library.checked) == (recipe.fallback.key, True)
    assert "differs from the reference" in str(Entry(cache, recipe.key).failure())


def test_strict_tries_no_second_compiler(cache, monkeypatch):
    recipe = tiny_build.recipe("return 41;", fallback=tiny_build.recipe())
    Entry(cache, recipe.key).remember(Finding("build-failed", "It did not compile.", "Fix it."))
    monkeypatch.setenv("NBKIT_STRICT", "1")

    with pytest.raises(NbkitError, match=r"(?s)did not compile.*NBKIT_STRICT is set"):
        build(recipe, Host())

    assert not Entry(cache, recipe.fallback.key).is_whole()
