"""Run the user's program, or try loading their library, in a process of its own."""

from __future__ import annotations

from pathlib import Path

from nbkit.display.console import Console
from nbkit.display.message import command, message
from nbkit.errors import error
from nbkit.ext.user import functions
from nbkit.host import Host, Outcome
from nbkit.vendors import VENDORS

LOAD_SECONDS = 120


def only_device(host: Host, kind: str, index: int | None) -> dict[str, str]:
    """The variable that makes device `index`, of those that are visible, the program's first."""
    if index is None or kind == "cpu":
        return {}
    name = VENDORS[kind].variables[0]
    visible = host.env[name].split(",") if name in host.env else None
    return {name: str(index) if visible is None else "".join(visible[index : index + 1])}


def run_program(
    argv: list[str], activation: str, variables: dict[str, str], host: Host, console: Console
) -> str:
    program = argv[0]
    if host.which("stdbuf"):  # or else what it printed would come late, and be lost in a crash
        argv = ["stdbuf", "-oL", *argv]
    outcome = host.stream(argv, lambda line: console.say(line.rstrip("\n")), variables, activation)
    if outcome.status != 0:
        summary = f"The program failed: {Outcome(outcome.status, '').last_error_line}."
        remedy = message("What it printed is above. If it finds no GPU, run {}.", command("doctor"))
        said = (
            {"said": Outcome(0, outcome.output).last_error_line} if outcome.output.strip() else {}
        )
        raise error("program-failed", summary, remedy, program=program, **said)
    return outcome.output


def try_loading(library: Path, host: Host) -> None:
    outcome = host.call(functions.loads, LOAD_SECONDS, path=str(library))
    if not outcome.answer:
        raise error(
            "load-failed",
            "The library was built, but cannot be loaded.",
            "Name the folders of its libraries with -L, and look at its global constructors.",
            error=outcome.last_error_line,
            library=library,
        )
