"""Formats 1 to 3 of the model file, which docs/models.md describes. Later releases must read all.

Using a model reads its data, its embeddings and its blend, and never its settings or checkpoint.
Those two are carried as they are, so a new setting or loss needs no new format.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.errors import is_out_of_memory
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.scorers import Embeddings, ItemKnn, Popularity
from nbkit.recsys.evaluate.scores import Floats
from nbkit.recsys.serve import array_file, origins
from nbkit.recsys.serve.array_file import Arrays
from nbkit.recsys.serve.blend import SIGNALS, Blend, BlendSettings, GraphFilter
from nbkit.recsys.serve.trained_model import FirstStage, TrainedModel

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
    "parts": (dict,),
    "margins": (dict,),
    "sampled_users": (int, _NOTHING),
    "refit": (dict, _NOTHING),
}
_OPTIONAL: dict[str, object] = {"parts": {}, "margins": {}, "sampled_users": None, "refit": None}
_DATA = {"name": str, "split": str, "benchmark": bool}
_TEXTS = ("users", "items", "item_names", "notes")
_CHOSEN_BY = ["recall@20", "ndcg@20"]

Model = TypeVar("Model", bound=TrainedModel)


class Header(NamedTuple):
    """What a file says of itself, short of its arrays."""

    run: dict[str, Any]
    digest: str  # tells this save from any other
    successor_of: str | None  # the digest of the model that this checkpoint's run will replace


def write(model: TrainedModel, path: Path, successor_of: str | None = None) -> None:
    """Replaces whatever is at `path`; `saving.Destination` decides whether that may be."""
    data, blend = model.data, model.blend
    record = {name: getattr(data, name) for name in _DATA}
    record.update({name: list(getattr(data, name)) for name in _TEXTS})
    run = {name: getattr(model, name) for name in _RUN}
    document = {
        "data": _without_folders(record, data),
        "fingerprints": sorted({*model.fingerprints, *origins.fingerprints(data)}),
        "run": {**run, "refit": model.refit and _without_folders(model.refit, data)},
        "blend": blend and asdict(blend.settings),
        "successor_of": successor_of,
    }
    arrays = _stage_members(data, model.embeddings, model.state)
    if data.dropped is not None:
        arrays.update(_members("dropped", data.dropped[: len(data.users), : len(data.items)]))
    if first := model.first_stage:
        notes = [origins.without_folders(note, data) for note in first.data.notes]
        document["first_stage"] = {"split": first.data.split, "notes": notes}
        arrays.update({f"first_stage/{n}": a for n, a in _stage_members(*first).items()})
    if blend:
        arrays["blend/basis"] = blend.graph_filter.basis
        votes = {"blend/two_hops": blend.graph_filter.two_hops, "blend/knn": blend.knn.neighbours}
        for name, matrix in votes.items():
            arrays.update({**_members(name, matrix), f"{name}/weights": matrix.data})
        if blend.recent:
            arrays["blend/recent"] = blend.recent.counts[:, None]
    array_file.write(path, document, arrays)


def load(path: Path, kind: type[Model]) -> Model:
    with _reading(path):
        document, arrays = array_file.read(path)
        data = _dataset(document["data"], arrays)
        embeddings, blend = _embeddings(arrays, data), None
        record = document.get("blend") if document["format"] == 1 else document["blend"]
        if record is not None:
            blend = _blend(record, arrays, data, embeddings)
        first_stage = None
        if "first_stage" in document:
            first_stage = _first_stage(document, _under("first_stage", arrays))
        return kind(
            data,
            embeddings,
            state=_under("state", arrays),
            blend=blend,
            first_stage=first_stage,
            fingerprints=_texts(document.get("fingerprints", []), "fingerprints"),
            **_run(document["run"]),
        )


def header_of(path: Path) -> Header:
    with _reading(path):
        document, _ = array_file.read(path, with_arrays=False)
        digest = hashlib.sha256(json.dumps(document).encode()).hexdigest()
        return Header(_run(document["run"]), digest, document.get("successor_of"))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError) as failure:
        raise array_file.damaged(path, failure) from None
    except Exception as failure:
        if is_out_of_memory(failure):
            raise array_file.too_large(f"Memory ran out while {path} was being loaded.") from None
        raise


def _without_folders(record: Mapping[str, Any], data: Dataset) -> dict[str, Any]:
    notes = [origins.without_folders(note, data) for note in record["notes"]]
    return {**record, "name": origins.without_folders(record["name"], data), "notes": notes}


def _stage_members(data: Dataset, embeddings: Embeddings, state: Arrays) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {
        "vectors/users": embeddings.users,
        "vectors/items": embeddings.items,
        "vectors/pulls": embeddings.contributions,
    }
    for part in PARTS:
        if (matrix := getattr(data, part)) is not None:
            ordered = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
            arrays.update(_members(part, ordered))
    return {**arrays, **{f"state/{name}": array for name, array in state.items()}}


def _members(name: str, matrix: csr_matrix) -> Arrays:
    return {
        f"{name}/offsets": matrix.indptr.astype(np.int64, copy=False),
        f"{name}/items": matrix.indices.astype(np.int32, copy=False),
    }


def _under(folder: str, arrays: Arrays) -> Arrays:
    prefix = f"{folder}/"
    return {n.removeprefix(prefix): array for n, array in arrays.items() if n.startswith(prefix)}


def _first_stage(document: Mapping[str, Any], arrays: Arrays) -> FirstStage:
    whole, own = document["data"], document["first_stage"]
    users, items = (arrays[f"vectors/{name}"].shape[:1] for name in ("users", "items"))
    ids = {name: whole[name][slice(*items)] for name in ("items", "item_names")}
    ids["users"] = whole["users"][slice(*users)]
    data = _dataset({**whole, **ids, "split": own["split"], "notes": own["notes"]}, arrays)
    return FirstStage(data, _embeddings(arrays, data), _under("state", arrays))


def _embeddings(arrays: Arrays, data: Dataset) -> Embeddings:
    users = _rows(arrays, "vectors/users", len(data.users))
    items, shares = (_rows(arrays, f"vectors/{n}", len(data.items)) for n in ("items", "pulls"))
    _expect(users.shape[1] == items.shape[1] == shares.shape[1], "the embeddings' width")
    return Embeddings(users, items, shares)


def _texts(values: Any, name: str) -> list[str]:
    _expect(type(values) is list and all(type(value) is str for value in values), name)
    return list(values)


def _dataset(record: Mapping[str, Any], arrays: Arrays) -> Dataset:
    texts: dict[str, Any] = {name: _texts(record[name], name) for name in _TEXTS}
    files = _texts(record.get("files", []), "files")  # formats 1 and 2
    for name in ("users", "items"):
        _expect(0 < len(texts[name]) == len(set(texts[name])), name)
    _expect(len(texts["item_names"]) == len(texts["items"]), "item_names")
    for name, kind in _DATA.items():
        _expect(type(record[name]) is kind, name)
    shape = len(texts["users"]), len(texts["items"])
    parts = {
        part: _matrix(arrays, part, shape)
        for part in PARTS
        if part != "validation" or "validation/items" in arrays
    }
    for part, matrix in parts.items():
        _expect(matrix.has_canonical_format, part)
    if "dropped/items" in arrays:
        parts["dropped"] = _matrix(arrays, "dropped", shape)
    plain = {name: record[name] for name in _DATA}
    return Dataset(**plain, **parts, **texts, files=tuple(map(Path, files)))


def _blend(
    record: Mapping[str, Any], arrays: Arrays, data: Dataset, embeddings: Embeddings
) -> Blend:
    settings = BlendSettings(**{field.name: record[field.name] for field in fields(BlendSettings)})
    _expect_numbers(record, ["rank", "degree_power", "neighbours", "popularity_power"])
    for weights in (settings.weights, settings.filter_weights):
        _expect(type(weights) is dict and weights.keys() <= set(SIGNALS), "a blend's weights")
        _expect_numbers(weights, list(weights))
    items, recent = len(data.items), None
    two_hops, votes = (
        _matrix(arrays, f"blend/{name}", (items, items), arrays[f"blend/{name}/weights"])
        for name in ("two_hops", "knn")
    )
    if "blend/recent" in arrays:
        recent = Popularity(_rows(arrays, "blend/recent", items).reshape(items))
    graph_filter = GraphFilter(_rows(arrays, "blend/basis", items), two_hops)
    blend = Blend(settings, embeddings, graph_filter, ItemKnn(data.train, votes), recent)
    _expect(settings.served in blend.names(), "served")
    _expect(type(settings.validation) is dict, "validation")
    for name in blend.names() if settings.validation else []:
        _expect_numbers(settings.validation[name], _CHOSEN_BY)
    return blend


def _matrix(
    arrays: Arrays, name: str, shape: tuple[int, int], weights: NDArray[Any] | None = None
) -> csr_matrix:
    """Checked here in full, because scipy's compiled code trusts what it is given."""
    offsets, items = arrays[f"{name}/offsets"], arrays[f"{name}/items"]
    _expect(offsets.dtype.kind == items.dtype.kind == "i", name)
    _expect(offsets.shape == (shape[0] + 1,) and items.shape == (offsets[-1],), name)
    _expect(offsets[0] == 0 and bool((offsets[1:] >= offsets[:-1]).all()), name)
    _expect(items.min(initial=0) >= 0 and items.max(initial=0) < shape[1], name)
    weights = np.ones(len(items), np.float32) if weights is None else weights
    _expect(weights.shape == items.shape and weights.dtype.kind == "f", name)
    return csr_matrix((weights.astype(np.float32, copy=False), items, offsets), shape)


def _rows(arrays: Arrays, name: str, rows: int) -> Floats:
    array = arrays[name]
    _expect(array.dtype.kind == "f" and array.ndim == 2 and len(array) == rows, name)
    return array.astype(np.float32, copy=False)


def _run(record: Mapping[str, Any]) -> dict[str, Any]:
    record = {**_OPTIONAL, **record}
    run = {name: record[name] for name in _RUN}
    for name, kinds in _RUN.items():
        _expect(type(run[name]) in kinds, name)
    for epoch in run["epochs"]:
        _expect_numbers(epoch, ["loss", "seconds"])
    if run["best_epoch"] is not None:
        _expect(0 < run["best_epoch"] <= len(run["epochs"]), "best_epoch")
        _expect_numbers(run["epochs"][run["best_epoch"] - 1]["validation"], _CHOSEN_BY)
    baselines = [run["baseline"], *run["parts"].values()]
    if run["knn"] is not None:
        _expect_numbers(run["knn"], ["neighbours"])
        baselines.append(run["knn"]["metrics"])
    for metrics in [run["metrics"], *baselines] if run["metrics"] else []:
        _expect_numbers(metrics, ["recall@20", *run["metrics"]])
    _expect_numbers(run["margins"], list(run["margins"]))
    return run


def _expect_numbers(record: Mapping[str, Any], names: list[str]) -> None:
    for name in names:
        _expect(type(record[name]) in (int, float), name)


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is not as the format has it")
