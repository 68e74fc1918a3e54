"""Run a DGL script on nbkit's kernels, as `python` would, with the bridge on in every process."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nbkit.commands.options import Result
from nbkit.dgl_bridge import children, importing
from nbkit.display.console import Console
from nbkit.display.report import Report
from nbkit.errors import error
from nbkit.host import Host

_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")  # how a scheduler warns or ends a job


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", action="store_true", help="SCRIPT names a module, as in python -m")
    parser.add_argument(
        "words", nargs=argparse.PARSER, metavar="SCRIPT", help="the script, then its own arguments"
    )


def run(options: argparse.Namespace, console: Console) -> Result:
    script, *arguments = options.words[options.words[0] == "--" :]
    if not options.m and not os.path.exists(script):
        remedy = f"Give a path from {os.getcwd()}, or `-m` and a module."
        raise error("bad-option", f"There is no script {script}.", remedy)
    importing.expect_known()
    argv = [sys.executable, "-m" if options.m else "--", script, *arguments]
    env = {**children.variables(), "NBKIT_DGL": "1"}
    if options.json or "ipykernel" in sys.modules:  # stdout is taken, or is not the cell
        status = Host().stream(argv, lambda line: console.say(line.rstrip("\n")), env).status or 0
    else:
        with subprocess.Popen(argv, env={**os.environ, **env}) as process, _signals_to(process):
            status = process.wait()
    if status != 0:
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        remedy = "Its own messages are above."
        status = status if status > 0 else 128 - status
        raise error("script-failed", f"{script} {ending}.", remedy, status=status)
    return {}, Report()


@contextmanager
def _signals_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """The script decides what a signal means. It gets Ctrl-C from the terminal by itself."""
    usual = {}
    if threading.current_thread() is threading.main_thread():
        usual[signal.SIGINT] = signal.signal(signal.SIGINT, lambda *_: None)
        for number in (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)):
            usual[number] = signal.signal(number, lambda got, _: process.send_signal(got))
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
