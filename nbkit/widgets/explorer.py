"""Pick a user, and see what they have, their top 10, and why."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nbkit.display.report import Report, Shown, Table, plural
from nbkit.errors import NbkitError
from nbkit.widgets.frontend import html_of, show

HISTORY_SHOWN = 10
LONGEST_NAME = 48  # characters
USERS_OFFERED = 1000  # a longer list makes the page slow; any other id can be typed


class Item(NamedTuple):
    id: str
    name: str


class Profile(NamedTuple):
    history: Sequence[Item]
    title: str  # of the recommendations
    recommended: Sequence[Item]
    reasons: Sequence[Item | str]  # for each of those, an item of the history or some words


class Explorer(Shown):
    """`profile_of` raises `NbkitError` if there is no such user."""

    def __init__(
        self, users: Sequence[str], user: str, profile_of: Callable[[str], Profile]
    ) -> None:
        self._users, self._user, self._profile_of = users, user, profile_of
        self._first = _tables(user, profile_of(user))

    def report(self) -> Report:
        return Report(*self._first)

    def __repr__(self) -> str:
        return str(self.report())

    def _ipython_display_(self) -> None:
        show(self.report(), self.controls)

    def controls(self) -> list[Any]:
        import ipywidgets as ui

        users = self._users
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
            tables = _tables(user, self._profile_of(user))
        except NbkitError as unknown:
            return html_of(Report(str(unknown)))
        column = '<div style="max-width:100%;overflow-x:auto">{}</div>'
        columns = "".join(column.format(html_of(Report(table))) for table in tables)
        return f'<div style="display:flex;flex-wrap:wrap;gap:0 2.5em">{columns}</div>'


def _tables(user: str, profile: Profile) -> tuple[Table, Table]:
    has = list(profile.history)
    # The items that are given as reasons; then some from all over, as catalogues are in order.
    cited = [reason for reason in profile.reasons if isinstance(reason, Item)]
    shown = list(dict.fromkeys(cited + has[:: len(has) // HISTORY_SHOWN + 1] + has))[:HISTORY_SHOWN]
    part = f"{len(shown)} of " if len(shown) < len(has) else ""
    title = f"History of user {user}: {part}{plural(len(has), 'item')}"
    named = any(item.name != item.id for item in (*has, *profile.recommended))

    def cells(item: Item) -> tuple[str, ...]:
        return (item.id, _short(item.name)) if named else (item.id,)

    header = ("item", "name") if named else ("item",)
    best = [
        (rank, *cells(item), ": ".join(cells(why)) if isinstance(why, Item) else why)
        for rank, (item, why) in enumerate(zip(profile.recommended, profile.reasons), 1)
    ]
    return (
        Table(title, [cells(item) for item in shown], header if shown else ()),
        Table(profile.title, best, ("rank", *header, "main reason")),
    )


def _short(name: str) -> str:
    """The middle goes, because a product's variants differ at the end of their names."""
    if len(name) <= LONGEST_NAME:
        return name
    end = LONGEST_NAME // 3
    return f"{name[: LONGEST_NAME - end - 1]}…{name[-end:]}"
