"""What --resume accepts: the same settings and the same data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from scipy.sparse import csr_matrix

from nbkit.display.message import message, option
from nbkit.errors import NbkitError, error
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.train.config import OUT, RESUME, Settings, settings_for

MAY_CHANGE = ("epochs", "topks", "refit")
START_AGAIN = message("To start again, leave out {}, or give another {}.", RESUME, OUT)


def settings_of(earlier: Recommender, preset: str | None, given: Mapping[str, Any]) -> Settings:
    """The earlier run's settings. What is given again must agree with them."""
    if unknown := sorted(earlier.settings.keys() - {field.name for field in fields(Settings)}):
        raise _from_a_newer_release(f"It has the setting {unknown[0]!r}.")
    try:
        stored = Settings(**earlier.settings)
    except NbkitError as failure:
        raise _from_a_newer_release(failure.finding.summary) from None
    if not (earlier.state or earlier.first_stage or is_final(earlier)):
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
                "To continue it, leave that option out. " + START_AGAIN,
            )
    return replace(stored, **{name: getattr(asked, name) for name in MAY_CHANGE if name in names})


def patience_of(earlier: Recommender, given: int | None) -> int | None:
    if given and _first_data(earlier).validation is None and not _lacks_first_stage(earlier):
        raise error(
            "other-settings",
            "The saved run trains on all of train, so it has no validation set to stop early by.",
            message("To continue it, leave out {}. {}", option("patience"), START_AGAIN),
        )
    return earlier.patience if given is None else given


def is_final(earlier: Recommender) -> bool:
    """Whether it is the finished model of a run that trained again after its first stage."""
    refits = earlier.settings.get("refit") or earlier.settings.get("blend")
    return bool(refits) and not earlier.state and not earlier.interrupted


def has_nothing_left(earlier: Recommender, settings: Settings, patience: int | None) -> bool:
    """Whether resuming would only make `earlier` again."""
    if not is_final(earlier):
        return False
    stored = Settings(**earlier.settings)
    if _lacks_first_stage(earlier):
        if settings.epochs > stored.epochs:
            raise cannot_resume("it was refitted by nbkit 0.1.0, which kept no checkpoint")
        return True
    same_epochs = replace(settings, epochs=max(settings.epochs, stored.epochs))
    return same_epochs == stored and patience == earlier.patience


def at_first_stage(earlier: Recommender) -> Recommender:
    """The model that training continues from."""
    first = earlier.first_stage
    return replace(earlier, **first._asdict(), first_stage=None) if first else earlier


def as_it_was_split(data: Dataset, earlier: Recommender) -> Dataset:
    """`data` under the earlier run's random split, if nbkit has now chosen another by itself."""
    old = _first_data(earlier)
    if not (data.auto_split and data.split == "time" and old.split in ("random", "none")):
        return data
    new = data.for_refit()
    if set(new.users) != set(old.users) or set(new.items) != set(old.items):
        return data
    users, items = _places(old.users, new.users), _places(old.items, new.items)

    def reordered(matrix: csr_matrix | None) -> csr_matrix | None:
        return None if matrix is None else matrix[users][:, items]

    if not _same_pairs(reordered(new.train), replace(old, benchmark=False).for_refit().train):
        return data
    return replace(
        old,
        name=data.name,
        item_names=[new.item_names[item] for item in items],
        reading=data.reading,
        times=reordered(new.times),
        files=data.files,
        dropped=reordered(new.dropped),
    )


def held_validation_out(earlier: Recommender, data: Dataset) -> bool:
    """Whether the earlier run took its validation set out of `data.train`."""
    return bool(_first_data(earlier).train.nnz < data.train.nnz)


def check_same_data(earlier: Recommender, data: Dataset) -> None:
    """The same IDs and interactions. The path and the items' names may have changed."""
    old = _first_data(earlier)
    if _lacks_first_stage(earlier) and earlier.refit:
        data = replace(data, benchmark=old.benchmark).for_refit()
    differences = [n for n in ("users", "items") if list(getattr(old, n)) != list(getattr(data, n))]
    differences = differences or [
        f"{part} interactions"
        for part in ("train", "validation", "test")
        if not _same_pairs(getattr(old, part), getattr(data, part))
    ]
    if differences:
        raise error(
            "other-data",
            f"The saved run was trained on other data: its {' and '.join(differences)} differ.",
            message("Give the same {}, read and split with the same options. ", option("dataset"))
            + START_AGAIN,
            saved=repr(old).split("\n")[0],
            given=repr(data).split("\n")[0],
        )


def cannot_resume(why: object) -> NbkitError:
    return error(
        "cannot-resume", "The saved model holds no run to continue.", START_AGAIN, cause=why
    )


def _first_data(earlier: Recommender) -> Dataset:
    return earlier.first_stage.data if earlier.first_stage else earlier.data


def _lacks_first_stage(earlier: Recommender) -> bool:
    """Formats 1 and 2 kept none."""
    return is_final(earlier) and earlier.first_stage is None


def _places(wanted: Sequence[str], ids: Sequence[str]) -> list[int]:
    place = {each: number for number, each in enumerate(ids)}
    return [place[each] for each in wanted]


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
