"""`nbkit build FILE...`: compile the user's own files, and run or load the result."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from nbkit.commands.options import Result
from nbkit.display.console import Console
from nbkit.display.message import message, option
from nbkit.display.report import Report, Table
from nbkit.errors import error
from nbkit.ext.user import builder, runner
from nbkit.ext.user.sources import Source, target_by_language
from nbkit.host import Host

OPTIONS = ("includes", "defines", "folders", "libraries", "others", "out", "args", "no_run")


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your own HIP, CUDA or C++")
    text = (
        "source files, run if they have a main and otherwise loaded; a %%%%accel build cell is one"
    )
    group.add_argument("files", nargs="*", metavar="FILE", help=text)
    group.add_argument("--cell", help=argparse.SUPPRESS)  # the file that holds a cell's text
    for flag, name, metavar, text in (
        ("-I", "includes", "DIR", "add an include directory"),
        ("-D", "defines", "NAME[=VALUE]", "define a macro"),
        ("-L", "folders", "DIR", "add a library directory, to the rpath too"),
        ("-l", "libraries", "NAME", "link a library"),
        ("--flag", "others", "FLAG", "any other compiler flag, as in --flag=-g"),
    ):
        group.add_argument(flag, dest=name, metavar=metavar, help=text, action="append", default=[])
    group.add_argument("--out", "-o", metavar="PATH", help="copy the program or library here")
    group.add_argument("--args", metavar="WORDS", help="the program's arguments, as one string")
    group.add_argument("--no-run", action="store_true", help="neither run nor load the result")


def run(options: argparse.Namespace, console: Console) -> Result:
    sources = [Source.read(name) for name in (options.cell, *options.files) if name is not None]
    host, arguments = Host(), _words(options.args or "")
    out = Path(options.out).expanduser().absolute() if options.out else None
    if out:
        builder.check_out(out)
    target, present = target_by_language(host, sources, options.device, options.arch)
    flags = builder.Flags(
        options.includes, options.defines, options.folders, options.libraries, options.others
    )
    built = builder.build_own(sources, flags, target, host, console)
    if out:
        builder.copy_out(built.path, out)

    ran, output = present and not options.no_run, None
    if ran and built.is_program:
        mask = runner.only_device(host, target.kind, options.device.index)
        argv = [str(out or built.path), *arguments]
        output = runner.run_program(argv, built.activation, mask, host, console)
    elif ran:
        runner.try_loading(built.path, host)

    what, done = ("program", "ran") if built.is_program else ("library", "loaded")
    compiler = f"{built.commands[0][0]}, {built.seconds:.1f} s"
    functions = [str(declaration) for declaration in built.functions.values() if declaration]
    rows = [(what, out or built.path), ("compiler", compiler)]
    rows += [("function", declaration) for declaration in functions]
    notes = []
    if others := [name for name, declaration in built.functions.items() if not declaration]:
        notes.append(f"Not callable with numbers and pointers alone: {', '.join(others)}.")
    if not (built.is_program or built.functions):
        notes.append('It has no main to run, and no `extern "C"` function to call.')
    if not present:
        notes.append(f"There is no {target.arch} GPU here, so it was only built.")
    summary = {
        "device": target.kind,
        "arch": target.arch,
        "kind": what,
        "path": str(built.path),
        "out": out and str(out),
        "seconds": built.seconds,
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
        raise error(
            "bad-option", message("{}: {}.", option("args"), failure), "Check the quotes."
        ) from None
