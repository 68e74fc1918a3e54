"""Widgets for the pages that can show them, and their plain form for the rest."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from html import escape
from importlib import metadata
from typing import Any

from nbkit.display.console import is_watched
from nbkit.display.report import Report

_VIEW = "application/vnd.jupyter.widget-view+json"

# Colours are inherited or translucent grey, so that any theme suits, in Colab as in JupyterLab.
_STYLE = """<style>
.nbkit .widget-html-content { line-height: 1.4; min-width: 0 }
.nbkit p { margin: 0.5em 0 }
.nbkit table { border-collapse: collapse }
.nbkit td, .nbkit th { vertical-align: top; border-bottom: 1px solid #8883 }
</style>"""


def show(plain: Report, controls: Callable[[], list[Any]]) -> None:
    """Display the widgets that `controls` makes, or `plain` where they would be of no use.

    One output holds both, so a page that has no widget support shows `plain` by itself.
    """
    from IPython.display import display

    if not is_watched():
        display(plain)
    elif package := lacking():
        advice = f'For the buttons, run `%pip install "{package}"` and reload this page.'
        display(Report(*plain.blocks, advice))
    else:
        import ipywidgets

        style = ipywidgets.HTML(_STYLE, layout={"display": "none"})
        box = ipywidgets.VBox([style, *controls()])
        box.add_class("nbkit")
        view = {"version_major": 2, "version_minor": 0, "model_id": box.model_id}
        display({"text/plain": str(plain), "text/html": html_of(plain), _VIEW: view}, raw=True)


def lacking() -> str | None:
    """What must be installed before this page can draw a widget."""
    widgets = _major("ipywidgets")
    if widgets is None:
        return "ipywidgets"
    # pip pairs ipywidgets 7.7.1 with the JupyterLab extension for 8, which draws only an error.
    # Jupyter Server sets the variable; Colab has that pair too, but draws widgets by itself.
    in_lab = "JPY_SESSION_NAME" in os.environ and "google.colab" not in sys.modules
    if in_lab and widgets < 8 and (_major("jupyterlab_widgets") or 0) >= 3:
        return "jupyterlab_widgets<2"
    return None


def _major(package: str) -> int | None:
    try:
        return int(metadata.version(package).split(".")[0])
    except metadata.PackageNotFoundError:
        return None


def html_of(report: Report) -> str:
    return report._repr_html_()


def log_html(text: str) -> str:
    """A box that scrolls. Laid out from the bottom, it keeps the latest line in view."""
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="max-height:16em;overflow:auto;'
        'display:flex;flex-direction:column-reverse;background:#8881;border:1px solid #8884">'
        '<pre style="margin:0;padding:0.5em 0.8em;white-space:pre-wrap;line-height:1.4;flex:none;'
        f'background:none;color:inherit">{escape(text.rstrip())}</pre></div>'
    )
