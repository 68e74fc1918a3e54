"""Messages are written once, for a terminal, with commands in backticks. Here they get their form
in a notebook: `nbkit install` reads `%accel install`, and is set as code.

Text in quotes is the user's own, and an indented line is evidence. Both stay as they are.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from html import escape
from typing import Any, Literal

Tone = Literal["notice", "success", "warning", "failure"]

# Tints of these, under the page's own text colour, suit a light theme and a dark one.
_COLORS = {"notice": "#2f86d6", "success": "#30a46c", "warning": "#d9910a", "failure": "#e5484d"}
_TINT = "background-color:rgba(128,128,128,0.14);color:inherit;border-radius:3px"

_SPAN = re.compile(r"""(?m)^  .*|(?<!\w)(?:'[^'\n]*'|"[^"\n]*")|`(?P<code>[^`\n]+)`""")
# Indented lines, or the shell commands that follow a colon at the end of a line.
_BLOCK = re.compile(r"((?:^  .*\n?)+|(?<=:\n)(?s:.+))", re.MULTILINE)
_MAGICS = {
    r"nbkit (?!.*[>|])": "%accel ",  # a magic cannot be redirected
    r"pip uninstall (?!-y)": "%pip uninstall -y ",  # nor answer a question
    r"(pip|conda) (?=\w+ |check)": r"%\1 ",
}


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
    if in_kernel() and (magical := with_magics(text)) != text:
        return magical.replace("`%accel ", "`%load_ext nbkit` and then `%accel ", 1)
    return text


def with_magics(text: str) -> str:
    def magic(command: str) -> str:
        for shell_form, notebook_form in _MAGICS.items():
            command = re.sub(f"^{shell_form}", notebook_form, command)
        return f"`{command}`"

    return _with_code(text, magic)


def ansi(text: str) -> str:
    """For a traceback, which a notebook shows as a terminal would."""
    return _with_code(text, "\x1b[1m{}\x1b[0m".format)


def inline_html(text: str) -> str:
    text, parts, done = with_magics(localized(text)), [], 0
    for span in _SPAN.finditer(text):
        if span["code"]:
            parts += [escape(text[done : span.start()]), code_html(span["code"])]
            done = span.end()
    return "".join([*parts, escape(text[done:])])


def prose_html(text: str) -> str:
    paragraph = '<p style="white-space:pre-wrap;margin:0.4em 0">{}</p>'.format
    return "".join(
        pre_html(re.sub(r"(?m)^  ", "", part)) if n % 2 else paragraph(inline_html(part.rstrip()))
        for n, part in enumerate(_BLOCK.split(text))
        if part.strip()
    )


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


def _with_code(text: str, form: Callable[[str], str]) -> str:
    return _SPAN.sub(lambda span: form(span["code"]) if span["code"] else span[0], text)
