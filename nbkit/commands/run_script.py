"""Run a script as `python` would, with nbkit's bridges on in every process that it starts."""

from __future__ import annotations

import argparse
import os
import sys
from functools import partial

from nbkit.bridges import LIBRARIES
from nbkit.commands.options import Result
from nbkit.display.console import Console
from nbkit.display.report import Callout, Report
from nbkit.errors import error
from nbkit.hooks import children, cuda, notices
from nbkit.hooks.cuda.variable import DEVICE
from nbkit.host import Host
from nbkit.survey import parse_device


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", action="store_true", help="SCRIPT names a module, as in python -m")
    parser.add_argument(
        "--device",
        type=parse_device,
        help='the device that stands for the script\'s "cuda", such as npu, cuda:1 or cpu '
        "(default: the NPU or GCU, if the machine has one)",
    )
    parser.add_argument(
        "words", nargs=argparse.PARSER, metavar="SCRIPT", help="the script, then its own arguments"
    )
    parser.set_defaults(in_shell=not parser.prog.startswith("%"))


def run(options: argparse.Namespace, console: Console) -> Result:
    script, *arguments = options.words[options.words[0] == "--" :]
    if not options.m and not os.path.exists(script):
        remedy = f"Give a path from {os.getcwd()}, or `-m` and a module."
        raise error("bad-option", f"There is no script {script}.", remedy)
    argv = [sys.executable, "-m" if options.m else "--", script, *arguments]
    env = {**children.variables(LIBRARIES), children.AT_ONCE: "1", notices.ANNOUNCED: ""}
    env[cuda.LIBRARY.variable] = "1"  # to run a script this way is to ask for the mapping and DGL
    if options.device:
        env[DEVICE] = str(options.device)
    if options.in_shell and not options.json:  # the script gets our pid, signals and exit status
        os.execve(sys.executable, argv, {**os.environ, **env})
    status = Host().stream(argv, partial(_relay, console), env).status or 0
    if status != 0:
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        remedy = "Its own messages are above."
        status = status if status > 0 else 128 - status
        raise error("script-failed", f"{script} {ending}.", remedy, status=status)
    return {}, Report()


def _relay(console: Console, line: str) -> None:
    """In a cell, the bridge's notices look as they do when it runs in the kernel."""
    line = line.rstrip("\n")
    if console.is_a_cell and line.startswith("nbkit: "):
        console.show(Callout(line))
    else:
        console.say(line)
