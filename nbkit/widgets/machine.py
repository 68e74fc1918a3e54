"""Bare `%accel`: the machine at a glance, the plan for a device, and a button that applies it."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TextIO

from nbkit.display.console import Pane
from nbkit.display.markup import Tone
from nbkit.display.message import command, message
from nbkit.display.report import Callout, Folded, Report
from nbkit.display.steps import State, steps_html
from nbkit.errors import NbkitError
from nbkit.widgets.frontend import SavedForm, html_of, show

_INSTALL, _LOOK_AGAIN = "Install and check", "Look again"
_PASSING = ("install-running", "install-interrupted")  # refusals that no choice here gets round


class Command(Protocol):
    """Runs the words that would follow `%accel`, and returns what --json would print."""

    def __call__(
        self, words: Sequence[str], show: Callable[[Report], object], log: TextIO | None = None
    ) -> dict[str, Any]: ...


def show_machine(command: Command, indexes: Sequence[str]) -> None:
    reports: list[Report] = []
    machine, saved = command(["info"], reports.append), SavedForm()

    def controls() -> list[Any]:
        return Panel(command, machine, reports[0], indexes, saved.update).controls

    show(_overview(machine, reports[0]), controls, saved)


class Panel:
    """Every control stands for a command line, and the panel says which."""

    def __init__(
        self,
        command: Command,
        machine: dict[str, Any],
        info: Report,
        indexes: Sequence[str],
        save: Callable[[Report], object],
    ) -> None:
        import ipywidgets as ui

        self._command, self._save = command, save
        self._must_wait = False
        kinds = {device["kind"]: device["name"] for device in reversed(machine["devices"])}
        devices = [("auto", "auto"), *((f"{k} ({name})", k) for k, name in kinds.items())]
        self.device = ui.Dropdown(description="Device", options=[*devices, ("cpu", "cpu")])
        sources = [("the default", ""), *((name, name) for name in indexes)]
        self.index = ui.Dropdown(description="Download from", options=sources)
        for picker in (self.device, self.index):
            picker.style.description_width = "initial"
            picker.layout = {"width": "auto", "margin": "2px 1.5em 2px 2px"}
            picker.observe(lambda _: self._choose(), "value")
        self.button = ui.Button(description=_INSTALL, button_style="primary")
        self.button.on_click(lambda _: self._choose() if self._must_wait else self._install())
        self.info = ui.HTML(html_of(_overview(machine, info)))
        self.plan, self.log, self.outcome = ui.HTML(), ui.HTML(), ui.HTML()
        row = {"flex_flow": "row wrap", "margin": "0.8em 0 0 0"}
        choices = ui.HBox([self.device, self.index, self.button], layout=row)
        self.controls = [self.info, choices, self.plan, self.log, self.outcome]
        self._show_plan()

    def _words(self) -> list[str]:
        index = ["--index", self.index.value] if self.index.value else []
        return ["install", "--device", self.device.value, *index]

    def _choose(self) -> None:
        self.log.value = self.outcome.value = ""
        if self._must_wait:
            self._show_machine()
        self._show_plan()

    def _show_machine(self) -> None:
        reports: list[Report] = []
        overview = _overview(self._command(["info"], reports.append), reports[0])
        self.info.value = html_of(overview)
        self._save(overview)

    def _show_plan(self) -> None:
        reports, warnings = list[Report](), io.StringIO()
        try:
            self._command([*self._words(), "--dry-run"], reports.append, warnings)
        except NbkitError as refusal:
            self._must_wait = refusal.finding.code in _PASSING
            tone: Tone = "warning" if self._must_wait else "failure"
            self.plan.value = html_of(Report(Callout(refusal.finding.text(), tone)))
            self.button.description = _LOOK_AGAIN if self._must_wait else _INSTALL
            self.button.disabled = not self._must_wait
            return
        self._must_wait, self.button.description = False, _INSTALL
        plan = reports[0].blocks[:-1]  # the last says that it was a dry run
        warned = [Callout(warnings.getvalue(), "warning")] if warnings.getvalue() else []
        line = message("The button runs {}.", command(" ".join(self._words())))
        self.plan.value, self.button.disabled = html_of(Report(*plan, *warned, line)), False

    def _install(self) -> None:
        self._set_busy(True)
        self.log.value = self.outcome.value = ""
        log, reports = _Log(self.plan, self.log), list[Report]()
        try:
            self._command(self._words(), reports.append, log)
            self.outcome.value = html_of(reports[0])
        except NbkitError as failure:
            self.outcome.value = _failure(failure.finding.text())
        except KeyboardInterrupt:
            self.outcome.value = _failure("Interrupted. Press the button to start again.")
        except Exception as failure:  # a callback's traceback goes where nobody looks
            advice = command(" ".join(self._words())) + " in a cell shows the traceback."
            self.outcome.value = _failure(
                message("{}: {}\n{}", type(failure).__name__, failure, advice)
            )
            raise
        finally:
            log.draw("done" if reports else "failed")
            self._show_machine()  # an install whose check failed has changed it too
            self._set_busy(False)

    def _set_busy(self, busy: bool) -> None:
        self.button.description = "Working..." if busy else _INSTALL
        for control in (self.device, self.index, self.button):
            control.disabled = busy


class _Log(Pane):
    """The install's own plan takes the place of the preview, and its steps appear below."""

    def __init__(self, plan: Any, steps: Any) -> None:
        super().__init__()
        self._plan, self._steps = plan, steps

    def show(self, report: Report) -> None:
        self._plan.value = html_of(report)

    def flush(self) -> None:
        self.draw("running")

    def draw(self, state: State) -> None:
        self._steps.value = steps_html(self.getvalue(), state)


def _overview(machine: dict[str, Any], info: Report) -> Report:
    reasons = (message("`{}`: {}", kind, reason) for kind, reason in machine["absent"].items())
    return Report(*info.blocks, Folded("Why is my accelerator not listed?", Report(*reasons)))


def _failure(text: str) -> str:
    return html_of(Report(Callout(text, "failure")))
