"""`nbkit build FILE...`: compile the user's own files, and run or load the result."""

from __future__ import annotations

import argparse
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from nbkit.commands.options import Result
from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.errors import error
from nbkit.ext.recipe import cpu_target, target_for
from nbkit.ext.user import builder
from nbkit.ext.user.functions import declaration_of
from nbkit.host import Host, Outcome, after_activation
from nbkit.machine import DeviceChoice, Target
from nbkit.survey import kinds_here, select, survey
from nbkit.vendors import VENDORS

LOAD_SECONDS = 120
OPTIONS = ("includes", "defines", "folders", "libraries", "others", "out", "args", "no_run")


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your own HIP, CUDA or C++")
    text = "run if they have a main, and otherwise loaded; under %%%%accel build, the cell is one"
    group.add_argument("files", nargs="*", metavar="FILE", help=text)
    group.add_argument("--cell", help=argparse.SUPPRESS)  # the file that holds a cell's text
    for flag, name, metavar, text in (
        ("-I", "includes", "DIR", "a folder of headers"),
        ("-D", "defines", "NAME[=VALUE]", "a macro"),
        ("-L", "folders", "DIR", "a folder of libraries; it also goes into the rpath"),
        ("-l", "libraries", "NAME", "a library"),
        ("--flag", "others", "FLAG", "any other for the compiler, as in --flag=-g"),
    ):
        group.add_argument(flag, dest=name, metavar=metavar, help=text, action="append", default=[])
    group.add_argument("--out", "-o", metavar="PATH", help="keep the result here")
    group.add_argument("--args", metavar="WORDS", help="for the program, quoted as one")
    group.add_argument("--no-run", action="store_true", help="neither run nor load the result")


def run(options: argparse.Namespace, console: Console) -> Result:
    host, sources = (
        Host(),
        [builder.Source.read(name) for name in (options.cell, *options.files) if name is not None],
    )
    arguments = _words(options.args or "")
    out = Path(options.out).expanduser().absolute() if options.out else None
    if out:
        builder.check_out(out)
    target, present = _target(host, sources, options.device, options.arch)
    flags = builder.Flags(
        options.includes, options.defines, options.folders, options.libraries, options.others
    )
    names, start = ", ".join(source.path.name for source in sources), time.perf_counter()
    console.say(f"Compiling {names} for {target.arch}...")
    built = builder.build_own(sources, flags, target, host, console)
    seconds = time.perf_counter() - start
    if out:
        builder.copy_out(built.path, out)

    ran, output = present and not options.no_run, None
    if ran and built.is_program:
        mask = _only_card(host, target.kind, options.device.index)
        output = _run([str(out or built.path), *arguments], built.activation, mask, host, console)
    elif ran:
        _try_loading(built.path, host)

    what, done = ("program", "ran") if built.is_program else ("library", "loaded")
    rows = [(what, out or built.path), ("compiler", f"{built.commands[0][0]}, {seconds:.1f} s")]
    code = ";".join(source.code for source in sources)
    found = {} if built.is_program else {n: declaration_of(n, code) for n in built.exported}
    functions = [str(declaration) for declaration in found.values() if declaration]
    rows += [("function", declaration) for declaration in functions]
    notes = []
    if others := [name for name, declaration in found.items() if not declaration]:
        notes.append(f"Not callable with numbers and pointers alone: {', '.join(others)}.")
    if not (built.is_program or found):
        notes.append('It has no main to run, and no `extern "C"` function to call.')
    if not present:
        notes.append(f"There is no {target.arch} card here, so it was only built.")
    summary = {
        "device": target.kind,
        "arch": target.arch,
        "kind": what,
        "path": str(built.path),
        "out": out and str(out),
        "seconds": seconds,
        "commands": built.commands,
        "ran": ran,
        "output": output,
        "functions": functions,
    }
    title = f"The {what} for {target.arch} {done if ran else 'is built'}"
    return summary, Report(Table(title, rows), *notes)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as failure:
        raise error("bad-option", f"--args: {failure}.", "Check the quotes.") from None


def _target(
    host: Host, sources: Sequence[builder.Source], choice: DeviceChoice, arch: str | None
) -> tuple[Target, bool]:
    """What to build for, and whether such a device is here. The language decides, not the card."""
    written = [source for source in sources if source.kinds]
    kinds = [kind for kind in VENDORS if all(kind in source.kinds for source in written)]
    if not kinds:
        summary = "Some of these files are HIP and some are CUDA."
        raise error("bad-option", summary, "Build them apart, or write them in one language.")
    if not written and not arch and choice.kind in ("auto", "cpu"):
        return cpu_target(), True
    machine = survey(host, compilers=False)
    if choice.kind == "auto" and not arch:
        here = kinds_here(machine)
        choice = DeviceChoice(next((kind for kind in here if kind in kinds), kinds[-1]))
    selection = select(machine, choice, card_needed=False, arch=arch)
    if selection.kind not in builder.DRIVERS:
        summary = f"nbkit builds HIP, CUDA and C++, and none of those runs on {selection.kind}."
        raise error("bad-option", summary, f"Use --device {' or '.join(builder.DRIVERS)}.")
    if selection.kind not in kinds:
        misfit = next(source for source in written if selection.kind not in source.kinds)
        language = "HIP" if "rocm" in misfit.kinds else "CUDA"
        raise error(
            "bad-option",
            f"{misfit.path.name} is {language}, which does not run on {selection.kind}.",
            f"Use --device {' or '.join(kinds)}. HIP is known by `#include <hip/hip_runtime.h>`.",
        )
    target = target_for(machine, selection, arch)
    return target, any(card.arch in (target.arch, None) for card in selection.cards)


def _only_card(host: Host, kind: str, index: int | None) -> dict[str, str]:
    """The variable that makes card `index`, of those that are visible, the program's first."""
    if index is None or kind == "cpu":
        return {}
    name = VENDORS[kind].variables[0]
    visible = host.env[name].split(",") if name in host.env else None
    return {name: str(index) if visible is None else "".join(visible[index : index + 1])}


def _run(
    argv: list[str], activation: str, variables: dict[str, str], host: Host, console: Console
) -> str:
    program = argv[0]
    if host.which("stdbuf"):  # or else what it printed would come late, and be lost in a crash
        argv = ["stdbuf", "-oL", *argv]
    if activation:
        argv = ["bash", "-c", after_activation(activation), "nbkit", *argv]
    outcome = host.stream(argv, lambda line: console.say(line.rstrip("\n")), variables)
    if outcome.status != 0:
        summary = f"The program failed: {Outcome(outcome.status, '').last_error_line}."
        remedy = "What it printed is above. If it finds no card, run `nbkit doctor`."
        said = (
            {"said": Outcome(0, outcome.output).last_error_line} if outcome.output.strip() else {}
        )
        raise error("program-failed", summary, remedy, program=program, **said)
    return outcome.output


def _try_loading(library: Path, host: Host) -> None:
    outcome = host.call("nbkit.ext.user.functions:loads", LOAD_SECONDS, None, "", path=str(library))
    if not outcome.answer:
        raise error(
            "load-failed",
            "The library was built, but cannot be loaded.",
            "Name the folders of its libraries with -L, and look at its global constructors.",
            error=outcome.last_error_line,
            library=library,
        )
