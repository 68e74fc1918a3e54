"""Say why a build failed, and spare later processes one that would fail again."""

from __future__ import annotations

import re
import shlex
import signal
from dataclasses import replace

from nbkit.display.message import command, message
from nbkit.errors import NbkitError, error
from nbkit.ext.cache import Entry
from nbkit.ext.recipe import Recipe
from nbkit.ext.toolchains import toolchain_for
from nbkit.ext.worker import COMPILED, UNLOADABLE
from nbkit.host import Outcome

CODES = ("build-failed", "load-failed", "self-check-failed")

_CRASHES = (signal.SIGSEGV, signal.SIGILL, signal.SIGABRT, signal.SIGFPE, signal.SIGTRAP)
_DIAGNOSTIC = re.compile(r"\b(error( #\S+)?|fatal)\s*:")
# Troubles of the moment or of the Python environment, in the words of libc, compilers and Python.
_PASSING = re.compile(
    r"no space left|disk quota|file too large|file size limit|read-only file system"
    r"|input/output error|stale file handle|too many open files|temporarily unavailable"
    r"|out.of.memory|cannot allocate|memory exhausted|memory allocation|bad_alloc|MemoryError"
    r"|killed|terminated signal|: terminated|interrupt|due to signal|SIG(KILL|TERM|INT)"
    r"|ImportError|ModuleNotFoundError",
    re.IGNORECASE,
)


def record(entry: Entry, recipe: Recipe, outcome: Outcome) -> NbkitError:
    """Keep the log of a worker that failed, and the failure too unless it may pass."""
    try:
        entry.log.write_text(outcome.output, encoding="utf-8")
        log = str(entry.log)
    except OSError as trouble:
        log = f"not saved ({trouble})"
    kind, compiler = recipe.target.kind, recipe.device_compiler or recipe.host_compiler
    if unloadable := re.search(f"^{UNLOADABLE}(.*)", outcome.output, re.MULTILINE):
        return error(
            "load-failed",
            f"The {kind} kernels compiled, but the library does not load.",
            message(
                "Run {}, which looks on this machine for what the loader lacks.",
                command(f"doctor --error {shlex.quote(str(entry.log))}"),
            ),
            error=unloadable[1],
            compiler=compiler,
            log=log,
        )
    if COMPILED in outcome.output:
        failure = error(
            "self-check-failed",
            f"The {kind} kernels compiled, but failed their self-check and are not used.",
            message(
                "Run {}. If that passes, try another compiler (CXX, CUDA_HOME, ROCM_PATH) "
                "and attach the log to a bug report.",
                command(f"check --device {kind}"),
            ),
            error=outcome.last_error_line,
            compiler=compiler,
            log=log,
        )
    else:
        failure = error(
            "build-failed",
            f"The {kind} kernels did not compile.",
            toolchain_for(kind).advice,
            error=re.sub(r"^.*?/csrc/", "csrc/", outcome.first_error),
            compiler=compiler,
            log=log,
        )
    if would_recur(outcome):
        entry.remember(failure.finding)
    return failure


def would_recur(outcome: Outcome) -> bool:
    """Only a compiler's diagnostic, a wrong answer or a crash of the kernels is taken to."""
    if outcome.status is None or _PASSING.search(outcome.output):
        return False
    if COMPILED in outcome.output:
        return outcome.status == 1 or -outcome.status in _CRASHES
    return outcome.status == 1 and _DIAGNOSTIC.search(outcome.output) is not None


def raise_remembered(entry: Entry) -> None:
    if finding := entry.failure():
        evidence = {**finding.evidence, "remembered": "from an earlier attempt"}
        remedy = message("{} Then {} tries again.", finding.remedy, command("build"))
        raise NbkitError(replace(finding, remedy=remedy, evidence=evidence))
