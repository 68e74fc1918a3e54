"""Installs the wheels in its arguments, or undoes that, with a fault at a chosen write.

Each line of input is "ACTION FAULT NUMBER". The answer is the number of writes, "killed", an
error's code or "traceback". The real pip is imported once and runs inside a fork, so that its
writes are counted too and a case takes milliseconds.
"""

import contextlib
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

import pip._internal.commands.install  # noqa: F401
from pip._internal.cli.main import main as pip_main

from nbkit.display.console import SILENT
from nbkit.display.steps import Steps
from nbkit.errors import NbkitError
from nbkit.host import Host, Outcome
from nbkit.install import apply
from nbkit.install.locks import scratch_folder
from nbkit.install.pip import Pip
from nbkit.install.plan import Plan
from nbkit.install.steps import Step
from nbkit.provision import flow
from nbkit.survey import Selection, survey

NEED_SPACE = ("open", "os.link", "os.mkdir")
MACHINE = survey(Host())


class WithPipInside(Host):
    def stream(self, argv, on_line, env, locks):
        os.environ.update(env)
        with (
            open(os.devnull, "w") as log,
            contextlib.redirect_stdout(log),
            contextlib.redirect_stderr(log),
        ):
            try:
                return Outcome(pip_main(argv[3:]), "")
            except Exception:
                return Outcome(1, "")


def copied(folder):
    return [Path(shutil.copy(file, folder)) for file in sys.argv[1:]]


def install():
    step = Step(tuple(sys.argv[1:]), "", make=copied)
    plan = Plan(Selection("cpu"), (step,), (), {}, (), (), None, True)
    with scratch_folder() as scratch:
        apply.apply(plan, MACHINE, Pip(WithPipInside(), Steps(SILENT), scratch), False)


def answer(action, fault, at):
    writes = 0

    def watch(event, arguments):
        nonlocal writes
        if event not in (*NEED_SPACE, "os.rename", "os.remove", "os.rmdir"):
            return
        path = str(arguments[event == "os.link"])
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_read or not path.startswith(sys.prefix + os.sep):
            return
        writes += 1
        if writes > at and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        needs_space = event in NEED_SPACE and not os.path.exists(path)
        if writes > at and fault == "full-disk" and needs_space:
            raise OSError(28, "No space left on device")

    sys.addaudithook(watch)
    try:
        install() if action == "install" else flow.undo(Host())
    except NbkitError as failure:
        return failure.finding.code
    except BaseException:
        traceback.print_exc()
        return "traceback"
    return writes


for line in sys.stdin:
    action, fault, at = line.split()
    if os.fork() == 0:
        print(answer(action, fault, int(at)), flush=True)
        os._exit(0)
    if os.wait()[1]:
        print("killed", flush=True)
