"""Data sets in GraphBolt's layout: a folder of arrays, described by its metadata.yaml."""

from __future__ import annotations

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dgl
import torch
from torch import Tensor

from nbkit.dgl_bridge.graphbolt.arrays import read_array, read_edges
from nbkit.dgl_bridge.graphbolt.features import OnDiskFeatureData, TorchBasedFeatureStore
from nbkit.dgl_bridge.graphbolt.fusing import fuse
from nbkit.dgl_bridge.graphbolt.graph import FusedCSCSamplingGraph
from nbkit.dgl_bridge.graphbolt.ids import EDGE, NODE, by_type, like
from nbkit.dgl_bridge.graphbolt.items import HeteroItemSet, ItemSet
from nbkit.errors import bad_argument

_SPLITS = ("train_set", "validation_set", "test_set")
_LOADED = ("dataset_name", "graph", "feature", "tasks", "all_nodes_set")
_DOWNLOADS = "https://data.dgl.ai/dataset/graphbolt/"


class Task:
    """A subclass has `metadata`, `train_set`, `validation_set` and `test_set`."""


class Dataset:
    """A subclass has `dataset_name`, `graph`, `feature`, `tasks` and `all_nodes_set`."""


@dataclass
class OnDiskTask(Task):
    metadata: dict[str, Any]
    train_set: Any
    validation_set: Any
    test_set: Any


class OnDiskDataset(Dataset):
    """`load` builds the graph in memory and writes nothing, so `force_preprocess` has no effect."""

    def __init__(
        self,
        path: str | Path,
        include_original_edge_id: bool = False,
        force_preprocess: bool | None = None,
        auto_cast_to_optimal_dtype: bool = True,
    ) -> None:
        self._folder = Path(path)
        self._keeps_edge_ids, self._may_cast = include_original_edge_id, auto_cast_to_optimal_dtype
        self.yaml_data = _description(self._folder)  # a program may edit it before `load`

    def __getattr__(self, name: str) -> Any:
        hint = " Call load() first." if name in _LOADED else ""
        raise AttributeError(f"The data set has no attribute {name!r}.{hint}")

    def load(self, tasks: str | list[str] | None = None) -> OnDiskDataset:
        try:
            self._load([tasks] if isinstance(tasks, str) else tasks)
        except (KeyError, TypeError, AttributeError) as failure:
            cause = f"an entry lacks {failure}" if isinstance(failure, KeyError) else failure
            raise bad_argument(
                f"{self._folder / 'metadata.yaml'} does not describe a data set: {cause}.",
                "docs/graphbolt.md has an example.",
            ) from failure
        return self

    def _load(self, wanted: list[str] | None) -> None:
        features, tasks = (self.yaml_data.get(key) or [] for key in ("feature_data", "tasks"))
        if unknown := {*(wanted or ())} - {task.get("name") for task in tasks}:
            names = [task.get("name") for task in tasks]
            raise bad_argument(f"There is no task {unknown.pop()!r}.", f"Choose among {names}.")
        self.dataset_name = self.yaml_data.get("dataset_name")
        # Without its original IDs, a sampled edge would be given another edge's features.
        has_edge_features = any(entry["domain"] == "edge" for entry in features)
        self.graph = self._graph(self.yaml_data["graph"], self._keeps_edge_ids or has_edge_features)
        self.feature = TorchBasedFeatureStore(
            OnDiskFeatureData(**{**entry, "path": self._folder / entry["path"]})
            for entry in features
        )
        self.tasks = [
            OnDiskTask(
                {key: value for key, value in task.items() if key not in _SPLITS},
                *(self._items(task.get(split)) for split in _SPLITS),
            )
            for task in tasks
            if wanted is None or task.get("name") in wanted
        ]
        counts = self.graph.num_nodes
        nodes = like(
            counts,
            {
                ntype: ItemSet(self.graph.indices.new_tensor(count), names="seeds")
                for ntype, count in by_type(counts).items()
            },
        )
        self.all_nodes_set = HeteroItemSet(nodes) if isinstance(nodes, dict) else nodes

    def _array(self, entry: dict[str, Any]) -> Tensor:
        path = self._folder / entry["path"]
        return read_array(path, entry["format"], entry.get("in_memory", True))

    def _graph(self, described: dict[str, Any], keeps_edge_ids: bool) -> FusedCSCSamplingGraph:
        sizes = {ntype: entry["num"] for ntype, entry in _typed(described["nodes"], NODE).items()}
        edges = {
            etype: read_edges(self._folder / entry["path"], entry["format"]).unbind()
            for etype, entry in _typed(described["edges"], EDGE).items()
        }
        largest = max(sum(sizes.values()), sum(len(src) for src, _ in edges.values()))
        graph, order = fuse(
            sizes,
            edges,
            has_types=[*sizes] != [NODE],
            keeps_edge_ids=keeps_edge_ids,
            dtype=torch.int32 if self._may_cast and largest < 2**31 - 1 else torch.int64,
        )
        attributes = described.get("feature_data") or []
        for domain, name in {(entry["domain"], entry["name"]) for entry in attributes}:
            own = [each for each in attributes if (each["domain"], each["name"]) == (domain, name)]
            values = torch.cat([self._array(entry) for entry in _typed(own, NODE).values()])
            if domain == "node":
                graph.add_node_attribute(name, values)
            else:  # a wrong length is refused there
                graph.add_edge_attribute(
                    name, values[order] if len(values) == len(order) else values
                )
        return graph

    def _items(self, described: list[dict[str, Any]] | None) -> Any:
        itemsets: dict[Any, ItemSet] = {}
        for part in described or ():
            names = tuple(entry.get("name") for entry in part["data"])
            columns = [self._array(entry) for entry in part["data"]]
            if "seeds" in names:
                place = names.index("seeds")
                columns[place] = columns[place].to(self.graph.indices.dtype)
            itemsets[part.get("type")] = ItemSet(tuple(columns), names if any(names) else None)
        return itemsets.get(None) if None in itemsets or not itemsets else HeteroItemSet(itemsets)


def _typed(entries: list[dict[str, Any]], default: str) -> dict[str, dict[str, Any]]:
    """By type, in the sorted order in which GraphBolt numbers types."""
    found = {entry.get("type") or default: entry for entry in entries}
    if len(found) < len(entries):
        raise bad_argument(
            "A list in metadata.yaml has two entries of one type.", "Give each its own `type`."
        )
    return {name: found[name] for name in sorted(found)}


def _description(folder: Path) -> Any:
    import yaml

    path = folder / "metadata.yaml"
    if not path.exists() and (folder / "preprocessed").exists():
        raise bad_argument(
            f"{folder} has only DGL's preprocessed graph, which is a pickle.",
            "Give the folder that it was made from, which has metadata.yaml and the edges.",
        )
    try:
        return yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as failure:
        raise bad_argument(
            f"{path} cannot be read: {failure}", "Give a data set's folder, with its metadata.yaml."
        ) from None


class BuiltinDataset(OnDiskDataset):
    """One of DGL's, which is downloaded to `root` unless it is there."""

    def __init__(self, name: str, root: str | Path = "datasets") -> None:
        folder = Path(root, name if "seeds" in name else f"{name}-seeds")
        if not folder.exists():
            Path(root).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=root) as partial:  # no half of a data set stays
                archive = dgl.data.utils.download(f"{_DOWNLOADS}{folder.name}.zip", path=partial)
                shutil.unpack_archive(archive, partial)
                Path(partial, folder.name).rename(folder)
        super().__init__(folder)
