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
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from nbkit.display.console import SILENT, Console
from nbkit.errors import NbkitError, error, fall_back, not_installed, refuse_if_strict
from nbkit.ext import failures, worker
from nbkit.ext.cache import LIBRARY, Entry, forget_failures
from nbkit.ext.recipe import TRAINING, Recipe, Variant
from nbkit.host import Host, Outcome
from nbkit.machine import Target

BUILD_SECONDS = 600


@dataclass(frozen=True)
class SelfCheck:
    """How to try a library: `function(path, target, variant, index)` raises if it is wrong.

    If the device is unavailable, the function returns why, and the library is kept unchecked.
    """

    function: Callable[[str, Target, Variant, int | None], str | None]
    index: int | None = None  # of the device; None for any of the right architecture
    # Whether to try in this process if the worker cannot: an exclusive GPU admits only one.
    or_here: bool = False


@dataclass(frozen=True)
class BuiltLibrary:
    path: Path
    compiler: str
    cached: bool
    checked: bool
    seconds: float
    postponed: str | None  # why the self-check could not run


def build(
    recipe: Recipe, host: Host, console: Console = SILENT, check: SelfCheck | None = None
) -> BuiltLibrary:
    """The library for `recipe`, or for the first of its fallbacks that works."""
    try:
        return _get(recipe, host, console, check)
    except NbkitError as failure:
        if recipe.fallback is None or failure.finding.code not in failures.CODES:
            raise
        refuse_if_strict(failure.finding)
        # The next compiler builds the same kernels, so this costs no speed and is no warning.
        if "remembered" not in failure.finding.evidence:
            said = failure.finding.evidence["error"]
            console.say(f"{recipe.device_compiler} failed, so another compiler is tried: {said}")
        try:
            return build(recipe.fallback, host, console, check)
        except NbkitError as later:
            raise (failure if later.finding.code in failures.CODES else later) from None


def retry_failed_builds(host: Host) -> None:
    forget_failures(host.cache_dir() / "kernels")


def _get(recipe: Recipe, host: Host, console: Console, check: SelfCheck | None) -> BuiltLibrary:
    start, postponed = time.perf_counter(), None
    entry = Entry(host.cache_dir() / "kernels", recipe.key)
    cached = entry.is_whole()
    try:
        if not cached:
            entry = Entry(place_to_build(entry.root), recipe.key)
            with entry.locked(console):
                cached = entry.is_whole()
                if not cached:
                    postponed = _compile(entry, recipe, host, console, check)
        checked = entry.is_checked()
        if check and not checked:
            if cached:
                failures.raise_remembered(entry)
                postponed = _work(entry, recipe, host, entry.library, check, compile_=False)
            if postponed and check.or_here:
                postponed = _check_here(entry, recipe, check)
            if checked := not postponed:
                entry.mark_checked()
    except OSError as failure:
        raise unusable(entry.root, str(failure)) from None
    compiler, seconds = recipe.device_compiler or recipe.host_compiler, time.perf_counter() - start
    return BuiltLibrary(entry.library, compiler, cached, checked, seconds, postponed)


def _compile(
    entry: Entry, recipe: Recipe, host: Host, console: Console, check: SelfCheck | None
) -> str | None:
    failures.raise_remembered(entry)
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
        postponed = _work(entry, recipe, host, workspace / LIBRARY, check, compile_=True)
        entry.publish(workspace)
    if check and not postponed:
        entry.mark_checked()  # under the lock, so that those who wait need not check again
    return postponed


def _work(
    entry: Entry, recipe: Recipe, host: Host, library: Path, check: SelfCheck | None, compile_: bool
) -> str | None:
    outcome = host.call(
        worker.work,
        BUILD_SECONDS,
        # A C interface has no C++ ABI to check, and LC_ALL keeps the word "error" in English.
        {"TORCH_DONT_CHECK_COMPILER_ABI": "1", "LC_ALL": "C.UTF-8"},
        recipe.activation,
        library=str(library),
        recipe=asdict(replace(recipe, sources={}, fallback=None)),
        compile_=compile_,
        check=check and (check.function.__module__, check.function.__name__, check.index),
    )
    if not outcome.answer:
        raise failures.record(entry, recipe, outcome)
    postponed: str | None = outcome.answer["postponed"]
    return postponed


def _check_here(entry: Entry, recipe: Recipe, check: SelfCheck) -> str | None:
    """On a thread of its own, to which the caller's autocast and default device do not extend."""
    arguments = str(entry.library), recipe.target, recipe.variant, check.index
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(check.function, *arguments).result()
    except (RuntimeError, NbkitError):
        outcome = Outcome(1, f"{worker.COMPILED}\n{traceback.format_exc()}")
        raise failures.record(entry, recipe, outcome) from None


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
