"""Format 1 of the model file, which docs/models.md describes. Every later release must read it.

Using a model reads its data and its three tables, and never its settings or the trainer's state.
Those two are carried as they are, so a new setting or loss needs no new format.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.scorers import Embeddings
from nbkit.recsys.evaluate.scores import Floats
from nbkit.recsys.serve import array_file
from nbkit.recsys.serve.array_file import Arrays
from nbkit.recsys.serve.trained_model import TrainedModel

PARTS = ("train", "validation", "test")
_NOTHING = type(None)
_RUN: dict[str, tuple[type, ...]] = {
    "device": (str,),
    "backend": (str,),
    "settings": (dict,),
    "patience": (int, _NOTHING),
    "epochs": (list,),
    "best_epoch": (int, _NOTHING),
    "interrupted": (bool,),
    "metrics": (dict,),
    "baseline": (dict,),
    "knn": (dict, _NOTHING),
}
_DATA = {"name": str, "split": str, "benchmark": bool}
_TEXTS = ("users", "items", "item_names", "notes")

Model = TypeVar("Model", bound=TrainedModel)


def save(model: TrainedModel, path: Path) -> None:
    data = model.data
    texts = {name: list(getattr(data, name)) for name in _TEXTS}
    document = {
        "data": {**{name: getattr(data, name) for name in _DATA}, **texts},
        "run": {name: getattr(model, name) for name in _RUN},
    }
    arrays: dict[str, NDArray[Any]] = {
        "vectors/users": model.embeddings.users,
        "vectors/items": model.embeddings.items,
        "vectors/pulls": model.embeddings.contributions,
    }
    for part in PARTS:
        if (matrix := getattr(data, part)) is not None:
            matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
            arrays[f"{part}/offsets"] = matrix.indptr.astype(np.int64, copy=False)
            arrays[f"{part}/items"] = matrix.indices.astype(np.int32, copy=False)
    arrays.update({f"state/{name}": array for name, array in model.state.items()})
    array_file.write(path, document, arrays)


def load(path: Path, kind: type[Model]) -> Model:
    document, arrays = array_file.read(path)
    try:
        data = _dataset(document["data"], arrays)
        users = _table(arrays, "users", len(data.users))
        items, shares = (_table(arrays, name, len(data.items)) for name in ("items", "pulls"))
        _expect(users.shape[1] == items.shape[1] == shares.shape[1], "the embeddings' width")
        state = {n[len("state/") :]: a for n, a in arrays.items() if n.startswith("state/")}
        return kind(data, Embeddings(users, items, shares), state=state, **_run(document["run"]))
    except (KeyError, TypeError, ValueError) as failure:
        raise array_file.damaged(path, failure) from None


def run_of(path: Path) -> dict[str, Any]:
    """The record of the run that a file holds. No array is read."""
    document, _ = array_file.read(path, with_arrays=False)
    try:
        return _run(document["run"])
    except (KeyError, TypeError, ValueError) as failure:
        raise array_file.damaged(path, failure) from None


def _dataset(fields: Mapping[str, Any], arrays: Arrays) -> Dataset:
    texts = {name: fields[name] for name in _TEXTS}
    for name, values in texts.items():
        _expect(type(values) is list and all(type(value) is str for value in values), name)
    for name in ("users", "items"):
        _expect(0 < len(texts[name]) == len(set(texts[name])), name)
    _expect(len(texts["item_names"]) == len(texts["items"]), "item_names")
    for name, kind in _DATA.items():
        _expect(type(fields[name]) is kind, name)
    shape = len(texts["users"]), len(texts["items"])
    parts = {
        part: _matrix(arrays, part, shape)
        for part in PARTS
        if part != "validation" or "validation/items" in arrays
    }
    return Dataset(**{name: fields[name] for name in _DATA}, **parts, **texts)


def _matrix(arrays: Arrays, part: str, shape: tuple[int, int]) -> csr_matrix:
    """Checked here in full, because scipy's compiled code trusts what it is given."""
    offsets, items = arrays[f"{part}/offsets"], arrays[f"{part}/items"]
    _expect(offsets.dtype.kind == items.dtype.kind == "i", part)
    _expect(offsets.shape == (shape[0] + 1,) and items.shape == (offsets[-1],), part)
    _expect(offsets[0] == 0 and bool((offsets[1:] >= offsets[:-1]).all()), part)
    _expect(items.min(initial=0) >= 0 and items.max(initial=0) < shape[1], part)
    matrix = csr_matrix((np.ones(len(items), np.float32), items, offsets), shape)
    _expect(matrix.has_canonical_format, part)
    return matrix


def _table(arrays: Arrays, name: str, rows: int) -> Floats:
    array = arrays[f"vectors/{name}"]
    _expect(array.dtype.kind == "f" and array.ndim == 2 and len(array) == rows, f"vectors/{name}")
    return array.astype(np.float32, copy=False)


def _run(fields: Mapping[str, Any]) -> dict[str, Any]:
    run = {name: fields[name] for name in _RUN}
    for name, kinds in _RUN.items():
        _expect(type(run[name]) in kinds, name)
    for epoch in run["epochs"]:
        _expect_numbers(epoch, ["loss", "seconds"])
    if run["best_epoch"] is not None:
        _expect(0 < run["best_epoch"] <= len(run["epochs"]), "best_epoch")
        _expect_numbers(
            run["epochs"][run["best_epoch"] - 1]["validation"], ["recall@20", "ndcg@20"]
        )
    if run["knn"] is not None:
        _expect_numbers(run["knn"], ["neighbours"])
    if run["metrics"]:
        for scores in (
            run["metrics"],
            run["baseline"],
            *([run["knn"]["metrics"]] if run["knn"] else []),
        ):
            _expect_numbers(scores, ["recall@20", *run["metrics"]])
    return run


def _expect_numbers(fields: Any, names: list[str]) -> None:
    for name in names:
        _expect(type(fields[name]) in (int, float), name)


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is not as the format has it")
