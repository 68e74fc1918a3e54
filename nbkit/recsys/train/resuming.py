"""What --resume accepts: the same settings and the same data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from scipy.sparse import csr_matrix

from nbkit.errors import NbkitError, error
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.train.config import Settings, settings_for

MAY_CHANGE = ("epochs", "topks", "refit")
START_AGAIN = "To start again, leave out --resume, or give another --out."


def settings_of(earlier: Recommender, preset: str | None, given: Mapping[str, Any]) -> Settings:
    """The earlier run's settings. What is given again must agree with them."""
    if unknown := sorted(earlier.settings.keys() - {field.name for field in fields(Settings)}):
        raise _from_a_newer_release(f"It has the setting {unknown[0]!r}.")
    try:
        stored = Settings(**earlier.settings)
    except NbkitError as failure:
        raise _from_a_newer_release(failure.finding.summary) from None
    if not earlier.state and not is_final(earlier):
        stopped = "it was stopped in the middle of a step"
        raise cannot_resume(stopped if earlier.interrupted else "it was not made by train")
    asked = settings_for(preset, given)
    names = [name for name, value in given.items() if value is not None]
    if preset:
        names += ["loss", "blend"]
    for name in names:
        if name not in MAY_CHANGE and getattr(asked, name) != getattr(stored, name):
            raise error(
                "other-settings",
                f"The saved run has {name} {getattr(stored, name)}, not {getattr(asked, name)}.",
                f"To continue it, leave that option out. {START_AGAIN}",
            )
    if is_final(earlier) and "epochs" in names and asked.epochs > stored.epochs:
        raise cannot_resume("it has been refitted, which ends a run")
    return replace(stored, **{name: getattr(asked, name) for name in MAY_CHANGE if name in names})


def patience_of(earlier: Recommender, given: int | None) -> int | None:
    if given and earlier.data.validation is None and not is_final(earlier):
        raise error(
            "other-settings",
            "The saved run trains on all of train, so it has no validation set to stop early by.",
            f"To continue it, leave out --patience. {START_AGAIN}",
        )
    return earlier.patience if given is None else given


def is_final(earlier: Recommender) -> bool:
    """Whether it is a refitted model, which holds no checkpoint."""
    refits = earlier.settings.get("refit") or earlier.settings.get("blend")
    return bool(refits) and not earlier.state and not earlier.interrupted


def check_same_data(earlier: Recommender, data: Dataset) -> None:
    """The same ids and pairs. The path and the items' names may have changed."""
    old = earlier.data
    differences = [n for n in ("users", "items") if list(getattr(old, n)) != list(getattr(data, n))]
    differences = differences or [
        f"{part} pairs"
        for part in ("train", "validation", "test")
        if not _same_pairs(getattr(old, part), getattr(data, part))
    ]
    if differences:
        raise error(
            "other-data",
            f"The saved run was trained on other data: its {' and '.join(differences)} differ.",
            f"Give the same --dataset, read and split with the same options. {START_AGAIN}",
            saved=repr(old).split("\n")[0],
            given=repr(data).split("\n")[0],
        )


def cannot_resume(why: object) -> NbkitError:
    return error(
        "cannot-resume", "The saved model holds no run to continue.", START_AGAIN, cause=why
    )


def _same_pairs(one: csr_matrix | None, other: csr_matrix | None) -> bool:
    if one is None or other is None:
        return one is other
    return bool((one != other).nnz == 0)


def _from_a_newer_release(sign: str) -> NbkitError:
    return error(
        "newer-format",
        f"The saved run was started by a newer nbkit. {sign}",
        "Upgrade nbkit to continue it. This one can still recommend from it.",
    )
