"""Figures that a `Report` shows in a notebook. They are drawn only when it is shown there."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from nbkit.display.markup import prose_html
from nbkit.display.message import command, message

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure
    from numpy.typing import NDArray

# A kernel cannot know the page's theme, and a saved notebook meets both. So the background is
# transparent, and each color has a contrast of 3:1 or more on white and on black.
INK, BLUE, ORANGE = "#7b7b7b", "#2f86d6", "#d9730d"
_THEME: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.alpha": 0.25,
    "grid.color": INK,
    "lines.markersize": 3,
    "text.usetex": False,
}


@dataclass(frozen=True)
class Plot:
    """`draw` is given an empty matplotlib Figure. `title` is what a screen reader says."""

    title: str
    draw: Callable[[Figure], object]
    inches: tuple[float, float] = (7.0, 2.6)

    def text(self) -> str:
        return ""

    def html(self) -> str:
        try:  # not pyplot, whose back end and open figures are the user's
            from matplotlib import rc_context
            from matplotlib.figure import Figure
        except ImportError:
            return prose_html(
                message("{}: the plot needs matplotlib. Run {}.", self.title, command("install"))
            )
        with rc_context(_THEME):
            figure, image = Figure(figsize=self.inches, constrained_layout=True), io.BytesIO()
            self.draw(figure)
            figure.savefig(image, format="png", dpi=150, transparent=True)
        source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
        width = round(100 * self.inches[0])
        return f'<p><img src="{source}" alt="{escape(self.title)}" width="{width}"></p>'


def degree_plot(of_users: NDArray[np.intp], of_items: NDArray[np.intp]) -> Plot:
    """How many users, and how many items, have at least so many interactions."""

    def draw(figure: Figure) -> None:
        import numpy as np
        from matplotlib.ticker import NullFormatter, StrMethodFormatter

        sides = (("user", "item", of_users, BLUE), ("item", "user", of_items, ORANGE))
        for place, (who, what, degrees, color) in enumerate(sides, 1):
            values, counts = np.unique(degrees[degrees > 0], return_counts=True)
            at_least = counts[::-1].cumsum()[::-1]
            axes = figure.add_subplot(1, 2, place, title=f"{what.capitalize()}s per {who}")
            axes.loglog(values, at_least, ".-", color=color, linewidth=1)
            axes.set(xlabel=f"number of {what}s", ylabel=f"{who}s with at least that many")
            axes.set(xlim=(0.8, max(12, 1.3 * values[-1])), ylim=(0.8, max(12, 1.5 * at_least[0])))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
                axis.set_minor_formatter(NullFormatter())

    return Plot("The degrees of the users and of the items", draw)
