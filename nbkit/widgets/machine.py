"""Bare `%accel`: the machine at a glance, the plan for a device, and a button that applies it."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from html import escape
from typing import Any, Protocol, TextIO

from nbkit.display.markup import log_html
from nbkit.display.report import Report, Table
from nbkit.errors import NbkitError
from nbkit.widgets.frontend import html_of, show


class Command(Protocol):
    """Runs the words that would follow `%accel`, and returns what --json would print."""

    def __call__(
        self, words: Sequence[str], show: Callable[[Report], object], log: TextIO | None = None
    ) -> dict[str, Any]: ...


def show_machine(command: Command, indexes: Sequence[str]) -> None:
    reports: list[Report] = []
    machine = command(["info"], reports.append)
    show(reports[0], lambda: Panel(command, machine, reports[0], indexes).controls)


class Panel:
    """Every control stands for a command line, and the panel says which."""

    def __init__(
        self, command: Command, machine: dict[str, Any], info: Report, indexes: Sequence[str]
    ) -> None:
        import ipywidgets as ui

        self._command = command
        kinds = {card["kind"]: card["name"] for card in reversed(machine["devices"])}
        devices = [("auto", "auto"), *((f"{k} ({name})", k) for k, name in kinds.items())]
        self.device = ui.Dropdown(description="Device", options=[*devices, ("cpu", "cpu")])
        sources = [("the default", ""), *((name, name) for name in indexes)]
        self.index = ui.Dropdown(description="Download from", options=sources)
        for picker in (self.device, self.index):
            picker.style.description_width = "initial"
            picker.layout = {"width": "auto", "margin": "2px 1.5em 2px 2px"}
            picker.observe(lambda _: self._choose(), "value")
        self.button = ui.Button(description="Install and check", button_style="primary")
        self.button.on_click(lambda _: self._install())
        self.info = ui.HTML(html_of(info))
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
        self._show_plan()

    def _show_plan(self) -> None:
        warnings = io.StringIO()
        try:
            plan = self._command([*self._words(), "--dry-run"], lambda _: None, warnings)
        except NbkitError as refusal:
            self.plan.value, self.button.disabled = _failure(str(refusal)), True
            return
        steps = [
            (number, " ".join(step["requirements"]), step["reason"])
            for number, step in enumerate(plan["steps"], 1)
        ]
        table = Table(f"Plan for {plan['device']}", steps, ("", "install", "why"))
        remarks = filter(None, [*plan["notes"], warnings.getvalue().strip()])
        report = Report(table if steps else f"Nothing to install for {plan['device']}.", *remarks)
        line = escape(" ".join(["%accel", *self._words()]))
        self.plan.value = f"{html_of(report)}<p>The button runs <code>{line}</code>.</p>"
        self.button.disabled = False

    def _install(self) -> None:
        def tell(report: Report) -> None:
            self.outcome.value = html_of(report)

        self._set_busy(True)
        self.log.value = self.outcome.value = ""
        try:
            self._command(self._words(), tell, _Log(self.log))
            self._command(["info"], lambda info: setattr(self.info, "value", html_of(info)))
            self.plan.value = ""  # it has been carried out, and the log repeats it
        except NbkitError as failure:
            self.outcome.value = _failure(str(failure))
        except KeyboardInterrupt:
            self.outcome.value = _failure("Interrupted. Press the button to start again.")
        except Exception as failure:  # a callback's traceback goes where nobody looks
            advice = f"`%accel {' '.join(self._words())}` in a cell shows the traceback."
            self.outcome.value = _failure(f"{type(failure).__name__}: {failure}\n{advice}")
            raise
        finally:
            self._set_busy(False)

    def _set_busy(self, busy: bool) -> None:
        self.button.description = "Working..." if busy else "Install and check"
        for control in (self.device, self.index, self.button):
            control.disabled = busy


class _Log(io.StringIO):
    """A stream that is shown in an HTML widget as it is written."""

    def __init__(self, widget: Any) -> None:
        super().__init__()
        self._widget = widget

    def flush(self) -> None:
        self._widget.value = log_html(self.getvalue())


def _failure(text: str) -> str:
    style = "border-left:4px solid #e5484d;padding:0.1em 0.8em;background:#e5484d18"
    return f'<div role="alert" style="{style}">{html_of(Report(text))}</div>'
