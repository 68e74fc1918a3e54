"""Messages as text, ANSI and HTML. Their commands are spelt for where this process runs.

Fields are set as code, and so is other text in backticks, unless it stands in quotes, which mark
the user's own text, or on an indented line, which is evidence.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from html import escape
from typing import Any, Literal

from nbkit.display.message import Command, Option, excerpt, parts_of, with_magics

Tone = Literal["notice", "success", "warning", "failure"]

# Tints of these, under the page's own text colour, suit a light theme and a dark one.
_COLORS = {"notice": "#2f86d6", "success": "#30a46c", "warning": "#d9910a", "failure": "#e5484d"}
_TINT = "background-color:rgba(128,128,128,0.14);color:inherit;border-radius:3px"

_SPAN = re.compile(r"""(?m)^  .*|(?<!\w)(?:'[^'\n]*'|"[^"\n]*")|`(?P<code>[^`\n]+)`""")
# Indented lines, or the shell commands that follow a colon at the end of a line.
_BLOCK = re.compile(r"((?:^  .*\n?)+|(?<=:\n)(?s:.+))", re.MULTILINE)


def ipython() -> Any:
    """The running IPython shell, or None."""
    module = sys.modules.get("IPython")
    return module.get_ipython() if hasattr(module, "get_ipython") and module else None


def in_kernel() -> bool:
    return hasattr(ipython(), "kernel")


def localized(text: str) -> str:
    """`text` with its commands as they are typed where this process runs."""
    shell = ipython()
    if shell and shell.find_line_magic("accel"):
        return with_magics(text)
    return with_magics(text, is_loaded=False) if in_kernel() else text


def for_a_page(text: str) -> str:
    """HTML is only ever read in a notebook, whichever process wrote it."""
    return with_magics(localized(text))


def ansi(text: str) -> str:
    """For a traceback, which a notebook shows as a terminal would."""
    return "".join(f"\x1b[1m{run}\x1b[0m" if is_code else run for run, is_code in _runs(text))


def inline_html(text: str) -> str:
    runs = _runs(for_a_page(text))
    return "".join(code_html(run) if is_code else escape(run) for run, is_code in runs)


def prose_html(text: str) -> str:
    def paragraph(start: int, stop: int) -> str:
        inner = inline_html(excerpt(text, start, start + len(text[start:stop].rstrip())))
        return f'<p style="white-space:pre-wrap;margin:0.4em 0">{inner}</p>' if inner else ""

    text, parts, done = for_a_page(text), [], 0
    for block in _BLOCK.finditer(text):
        parts.append(paragraph(done, block.start()))
        if block[0].strip():
            parts.append(pre_html(re.sub(r"(?m)^  ", "", block[0])))
        done = block.end()
    return "".join([*parts, paragraph(done, len(text))])


def code_html(code: str) -> str:
    """As an inline block it moves to the next line whole, and does not break after a --."""
    style = f"{_TINT};display:inline-block;padding:0 0.3em;white-space:pre-wrap"
    return f'<code style="{style}">{escape(code)}</code>'


def pre_html(text: str, wraps: bool = False) -> str:
    style = f"{_TINT};margin:0.4em 0;padding:0.5em 0.8em;line-height:1.4;overflow-x:auto"
    style += ";white-space:pre-wrap;word-break:normal" if wraps else ";white-space:pre"
    return f'<pre style="{style}">{escape(text.rstrip())}</pre>'


def log_html(text: str) -> str:
    """A box that scrolls. Laid out from the bottom, it keeps the latest line in view."""
    style = "max-height:16em;overflow:auto;display:flex;flex-direction:column-reverse"
    return f'<div style="{style}"><div>{pre_html(text)}</div></div>'


def folded_html(summary: str, inner: str, is_open: bool = False) -> str:
    title = f'<summary style="cursor:pointer;display:list-item">{inline_html(summary)}</summary>'
    return f"<details{' open' if is_open else ''}>{title}{inner}</details>"


def callout_html(inner: str, tone: Tone) -> str:
    red, green, blue = bytes.fromhex(_COLORS[tone][1:])  # JupyterLab's sanitizer drops #rrggbbaa
    colors = (
        f"border-left:4px solid {_COLORS[tone]};background-color:rgba({red},{green},{blue},0.1)"
    )
    role = "alert" if tone == "failure" else "status"
    return f'<div role="{role}" style="{colors};margin:0.5em 0;padding:0.2em 0.9em">{inner}</div>'


def without_math(inner: str) -> str:
    """Keeps MathJax from reading the text between two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{inner}</div>'


def _runs(text: str) -> Iterator[tuple[str, bool]]:
    """Each stretch of `text`, and whether it is code."""
    for part in parts_of(text):
        if isinstance(part, (Command, Option)):
            yield part.line if isinstance(part, Command) else str(part), True
            continue
        done = 0
        for span in _SPAN.finditer(part):
            if span["code"]:
                yield from [(part[done : span.start()], False), (span["code"], True)]
                done = span.end()
        yield part[done:], False
