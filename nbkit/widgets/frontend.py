"""Widgets for the pages that can show them, and their plain form for the rest."""

from __future__ import annotations

import os
import sys
import uuid
from collections.abc import Callable
from importlib import metadata
from typing import Any

from nbkit.display.console import is_watched
from nbkit.display.message import command, message
from nbkit.display.report import Report

_VIEW = "application/vnd.jupyter.widget-view+json"

# Colors are inherited or translucent grey, so that any theme suits, in Colab as in JupyterLab.
_LIVE_STYLE = """
.nbkit .widget-html-content { line-height: 1.4; min-width: 0 }
.nbkit table { border-collapse: collapse }
.nbkit td, .nbkit th { vertical-align: top; border-bottom: 1px solid #8883 }
"""
# Where a saved widget has outlived its kernel, JupyterLab writes "model not found" in its place.
_PLAIN_STYLE = """
.jp-OutputArea-child:has(.nbkit-plain) + .jp-OutputArea-child:not(:has(.nbkit)) { display: none }
"""


class SavedForm:
    """A notebook saves no widget, so this output stands in for one after a reload.

    The widgets hide it, by its `name`, for as long as they are drawn.
    """

    def __init__(self) -> None:
        self.name = f"nbkit-{uuid.uuid4().hex}"

    def forms(self, plain: Report) -> dict[str, str]:
        html = html_of(Report(*plain.blocks, "Run this cell again for the buttons."))
        html = f'<div class="nbkit-plain {self.name}"><style>{_PLAIN_STYLE}</style>{html}</div>'
        return {"text/plain": str(plain), "text/html": html}

    def update(self, plain: Report) -> None:
        from IPython.display import update_display

        update_display(self.forms(plain), raw=True, display_id=self.name)


def show(plain: Report, controls: Callable[[], list[Any]], saved: SavedForm | None = None) -> None:
    """Display the widgets that `controls` makes, or `plain` where they would be of no use.

    Widgets that change what `plain` describes keep `saved` up to date.
    """
    from IPython.display import display

    if not is_watched():
        display(plain)
    elif package := lacking():
        advice = message(
            "For the buttons, run {} and reload this page.", command(f'install "{package}"', "pip")
        )
        display(Report(*plain.blocks, advice))
    else:
        import ipywidgets

        saved = saved or SavedForm()
        css = f"<style>{_LIVE_STYLE} .{saved.name} {{ display: none }}</style>"
        box = ipywidgets.VBox([ipywidgets.HTML(css, layout={"display": "none"}), *controls()])
        box.add_class("nbkit")
        view = {"version_major": 2, "version_minor": 0, "model_id": box.model_id}
        display(saved.forms(plain), raw=True, display_id=saved.name)
        display({"text/plain": "", _VIEW: view}, raw=True)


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
