"""Numbered steps, each with a log that a notebook folds away, and the result that ends them.

As text, a step is "[2/4] Title" and each line of its log starts with LOG_PREFIX. `steps_html`
renders that text, so a widget that only has the stream can fold the logs as a cell does.
"""

from __future__ import annotations

import re
from collections import deque
from html import escape
from typing import Any, Literal

from nbkit.display import markup
from nbkit.display.console import Console
from nbkit.display.message import joined, message
from nbkit.display.report import Block, Report

State = Literal["running", "done", "failed"]

LOG_PREFIX = "      | "
_FAILURE = "This step failed."  # in the log of a step that the work goes on without
_LOG_LINES = 200  # of each step, in a notebook; a build prints many thousands
_STEP = re.compile(rf"(?m)^(\[(\d+)/(\d+)\] .*)((?:\n{re.escape(LOG_PREFIX)}.*)*)")
_MARKS = {"running": "…", "done": "✓", "failed": "✗"}


class Steps:
    """Use it in a `with` block, so that a cell shows how the steps ended. Set `total` first."""

    def __init__(self, console: Console, total: int = 1) -> None:
        self.console, self.total = console, total
        self._steps: list[tuple[str, deque[str]]] = []
        self._display: Any = None

    def __enter__(self) -> Steps:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._display:
            self._draw("failed" if failure else "done")

    def begin(self, number: int, title: str) -> None:
        self._steps.append((f"[{number}/{self.total}] " + title, deque(maxlen=_LOG_LINES)))
        self._tell(self._steps[-1][0])

    def log(self, line: str, is_news: bool = False) -> None:
        """A cell keeps every line. A terminal gets only the news, and a cell redraws for it."""
        if self._steps and line.strip():
            self._steps[-1][1].append(LOG_PREFIX + line.strip())
            if is_news:
                self._tell(self._steps[-1][1][-1])

    def fail(self) -> None:
        """Give the present step a cross, though later ones may succeed."""
        if self._steps and LOG_PREFIX + _FAILURE not in self._steps[-1][1]:
            self.log(_FAILURE, is_news=True)

    def _tell(self, line: str) -> None:
        if self.console.is_a_cell:
            self._draw("running")
        else:
            self.console.say(line)

    def _draw(self, state: State) -> None:
        from IPython.display import display

        whole = markup.for_a_page(
            joined("\n", (line for title, log in self._steps for line in (title, *log)))
        )
        titles = joined("\n", (title for title, _ in self._steps))
        forms = {"text/plain": markup.localized(titles), "text/html": steps_html(whole, state)}
        if self._display is None:
            self._display = display(forms, raw=True, display_id=True)
        else:
            self._display.update(forms, raw=True)


def steps_html(text: str, state: State = "done") -> str:
    """`state` is the last step's: running, it has a bar and its latest line; failed, its log is
    open. Any other lines, such as a warning, are paragraphs."""
    steps, parts, done = list(_STEP.finditer(text)), [], 0
    for step in steps:
        now = (
            "failed" if LOG_PREFIX + _FAILURE in step[4] else state if step is steps[-1] else "done"
        )
        title, log = f"{step[1]} {_MARKS[now]}", step[4].replace(f"\n{LOG_PREFIX}", "\n").strip()
        parts.append(markup.prose_html(text[done : step.start()].strip()))
        if log:
            parts.append(markup.folded_html(title, markup.log_html(log), is_open=now == "failed"))
        else:
            parts.append(f'<div style="padding-left:1.06em">{markup.inline_html(title)}</div>')
        if now == "running":
            bar = f'<progress value="{int(step[2]) - 1}" max="{step[3]}"></progress>'
            latest = escape(log.rpartition("\n")[2])
            parts.append(f'<div style="padding-left:1.06em">{bar} <small>{latest}</small></div>')
        done = step.end()
    return markup.without_math("".join([*parts, markup.prose_html(text[done:].strip())]))


class Conclusion(Report):
    """A report whose last block is the result: under a rule, or in a notebook in a colored box."""

    def __init__(self, *blocks: Block | str, result: str, needs_action: bool) -> None:
        super().__init__(*blocks, result)
        self.needs_action = needs_action

    def __str__(self) -> str:
        *details, result = self.blocks
        return str(Report(*details, message("{}\n{}", "=" * 60, result)))

    def _repr_html_(self) -> str:
        *details, result = self.blocks
        bold = f'<div style="font-weight:bold;font-size:1.1em">{Report(result)._repr_html_()}</div>'
        box = markup.callout_html(bold, "warning" if self.needs_action else "success")
        return Report(*details)._repr_html_() + box
