"""The one notice for all of a program's old names."""

from __future__ import annotations

from nbkit.hooks.notices import notify


def deprecated(old: str, now: str) -> None:
    notify(
        "legacy",
        f"{old} is deprecated: DGL has replaced it by {now}. The bridge restores it, and the "
        "other names of DGL 0.5 to 0.9.",
    )
