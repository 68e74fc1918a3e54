"""Numbered steps, each with a log that a notebook folds away, and the result that ends them.

As text, a step is "[2/4] Title" and each line of its log starts with LOG_PREFIX. `steps_html`
renders that text, so a widget that only has the stream can fold the logs as a cell does.
"""

from __future__ import annotations

import re
from collections import deque
from html import escape
from typing import Any

from nbkit.display.console import Console
from nbkit.display.report import Block, Report

LOG_PREFIX = "      | "
_LOG_LINES = 200  # of each step, in a notebook; a build prints many thousands
_STEP = re.compile(r"\[(\d+)/(\d+)\] ")
_PRE = "margin:0.3em 0;white-space:pre-wrap;background:none;color:inherit"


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
        self._steps.append((f"[{number}/{self.total}] {title}", deque(maxlen=_LOG_LINES)))
        self._tell(self._steps[-1][0])

    def log(self, line: str, is_news: bool = False) -> None:
        """A cell keeps every line. A terminal gets only the news, and a cell redraws for it."""
        if self._steps and line.strip():
            self._steps[-1][1].append(LOG_PREFIX + line.strip())
            if is_news:
                self._tell(self._steps[-1][1][-1])

    def _tell(self, line: str) -> None:
        if self.console.is_a_cell:
            self._draw("running")
        else:
            self.console.say(line)

    def _draw(self, state: str) -> None:
        from IPython.display import display

        whole = "\n".join(line for title, log in self._steps for line in (title, *log))
        titles = "\n".join(title for title, _ in self._steps)
        forms = {"text/plain": titles, "text/html": steps_html(whole, state)}
        if self._display is None:
            self._display = display(forms, raw=True, display_id=True)
        else:
            self._display.update(forms, raw=True)


def steps_html(text: str, state: str = "done") -> str:
    """`state` is "running", with a bar and the latest line; "failed", with the last log open; or
    "done". Lines that are neither steps nor logs, such as the plan, stay as they are."""
    blocks = list(re.finditer(rf"(?m)^(.+)((?:\n{re.escape(LOG_PREFIX)}.*)*)", text))
    steps = [block for block in blocks if _STEP.match(block[1])]
    parts = []
    for block in blocks:
        title, log = escape(block[1]), escape(block[2].replace(f"\n{LOG_PREFIX}", "\n").strip())
        if log:
            opened = " open" if state == "failed" and [block] == steps[-1:] else ""
            parts.append(
                f'<details{opened}><summary style="cursor:pointer;display:list-item">{title}'
                f'</summary><pre style="{_PRE};max-height:16em;overflow:auto;padding-left:1.5em">'
                f"{log}</pre></details>"
            )
        else:
            parts.append(f'<div style="white-space:pre-wrap;padding-left:1.06em">{title}</div>')
    if state == "running" and steps and (place := _STEP.match(steps[-1][1])):
        latest = escape(steps[-1][2].rpartition(LOG_PREFIX)[2])
        bar = f'<progress value="{int(place[1]) - 1}" max="{place[2]}"></progress>'
        parts.append(f'<div>{bar} <small style="opacity:0.7">{latest}</small></div>')
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Conclusion(Report):
    """A report whose last block is the result: under a rule, or in a notebook in a coloured box."""

    def __init__(self, *blocks: Block | str, result: str, needs_action: bool) -> None:
        super().__init__(*blocks, result)
        self.needs_action = needs_action

    def __str__(self) -> str:
        *details, result = self.blocks
        return str(Report(*details, f"{'=' * 60}\n{result}"))

    def _repr_html_(self) -> str:
        *details, result = self.blocks
        colour = "#d9910a" if self.needs_action else "#30a46c"  # legible in both themes
        box = f"border-left:4px solid {colour};background:{colour}22;padding:0.4em 0.8em"
        return (
            f'{Report(*details)._repr_html_()}<div role="status" style="{box};margin:0.6em 0;'
            f'font-weight:bold;font-size:1.1em">{Report(result)._repr_html_()}</div>'
        )
