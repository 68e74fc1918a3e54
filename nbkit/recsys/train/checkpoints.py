"""What may be done with a file that is already at --out: replace it, or continue its run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from scipy.sparse import csr_matrix

from nbkit.display.console import Console
from nbkit.errors import NbkitError, error
from nbkit.files import check_writable
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.serve.array_file import is_model
from nbkit.recsys.serve.recommender import Recommender, load_model
from nbkit.recsys.train.config import Run, Settings, settings_for

MAY_CHANGE = ("epochs", "topks")
START_AGAIN = "To start again, leave out --resume, or give another --out."


def earlier_run(run: Run, console: Console) -> Recommender | None:
    """The run to continue, if there is one. Refuses an --out that cannot or must not be written."""
    if run.out is None:
        return None
    check_writable(run.out)
    if not run.out.exists() or run.out.stat().st_size == 0:
        if run.resume:  # so that one command serves a job's first start and its restarts
            console.say(f"There is no {run.out} to resume yet, so the run starts from nothing.")
        return None
    if run.resume:
        return load_model(run.out)
    if not is_model(run.out):
        raise error(
            "file-exists",
            f"{run.out} exists and is not an nbkit model.",
            "It was left as it is. Give another --out, or delete it.",
        )
    console.say(f"The model in {run.out} will be replaced; --resume would continue it.")
    return None


def settings_of(earlier: Recommender, preset: str | None, given: Mapping[str, Any]) -> Settings:
    """The earlier run's settings. What is given again must agree with them."""
    if unknown := sorted(earlier.settings.keys() - {field.name for field in fields(Settings)}):
        raise _from_a_newer_release(f"It has the setting {unknown[0]!r}.")
    try:
        stored = Settings(**earlier.settings)
    except NbkitError as failure:
        raise _from_a_newer_release(failure.finding.summary) from None
    asked = settings_for(preset, given)
    names = [name for name, value in given.items() if value is not None]
    if preset:
        names.append("loss")
    for name in names:
        if name not in MAY_CHANGE and getattr(asked, name) != getattr(stored, name):
            raise error(
                "other-settings",
                f"The saved run has {name} {getattr(stored, name)}, not {getattr(asked, name)}.",
                f"To continue it, leave that option out. {START_AGAIN}",
            )
    return replace(stored, **{name: getattr(asked, name) for name in MAY_CHANGE if name in names})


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
        "newer-model",
        f"The saved run was started by a newer nbkit. {sign}",
        "Upgrade nbkit to continue it. This one can still recommend from it.",
    )
