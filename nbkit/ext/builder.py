"""Get a library: look in the cache, lock, look again, build."""

from __future__ import annotations

import atexit
import functools
import importlib.util
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from nbkit.display.console import SILENT, Console
from nbkit.errors import NbkitError, error, fall_back, not_installed
from nbkit.ext import worker
from nbkit.ext.cache import LIBRARY, Entry
from nbkit.ext.recipe import TRAINING, Recipe, Variant
from nbkit.ext.toolchains import toolchain_for
from nbkit.host import Host, Outcome
from nbkit.machine import Target

BUILD_SECONDS = 600


@dataclass(frozen=True)
class SelfCheck:
    """How the worker tries a library: `function(path, target, variant, index)` raises if wrong."""

    function: Callable[[str, Target, Variant, int | None], None]
    index: int | None = None  # of the device; None for any of the right architecture


@dataclass(frozen=True)
class BuiltLibrary:
    path: Path
    cached: bool
    checked: bool
    seconds: float


def build(
    recipe: Recipe, host: Host, console: Console = SILENT, check: SelfCheck | None = None
) -> BuiltLibrary:
    """The library for `recipe`. With `check` it has agreed with Reference on its device."""
    start = time.perf_counter()
    entry = Entry(host.cache_dir() / "kernels", recipe.key)
    cached = entry.is_whole()
    try:
        if not cached:
            entry = Entry(place_to_build(entry.root), recipe.key)
            with entry.locked(console):
                cached = entry.is_whole()
                if not cached:
                    _build(entry, recipe, host, console, check)
        if check and not entry.is_checked():
            _work(entry, recipe, host, entry.library, compile_=False, check=check)
            entry.mark_checked()
    except OSError as failure:
        raise unusable(entry.root, str(failure)) from None
    checked = bool(check) or entry.is_checked()
    return BuiltLibrary(entry.library, cached, checked, time.perf_counter() - start)


def _build(
    entry: Entry, recipe: Recipe, host: Host, console: Console, check: SelfCheck | None
) -> None:
    for package in ("torch", "numpy"):
        if importlib.util.find_spec(package) is None:
            raise not_installed(package)
    why = "the cached ones are damaged" if os.path.lexists(entry.folder) else "this happens once"
    part = "" if recipe.variant == TRAINING else f" ({recipe.variant})"
    kernels = f"{recipe.target.kind} kernels{part} for {recipe.target.arch}"
    console.say(f"Compiling the {kernels} ({why})...")
    with entry.workspace() as workspace:
        for name, text in recipe.sources.items():  # so the installed package is only ever read
            file = workspace / "csrc" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        _work(entry, recipe, host, workspace / LIBRARY, compile_=True, check=check)
        entry.publish(workspace)
    if check:
        entry.mark_checked()


def _work(
    entry: Entry,
    recipe: Recipe,
    host: Host,
    library: Path,
    *,
    compile_: bool,
    check: SelfCheck | None,
) -> None:
    outcome = host.call(
        worker.work,
        BUILD_SECONDS,
        # A C interface has no C++ ABI to check, and LC_ALL keeps the word "error" in English.
        {"TORCH_DONT_CHECK_COMPILER_ABI": "1", "LC_ALL": "C.UTF-8"},
        recipe.activation,
        library=str(library),
        recipe=asdict(replace(recipe, sources={})),
        compile_=compile_,
        check=check and (check.function.__module__, check.function.__name__, check.index),
    )
    if not outcome.answer:
        raise _failure(entry, recipe, outcome)


def _failure(entry: Entry, recipe: Recipe, outcome: Outcome) -> NbkitError:
    try:
        entry.log.write_text(outcome.output, encoding="utf-8")
        log = str(entry.log)
    except OSError as failure:
        log = f"not saved ({failure})"
    kind = recipe.target.kind
    if worker.COMPILED in outcome.output:
        return error(
            "self-check-failed",
            f"The {kind} kernels compiled, but failed their self-check and are not used.",
            f"Run `nbkit check --device {kind}`. If that passes, try another compiler "
            "(CXX, CUDA_HOME, ROCM_PATH) and attach the log to a bug report.",
            error=outcome.last_error_line,
            log=log,
        )
    return error(
        "build-failed",
        f"The {kind} kernels did not compile.",
        toolchain_for(kind).advice,
        error=re.sub(r"^.*?/csrc/", "csrc/", outcome.first_error),
        compiler=recipe.device_compiler or recipe.host_compiler,
        log=log,
    )


def place_to_build(root: Path) -> Path:
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
        # cpp_extension writes paths into a ninja file without escaping these.
        if not (special := re.search(r"[$:|\n]", str(root))):
            return root
        problem = f"ninja cannot build in a path with {special[0]!r}"
    except OSError as failure:
        problem = str(failure)
    fall_back(unusable(root, problem).finding, "The kernels are built for this process only.")
    return _temporary_root()


@functools.cache
def _temporary_root() -> Path:
    root = tempfile.mkdtemp(prefix="nbkit-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return Path(root)


def unusable(root: Path, problem: str) -> NbkitError:
    return error(
        "cache-unusable",
        "The kernel cache cannot be written.",
        "Set NBKIT_CACHE to a folder that you can write to and that has room.",
        cache=root,
        error=problem,
    )
