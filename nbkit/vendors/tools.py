"""Run a vendor's tool, and read what it prints."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from nbkit.display.message import message, option
from nbkit.errors import NbkitError, error
from nbkit.host import Host, Outcome

TOOL_SECONDS = 15  # without persistence mode, waking eight GPUs takes several seconds
UNREADABLE = "probe-unreadable"


def first_program(host: Host, places: Iterable[str]) -> str | None:
    return next(filter(None, map(host.which, places)), None)


def ask(host: Host, *argv: str, activation: str = "") -> Outcome:
    return host.run(argv, TOOL_SECONDS, activation=activation, is_probe=True)


def tool_failure(
    tool: str,
    outcome: Outcome,
    known: Sequence[tuple[str, str, str]] = (),
    understood: bool = False,
) -> NbkitError:
    """Why a tool gave no device. `known` holds a pattern of its words, our code, and the remedy.

    If it succeeded, and its output was not `understood`, the fault is ours and not the driver's.
    """
    summary = f"{tool} is installed but lists no device."
    code, remedy = "probe-failed", f"Run {tool} yourself, and fix the driver until it lists one."
    if matches := [entry for entry in known if re.search(entry[0], outcome.output)]:
        _, code, remedy = matches[0]
    elif outcome.status == 0 and outcome.output.strip() and not understood:
        code, summary = UNREADABLE, f"nbkit cannot read what {tool} prints."
        remedy = message(
            "If it lists your device, name that with {}, and its architecture with {}. "
            "Attach the output of {} to a bug report.",
            option("device"),
            option("arch"),
            tool,
        )
    said = " ".join(outcome.output.split()) if outcome.status is not None else ""
    # Some tools print serial numbers and UUIDs, and this text ends up in bug reports.
    said = re.sub(r"[A-Za-z0-9-]*[0-9][A-Za-z0-9-]*", _unless_serial, said[:600])[:300]
    return error(code, summary, remedy, said=said or outcome.last_error_line)


def _unless_serial(word: re.Match[str]) -> str:
    return "****" if len(word[0]) >= 10 else word[0]


def search(pattern: str, text: str | None) -> str | None:
    """The first group of the first match, with ^ and $ at every line."""
    found = re.search(pattern, text or "", re.MULTILINE)
    return found[1].strip() if found else None


def table_rows(text: str) -> list[list[str]]:
    """The cells of each line of a table drawn with | or * down its sides."""
    lines = (line.strip() for line in text.splitlines())
    inside = (line[1:-1] for line in lines if len(line) > 2 and {line[0], line[-1]} <= set("|*"))
    return [[cell.strip() for cell in line.split("|")] for line in inside]
