"""What the readers refuse to take on, and the errors that they share."""

from __future__ import annotations

import importlib
import re
from typing import Any

from nbkit.display.message import command, message
from nbkit.errors import NbkitError, error
from nbkit.host import Host

LINE_BYTES = 2**24  # room for a user with a million items
UNPACKED_BYTES = 2**32  # of one file; MovieLens 32M unpacks to less than 2**30
SQUEEZE, SQUEEZE_FROM_BYTES = 200, 2**27  # tables shrink about fivefold, runs of zeros 1000-fold
SAMPLE_ROWS = 200  # from which the layout and the columns are detected
MEMBERS = 10_000
NESTING = 3  # a gzip in a tar in a gzip
ROW_BYTES = 80  # at the peak of reading, merging and splitting; see benchmarks/reading.py

_MORE_MEMORY = (
    "Free some memory, raise the job's limit (ulimit -v, Slurm's --mem), or give fewer rows."
)


def require_memory(needed: int, what: str, remedy: str) -> None:
    free = Host().free_memory() if needed > 2**20 else None
    if free is not None and needed > free:
        summary = f"{what} needs about {_size(needed)} of memory, and {_size(free)} is free."
        raise error("out-of-memory", summary, remedy)


def room_for_threads() -> bool:
    """Each reserves over 100 MB of address space, and one that runs out may crash the process."""
    free = Host().free_memory()
    return free is None or free > 2**31


def require_rows(label: str, rows: int, besides: int = 0) -> None:
    require_memory(
        rows * ROW_BYTES + besides,
        f"Reading the {rows:,} rows of {label}",
        _MORE_MEMORY,
    )


def check_unpacked(label: str, packed: int, unpacked: int) -> None:
    most = min(UNPACKED_BYTES, max(SQUEEZE * packed, SQUEEZE_FROM_BYTES))
    if unpacked > most:
        raise error(
            "too-large",
            f"{label} unpacks to {unpacked:,} bytes or more; the limit for it is {most:,}.",
            "If that is right, unpack it yourself and give the result.",
        )
    require_memory(2 * unpacked, f"Unpacking {label}", "Unpack it yourself and give the result.")


def check_members(label: str, count: int) -> None:
    if count > MEMBERS:
        summary = f"{label} has more than {MEMBERS:,} members, which is the limit."
        raise error("too-large", summary, "Unpack it, and give the file that you mean.")


def check_lines(label: str, text: bytes) -> None:
    start = 0
    while len(text) - start > LINE_BYTES:
        end = text.rfind(b"\n", start, start + LINE_BYTES + 1)
        if end < 0:
            line = text.count(b"\n", 0, start) + 1
            summary = f"{label}, line {line} is longer than the limit of {LINE_BYTES:,} bytes."
            raise error("too-large", summary, "Each record must be on a line of its own.")
        start = end + 1


def malformed(where: str, cause: str, remedy: str, **evidence: object) -> NbkitError:
    return error("malformed-data", f"{where}: {cause}.", remedy, **evidence)


def out_of_memory(what: object) -> NbkitError:
    return error("out-of-memory", f"The memory ran out while reading {what}.", _MORE_MEMORY)


def lacks_memory(failure: BaseException) -> bool:
    """Libraries, the loader and thread pools each have their own way to say so."""
    said = r"(?i)out of memory|allocat|failed to map segment|(launch|start|spawn|create).* thread"
    return isinstance(failure, MemoryError) or bool(re.search(said, str(failure)))


def damaged(label: str, failure: BaseException) -> NbkitError:
    if lacks_memory(failure):
        return out_of_memory(label)
    return error(
        "malformed-data",
        f"{label} is damaged, cut short or encrypted.",
        "Download or save it again. An archive can also be unpacked, and its folder given.",
        error=str(failure)[:200] or type(failure).__name__,
    )


def library(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as failure:
        if lacks_memory(failure):
            raise out_of_memory(purpose) from None
        package = re.sub(r"\..*", "", module).replace("_", "-")
        raise error(
            "not-installed",
            f"Reading {purpose} needs {package}, which this Python cannot import.",
            message("Run {}, or `pip install {}`.", command("install"), package),
            error=failure,
        ) from None


def quoted(text: object) -> str:
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
