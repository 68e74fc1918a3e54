"""What `nbkit install` and `nbkit undo` do, in order."""

from __future__ import annotations

import importlib
import shlex
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nbkit.display.console import Console
from nbkit.display.message import command, message
from nbkit.display.plan import PlanTable
from nbkit.display.report import Block, Callout, Report, Table, plural
from nbkit.display.steps import Conclusion, Steps
from nbkit.doctor.check import needs_new_kernel
from nbkit.errors import NbkitError, fall_back, without_secrets
from nbkit.files import path_of
from nbkit.host import Host
from nbkit.install.apply import apply
from nbkit.install.fetch import Downloads, download_for, go_on_without
from nbkit.install.journal import Journal
from nbkit.install.locks import remove_abandoned_scratch, scratch_folder
from nbkit.install.pip import Pip
from nbkit.install.plan import Plan, plan_install
from nbkit.install.project.fitting import Fit, Fitting, Trial
from nbkit.install.project.requirements import Project
from nbkit.install.project.supply import supply
from nbkit.install.reach import reachable_plan
from nbkit.install.record import Change
from nbkit.install.steps import Request, Step
from nbkit.machine import DeviceChoice, Machine
from nbkit.provision import autoload
from nbkit.provision.libraries import Libraries, survey_with_libraries
from nbkit.provision.restart import note_changes, restart_advice
from nbkit.provision.trial import failed_imports
from nbkit.provision.verify import verify_device, with_what_works
from nbkit.survey import select


@dataclass(frozen=True)
class Ending:
    """What the user should do now. `next` is its name in the JSON."""

    next: str | None
    advice: str
    remarks: list[Block | str] = field(default_factory=list)
    check: dict[str, Any] | None = None
    downloaded: list[str] = field(default_factory=list)
    lacking: tuple[str, ...] = ()  # what was planned, and is not there or does not work

    def report(self, *tables: Table) -> Report:
        blocks = (*tables, *self.remarks)
        if self.next is None and not self.downloaded:  # a dry run has no result to stress
            return Report(*blocks, self.advice)
        result = self.advice
        if self.lacking:
            without = f"Done, but without {' and '.join(self.lacking)}; the warnings say why."
            result = without if self.next == "continue" else message("{} {}", without, result)
        needs_action = self.next != "continue" or bool(self.lacking)
        return Conclusion(*blocks, result=result, needs_action=needs_action)


class Install:
    """Plans for this machine, or for the one described as `other`, and changes nothing yet."""

    def __init__(
        self, request: Request, project: Project | None, other: Machine | None, host: Host
    ) -> None:
        if request.dgl_autoload:
            request = autoload.with_the_bridge(request)
        if other is None:
            Journal(host).require_idle()
        machine = other or survey_with_libraries(host)
        if other is None and request.elsewhere:  # for one like this, with nothing installed
            machine = replace(machine, packages={}, torch_build=None)
        elif other is None:
            request = with_what_works(request, machine, host)
        self.request, self.machine, self.other, self.host = request, machine, other, host
        self.project = project
        self.fit: Fit | None = None  # once the project's requirements have been resolved
        self.lacking: list[str] = []
        self.plan = self._with_autoload(plan_install(machine, request))
        if self.plan.selection.passed_over:
            fall_back(self.plan.selection.passed_over, "Planning for the CPU.", every_time=True)

    def _with_autoload(self, plan: Plan) -> Plan:
        if not self.request.dgl_autoload:
            return plan
        return autoload.added_to(plan, {} if self.other else self.host.packages())

    def dry_run(self, console: Console) -> Ending:
        remarks: list[Block | str] = [self._described()]
        if self.project:
            console.show(self._described())
            with scratch_folder() as scratch, Steps(console) as steps:
                pip, wheels = Pip(self.host, steps, scratch), scratch / "wheels"
                wheels.mkdir()
                downloads = Downloads(self.plan, pip, wheels, self.host.packages())
                remarks = [*self._fit(self.project, downloads, 1, trial=None).blocks]
            remarks.append("The install itself also relaxes any pin whose package fails to import.")
        remarks += _restart_warning()
        return Ending(None, "This was a dry run. Nothing was changed.", remarks)

    def download(self, folder: str, console: Console) -> Ending:
        with scratch_folder() as scratch, Steps(console) as steps:
            pip = Pip(self.host, steps, scratch)
            self._announce(pip, more_steps=0)
            wheels = download_for(self.plan, self.other, pip, path_of(folder).absolute())
        advice = message(
            "Downloaded {}. On the other machine, run {}.",
            plural(len(wheels), "wheel"),
            command(f"install --index {shlex.quote(folder)}"),
        )
        return Ending(None, advice, downloaded=wheels)

    def run(self, break_system: bool, console: Console) -> Ending:
        with Steps(console) as steps:
            try:
                changes = self._apply(break_system, steps)
            except NbkitError as failure:
                strict = self.host.env.get("NBKIT_STRICT", "0") not in ("", "0")
                is_needed = self.project or not self.plan.is_optional
                if strict or is_needed or Journal(self.host).is_pending():
                    raise
                extras = list(dict.fromkeys(filter(None, (s.optional for s in self.plan.steps))))
                go_on_without(extras, failure, steps)
                changes, self.lacking = [], [extra.title for extra in extras]
            note_changes(changes)
            ending = self._verify({change.name for change in changes}, steps)
        return replace(ending, lacking=tuple(self.lacking))

    def _apply(self, break_system: bool, steps: Steps) -> list[Change]:
        if not (self.plan.steps or self.project):
            steps.console.show(self._described())
            return []
        with scratch_folder() as scratch:
            pip = Pip(self.host, steps, scratch)
            if self.request.dgl_autoload:
                autoload.write_wheel(pip.offers)
            self._announce(pip, more_steps=2)  # installing and checking
            return apply(self.plan, self.machine, pip, break_system, self._add_project)

    def _add_project(self, downloads: Downloads) -> None:
        if self.project:
            pip = downloads.pip
            trial = partial(failed_imports, pip, self.plan.selection.activation)
            report = self._fit(self.project, downloads, len(self.plan.steps) + 1, trial)
            for block in report.blocks:
                pip.steps.console.show(Callout(block) if isinstance(block, str) else block)
        self.lacking = [*(extra.title for extra in downloads.lacking), *self.lacking]

    def _fit(
        self, project: Project, downloads: Downloads, number: int, trial: Trial | None
    ) -> Report:
        steps = downloads.pip.steps
        steps.begin(number, f"Resolving {project.title}")
        supplier = partial(supply, self.machine, self.request, self.plan)
        self.fit = Fitting(project, downloads, supplier, trial).run()
        for name, failure in self.fit.failures.items():
            steps.fail()
            fall_back(failure, "It is installed all the same.", every_time=True)
            self.lacking.append(f"a working {name}")
        return describe_fit(self.fit)

    def _described(self) -> PlanTable:
        table = describe(self.plan)
        if self.project is None:
            return table
        row = self.project.title, "The project's packages are fitted around this machine's stack."
        return replace(table, steps=[*table.steps, row])

    def _announce(self, pip: Pip, more_steps: int) -> None:
        reachable = reachable_plan(self.plan, self.machine, self.request, pip)
        if reachable is not self.plan:
            self.plan = self._with_autoload(reachable)
        pip.steps.console.show(self._described())
        pip.steps.total = len(self.plan.steps) + bool(self.project) + more_steps

    def _verify(self, changed: set[str], steps: Steps) -> Ending:
        machine, wanted = survey_with_libraries(self.host), self.plan.selection
        choice = DeviceChoice(wanted.kind, wanted.index)
        steps.begin(steps.total, f"Checking {choice}")
        if wanted.kind != "cpu" and not select(machine, choice, device_needed=False).devices:
            advice = f"There is no {wanted.vendor.name} here to check it on. "
            advice += message("Run {}.", command("slurm --submit -- nbkit check"))
            return Ending("check-in-job", advice, _restart_warning())
        selection = select(machine, choice)
        check = verify_device(machine, selection, self.host, bool(changed))
        remarks: list[Block | str] = []
        for verdict in Libraries(machine, selection, self.request, self.host).verify(changed):
            remarks += [verdict.remark] if verdict.remark else []
            if verdict.lacking:
                steps.fail()
                self.lacking.append(verdict.lacking)
        if check["needs_activation"]:
            ending = Ending("new-kernel", needs_new_kernel(selection).text())
        else:
            ending = _ready_or_restart()
        return replace(ending, remarks=remarks, check=check)


def undo(host: Host) -> tuple[list[Change], Ending]:
    journal = Journal(host)
    with journal.locked():
        remove_abandoned_scratch()
        changes = journal.undo()
    importlib.invalidate_caches()
    note_changes(changes)
    return changes, _ready_or_restart()


def _ready_or_restart() -> Ending:
    advice = restart_advice()
    return Ending("restart", advice) if advice else Ending("continue", "Ready.")


def _restart_warning() -> list[Block | str]:
    advice = restart_advice()
    return [Callout(advice, "warning")] if advice else []


def describe(plan: Plan) -> PlanTable:
    def words(step: Step) -> str:
        if step.source:
            return f"{step.requirements[0]}, built from {without_secrets(step.source)}"
        return shlex.join(map(without_secrets, [*step.requirements, *step.pip_options]))

    steps = [(words(step), step.reason) for step in plan.steps]
    return PlanTable(plan.selection.kind, steps, plan.notes)


def describe_fit(fit: Fit) -> Report:
    packages = ", ".join(f"{name} {version}" for name, version in sorted(fit.packages.items()))
    header = ("asked for", "by", "gets", "why")
    tables = [Table("Set aside or relaxed", fit.revisions, header)] if fit.revisions else []
    summary = f"To install: {packages}." if packages else "The project's packages are all here."
    return Report(*tables, summary, *fit.notes)
