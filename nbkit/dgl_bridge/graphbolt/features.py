"""Features in memory or mapped from a file, and the stage that gathers a batch's rows."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nbkit.dgl_bridge.graphbolt.arrays import read_array
from nbkit.dgl_bridge.graphbolt.ids import index_select
from nbkit.dgl_bridge.graphbolt.left_out import refuse
from nbkit.dgl_bridge.graphbolt.placement import PINNED, announce, beside, is_pinning
from nbkit.dgl_bridge.graphbolt.stages import MiniBatchTransformer, chained_as
from nbkit.errors import bad_argument
from nbkit.hooks.cuda.mapping import mapped


class FeatureKey(NamedTuple):
    domain: str  # "node" or "edge"
    type: str | None
    name: str


class Feature:
    """A subclass defines `read(ids=None)`, and `size`, `count` and `update` if they are called."""

    def metadata(self) -> Any:
        return {}


class TorchBasedFeature(Feature):
    def __init__(self, torch_feature: Tensor, metadata: Any = None) -> None:
        if not isinstance(torch_feature, Tensor) or torch_feature.dim() < 2:
            raise bad_argument(
                "A feature must be a tensor of two dimensions or more.",
                "For one value a row, use torch.as_tensor(values).view(-1, 1).",
            )
        self._tensor, self._metadata, self._is_pinned = torch_feature, metadata or {}, False

    def read(self, ids: Tensor | None = None) -> Tensor:
        if ids is not None:
            return index_select(self._tensor, ids)
        return self._tensor.to(mapped("cuda")) if self._is_pinned else self._tensor

    def update(self, value: Tensor, ids: Tensor | None = None) -> None:
        if ids is None:
            self._tensor = value
        elif value.shape != (len(ids), *self.size()):
            raise bad_argument(
                f"The new rows have shape {list(value.shape)}.", f"Give {[len(ids), *self.size()]}."
            )
        else:
            self._tensor[beside(ids, self._tensor).long()] = value.to(self._tensor.device)

    def size(self) -> torch.Size:
        return self._tensor.shape[1:]

    def count(self) -> int:
        return len(self._tensor)

    def metadata(self) -> Any:
        return self._metadata

    def to(self, device: Any) -> Any:
        other = copy.copy(self)
        other._is_pinned = is_pinning(device)
        other._tensor = self._tensor if other._is_pinned else self._tensor.to(mapped(device))
        return other

    def pin_memory_(self) -> Any:
        self._is_pinned = is_pinning(PINNED)
        return self

    def is_pinned(self) -> bool:
        return self._is_pinned

    def __repr__(self) -> str:
        return f"{type(self).__name__}(feature={self._tensor}, metadata={self._metadata})"


class DiskBasedFeature(TorchBasedFeature):
    """A mapped .npy file, which stays on the host wherever it is sent."""

    def __init__(self, path: str, metadata: Any = None, num_threads: int | None = None) -> None:
        super().__init__(_as_rows(read_array(path, in_memory=False)), metadata)

    def read_into_memory(self) -> TorchBasedFeature:
        return TorchBasedFeature(self._tensor.clone(), self._metadata)

    def to(self, device: Any) -> Any:
        return self

    def pin_memory_(self) -> Any:
        return self


def _as_rows(values: Tensor) -> Tensor:
    return values[:, None] if values.dim() == 1 else values


def cached_feature(fallback_features: Any, *args: Any, **options: Any) -> Any:
    """A cache changes no value, so the features stand for their own."""
    announce()
    return fallback_features


class FeatureStore:
    """A subclass defines `store[domain, type, name]`, which gives a Feature."""

    def __getitem__(self, feature_key: Any) -> Any:
        raise NotImplementedError

    def read(self, domain: str, type_name: Any, feature_name: str, ids: Any = None) -> Any:
        return self[domain, type_name, feature_name].read(ids)

    def size(self, domain: str, type_name: Any, feature_name: str) -> Any:
        return self[domain, type_name, feature_name].size()

    def count(self, domain: str, type_name: Any, feature_name: str) -> Any:
        return self[domain, type_name, feature_name].count()

    def metadata(self, domain: str, type_name: Any, feature_name: str) -> Any:
        return self[domain, type_name, feature_name].metadata()

    def update(
        self, domain: str, type_name: Any, feature_name: str, value: Tensor, ids: Any = None
    ) -> None:
        self[domain, type_name, feature_name].update(value, ids)


class BasicFeatureStore(FeatureStore):
    def __init__(self, features: dict[Any, Any]) -> None:
        self._features = features  # DGL's examples read this

    def __getitem__(self, feature_key: Any) -> Any:
        if feature_key not in self._features:
            raise KeyError(f"There is no feature {feature_key}. The store has {self.keys()}.")
        return self._features[feature_key]

    def __setitem__(self, feature_key: Any, feature: Any) -> None:
        self._features[feature_key] = feature

    def __contains__(self, feature_key: Any) -> bool:
        return feature_key in self._features

    def __len__(self) -> int:
        return len(self._features)

    def keys(self) -> list[Any]:
        return list(self._features)

    def to(self, device: Any) -> Any:
        other = copy.copy(self)
        other._features = {key: feature.to(device) for key, feature in self._features.items()}
        return other

    def pin_memory_(self) -> Any:
        for feature in self._features.values():
            feature.pin_memory_()
        return self

    def is_pinned(self) -> bool:
        return all(feature.is_pinned() for feature in self._features.values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._features})"


class OnDiskFeatureData:
    """An entry of `feature_data` in metadata.yaml. Any other field is the feature's metadata."""

    def __init__(
        self,
        *,
        domain: str,
        name: str,
        format: str,
        path: str,
        type: str | None = None,
        in_memory: bool = True,
        **extra_fields: Any,
    ) -> None:
        self.domain, self.type, self.name = domain, type, name
        self.format, self.path, self.in_memory = format, path, in_memory
        self.extra_fields = extra_fields


class TorchBasedFeatureStore(BasicFeatureStore):
    def __init__(self, feat_data: Iterable[OnDiskFeatureData]) -> None:
        super().__init__({(each.domain, each.type, each.name): _load(each) for each in feat_data})


def _load(entry: OnDiskFeatureData) -> TorchBasedFeature:
    if entry.format == "numpy" and not entry.in_memory:
        return DiskBasedFeature(entry.path, entry.extra_fields)
    return TorchBasedFeature(_as_rows(read_array(entry.path, entry.format)), entry.extra_fields)


@chained_as("fetch_feature")
class FeatureFetcher(MiniBatchTransformer):
    """The keys are lists of names or, for a heterograph, a list for each type."""

    def __init__(
        self,
        datapipe: Any,
        feature_store: Any,
        node_feature_keys: Any = None,
        edge_feature_keys: Any = None,
        overlap_fetch: bool = True,
        cooperative: bool = False,
    ) -> None:
        super().__init__(datapipe)
        if cooperative:
            refuse("fetch_feature(cooperative=True)")
        self.feature_store = feature_store
        self.node_feature_keys, self.edge_feature_keys = node_feature_keys, edge_feature_keys

    def is_host_work(self) -> bool:
        store = self.feature_store
        if type(self) is not FeatureFetcher or not isinstance(store, BasicFeatureStore):
            return False
        return all(
            type(feature) in (TorchBasedFeature, DiskBasedFeature) and feature._tensor.is_cpu
            for feature in store._features.values()
        )

    def apply(self, batch: Any) -> Any:
        batch.node_features = self._read("node", self.node_feature_keys, batch.node_ids())
        batch.edge_features = [
            self._read("edge", self.edge_feature_keys, batch.edge_ids(layer))
            for layer in range(batch.num_layers())
        ]
        return batch

    def _read(self, domain: str, names: Any, ids: Any) -> dict[Any, Tensor]:
        if not names or ids is None:
            return {}
        if isinstance(names, str) or isinstance(names, Mapping) != isinstance(ids, Mapping):
            example = f"{{{next(iter(ids))!r}: ['feat']}}" if isinstance(ids, Mapping) else ["feat"]
            raise bad_argument(
                f"{domain}_feature_keys is {names!r}.", f"For this graph, write it as {example}."
            )
        read = self.feature_store.read
        if not isinstance(ids, Mapping):
            return {name: read(domain, None, name, ids) for name in names}
        return {
            (kind, name): read(domain, kind, name, ids[kind])
            for kind in ids
            for name in names.get(kind, ())
        }
