"""Run a script as `python` would, with nbkit's bridges on in every process that it starts."""

from __future__ import annotations

import argparse
import codecs
import os
import signal
import sys
from contextlib import suppress
from subprocess import Popen
from typing import TextIO

from nbkit.bridges import LIBRARIES
from nbkit.commands.options import Result
from nbkit.dgl_bridge.version import WRITTEN_FOR, parse_release
from nbkit.display.console import Console
from nbkit.display.report import Callout, Report
from nbkit.errors import error
from nbkit.hooks import children, cuda, notices
from nbkit.hooks.cuda.variable import DEVICE
from nbkit.host.processes import started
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
        "--dgl-version",
        metavar="RELEASE",
        help="the DGL that the script was written for, such as 0.6; it decides what an argument "
        "means where DGL has changed that",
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
    if options.dgl_version:
        parse_release(options.dgl_version)
        env[WRITTEN_FOR] = options.dgl_version
    if options.in_shell and not options.json:  # the script gets our pid, signals and exit status
        os.execve(sys.executable, argv, {**os.environ, **env})
    status = _relayed(argv, env, _Relay(console, sys.stderr if options.json else sys.stdout))
    if status != 0:
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        remedy = "Its own messages are above."
        status = status if status > 0 else 128 - status
        raise error("script-failed", f"{script} {ending}.", remedy, status=status)
    return {}, Report()


def _relayed(argv: list[str], env: dict[str, str], relay: _Relay) -> int:
    """Its exit status. One interrupt lets the script clean up and print; a second kills it."""
    with started(argv, {"PYTHONUNBUFFERED": "1", **env}) as process:
        try:
            return relay.until_the_end(process)
        except KeyboardInterrupt:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGINT)
            relay.until_the_end(process)
            raise


class _Relay:
    """Shows output as it comes. A progress bar redraws its line, and ends it only when done."""

    def __init__(self, console: Console, stream: TextIO) -> None:
        self._console, self._stream = console, stream
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def until_the_end(self, process: Popen[bytes]) -> int:
        assert process.stdout
        while chunk := os.read(process.stdout.fileno(), 2**16):
            for piece in self._decoder.decode(chunk).splitlines(keepends=True):
                if self._console.is_a_cell and piece.startswith("nbkit: "):
                    self._console.show(Callout(piece.rstrip()))  # as a notice in the kernel looks
                else:
                    self._stream.write(piece)
            self._stream.flush()
        return process.wait()
