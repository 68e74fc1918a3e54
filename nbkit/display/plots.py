"""Figures that a `Report` shows in a notebook. They are drawn only when it is shown there."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any


@dataclass(frozen=True)
class Plot:
    """`draw` is given an empty matplotlib Figure. `title` is what a screen reader says."""

    title: str
    draw: Callable[[Any], object]
    inches: tuple[float, float] = (7.0, 2.8)

    def text(self) -> str:
        return ""

    def html(self) -> str:
        try:  # not pyplot, whose back end and open figures are the user's
            from matplotlib.figure import Figure
        except ImportError:
            return f"<p>{escape(self.title)}: the plot needs matplotlib; run %accel install.</p>"
        figure, image = Figure(figsize=self.inches, constrained_layout=True), io.BytesIO()
        self.draw(figure)
        figure.savefig(image, format="png", dpi=150, facecolor="white")
        source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
        width = round(100 * self.inches[0])
        return f'<p><img src="{source}" alt="{escape(self.title)}" width="{width}"></p>'


def degree_plot(of_users: Any, of_items: Any) -> Plot:
    """How many users, and how many items, have at least so many pairs."""

    def draw(figure: Any) -> None:
        import numpy as np
        from matplotlib.ticker import NullFormatter, StrMethodFormatter

        sides = (("users", "items", of_users), ("items", "users", of_items))
        for n, (axes, (who, what, degrees)) in enumerate(zip(figure.subplots(1, 2), sides)):
            values, counts = np.unique(degrees[degrees > 0], return_counts=True)
            at_least = counts[::-1].cumsum()[::-1]
            axes.loglog(values, at_least, ".-", color=f"C{n}", markersize=3, linewidth=1)
            axes.set(xlabel=f"{what} each", ylabel=f"{who} with at least that many")
            axes.set(xlim=(0.8, max(12, 1.3 * values[-1])), ylim=(0.8, max(12, 1.5 * at_least[0])))
            axes.grid(alpha=0.3)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
                axis.set_minor_formatter(NullFormatter())

    return Plot("The degrees of the users and of the items", draw)
