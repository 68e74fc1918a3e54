"""What `nbkit install` and `nbkit undo` do, in order."""

from __future__ import annotations

import importlib
import shlex
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nbkit.display.console import Console
from nbkit.display.report import plural
from nbkit.doctor.check import needs_new_kernel
from nbkit.errors import NbkitError, fall_back, without_secrets
from nbkit.host import Host
from nbkit.install.apply import apply
from nbkit.install.fetch import download_for, go_on_without
from nbkit.install.journal import INTERRUPTED, Change, Journal
from nbkit.install.pip import Pip
from nbkit.install.plan import Plan, plan_install
from nbkit.install.reach import reachable_plan
from nbkit.install.stacks import dgl
from nbkit.install.steps import Request
from nbkit.machine import DeviceChoice, Machine
from nbkit.provision.restart import restart_advice, stale_modules
from nbkit.provision.verify import verify_device, verify_dgl, with_what_works
from nbkit.survey import select, survey


@dataclass(frozen=True)
class Ending:
    """What the user should do now. `next` is its name in the JSON."""

    next: str | None
    advice: str
    remarks: list[str] = field(default_factory=list)
    check: dict[str, Any] | None = None
    downloaded: list[str] = field(default_factory=list)


class Install:
    """Plans for this machine, or for the one described as `other`, and changes nothing yet."""

    def __init__(self, request: Request, other: Machine | None, host: Host) -> None:
        if other is None and Journal(host).is_interrupted():
            raise NbkitError(INTERRUPTED)
        machine = other or survey(host)
        if other is None and request.elsewhere:  # for one like this, with nothing installed
            machine = replace(machine, packages={}, torch_build=None)
        elif other is None:
            request = with_what_works(request, machine, host)
        self.request, self.machine, self.other, self.host = request, machine, other, host
        self.plan = plan_install(machine, request)
        if self.plan.selection.passed_over:
            fall_back(self.plan.selection.passed_over, "Planning for the CPU.")

    def download(self, folder: str, console: Console) -> Ending:
        with tempfile.TemporaryDirectory(prefix="nbkit-") as scratch:
            pip = Pip(self.host, console, Path(scratch))
            self._announce(pip)
            wheels = download_for(self.plan, self.other, pip, Path(folder))
        advice = f"On the other machine, run `nbkit install --index {shlex.quote(folder)}`."
        return Ending(
            None, f"Downloaded {plural(len(wheels), 'wheel')}. {advice}", [], None, wheels
        )

    def run(self, break_system: bool, console: Console) -> Ending:
        changes = []
        with tempfile.TemporaryDirectory(prefix="nbkit-") as scratch:
            pip = Pip(self.host, console, Path(scratch))
            try:
                self._announce(pip)
                if self.plan.steps:
                    changes = apply(self.plan, self.machine, pip, break_system)
            except NbkitError as failure:
                strict = self.host.env.get("NBKIT_STRICT", "0") not in ("", "0")
                if strict or not self.plan.is_optional:
                    raise
                extras = dict.fromkeys(step.optional or "" for step in self.plan.steps)
                go_on_without(" and ".join(extras), failure)
        return self._verify([change.name for change in changes])

    def _announce(self, pip: Pip) -> None:
        self.plan = reachable_plan(self.plan, self.machine, self.request, pip)
        pip.console.say(describe(self.plan))

    def _verify(self, changed: list[str]) -> Ending:
        machine, wanted = survey(self.host), self.plan.selection
        choice = DeviceChoice(wanted.kind, wanted.index)
        if wanted.kind != "cpu" and not select(machine, choice, device_needed=False).devices:
            advice = "There is no accelerator here to try it on. "
            return Ending("check-in-job", f"{advice}Run `nbkit slurm --submit -- nbkit check`.")
        selection = select(machine, choice)
        check, remarks = verify_device(machine, selection, self.host, bool(changed)), []
        if set(changed) & set(dgl.NAMES) and (
            works := verify_dgl(machine, selection, self.request, self.host)
        ):
            remarks.append(works)
            if not dgl.installed(machine):
                remarks.append("Use it after `%load_ext nbkit`, or with `nbkit run script.py`.")
        if check["needs_activation"]:
            return Ending("new-kernel", str(needs_new_kernel(selection)), remarks, check)
        stale = stale_modules(changed)
        return Ending("restart" if stale else "continue", restart_advice(stale), remarks, check)


def undo(host: Host) -> tuple[list[Change], Ending]:
    journal = Journal(host)
    with journal.locked():
        changes = journal.undo()
    importlib.invalidate_caches()
    stale = stale_modules(change.name for change in changes)
    return changes, Ending("restart" if stale else "continue", restart_advice(stale))


def describe(plan: Plan) -> str:
    kind = plan.selection.kind
    lines = [f"Plan for {kind}:" if plan.steps else f"Nothing to install for {kind}."]
    for number, step in enumerate(plan.steps, 1):
        words = shlex.join(map(without_secrets, [*step.requirements, *step.pip_options]))
        if step.source:
            words = f"{step.requirements[0]}, built from {without_secrets(step.source)}"
        lines += [f"  {number}. {words}", f"     {step.reason}"]
    return "\n".join([*lines, *(f"  {note}" for note in plan.notes)])
