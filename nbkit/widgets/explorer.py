"""Pick a user, and see what they have, their top 10, and why."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from nbkit.display.report import Report, Shown, Table, plural
from nbkit.errors import NbkitError
from nbkit.widgets.frontend import html_of, show

if TYPE_CHECKING:
    from nbkit.recsys.serve.recommender import Recommender

HISTORY_SHOWN = 10
USERS_OFFERED = 1000  # a longer list makes the page slow; any other id can be typed


class Explorer(Shown):
    """`history` gives the numbers of a user's items, or raises if there is no such user."""

    def __init__(
        self, model: Recommender, user: str, history: Callable[[str], Sequence[int]]
    ) -> None:
        self._model, self._user, self._history = model, user, history
        history(user)

    def report(self) -> Report:
        return Report(*self._tables(self._user))

    def __repr__(self) -> str:
        return str(self.report())

    def _ipython_display_(self) -> None:
        show(self.report(), self.controls)

    def controls(self) -> list[Any]:
        import ipywidgets as ui

        users = self._model.data.users
        offered = list(users[:USERS_OFFERED])
        picker = ui.Combobox(self._user, options=offered, description="User")
        picker.continuous_update, picker.style.description_width = False, "initial"
        picker.placeholder = "type an id, then Enter"
        anyone, answer = ui.Button(description="Someone else"), ui.HTML(self._html(self._user))

        def choose_anyone(button: object) -> None:
            others = [u for u in random.sample(users, min(2, len(users))) if u != picker.value]
            picker.value = others[0] if others else picker.value

        picker.observe(lambda change: setattr(answer, "value", self._html(change["new"])), "value")
        anyone.on_click(choose_anyone)
        return [ui.HBox([picker, anyone]), answer]

    def _html(self, user: str) -> str:
        try:
            tables = self._tables(user)
        except NbkitError as unknown:
            return html_of(Report(str(unknown)))
        columns = "".join(html_of(Report(table)) for table in tables)
        return f'<div style="display:flex;flex-wrap:wrap;gap:0 2.5em">{columns}</div>'

    def _tables(self, user: str) -> tuple[Table, Table]:
        model, top = self._model, self._model.recommend(user)
        has = [model.data.item_names[item] for item in self._history(user)]
        reasons = [self._reason(user, entry.item) for entry in top]
        best = [(rank, e.name, why) for rank, (e, why) in enumerate(zip(top, reasons), 1)]
        # The items that are given as reasons; then some from all over, as catalogues are in order.
        shown = [name for name in reasons if name in has] + has[:: len(has) // HISTORY_SHOWN + 1]
        rows = [(name,) for name in dict.fromkeys(shown + has)][:HISTORY_SHOWN]
        heading = "history" if len(rows) == len(has) else f"{len(rows)} of them"
        return (
            Table(f"User {user} has {plural(len(has), 'item')}", rows, (heading,) * bool(rows)),
            Table(top.title, best, ("rank", "item", "most of all because of")),
        )

    def _reason(self, user: str, item: str) -> str:
        reasons = self._model.explain(user, item, k=1)
        if not reasons:
            return "its popularity"
        return reasons[0].name if reasons[0].score > 0 else "no one item"
