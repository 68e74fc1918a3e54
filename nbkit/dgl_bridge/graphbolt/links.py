"""The stages of link prediction: negative edges, and hiding the edges that are to be predicted."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nbkit.dgl_bridge.graphbolt.placement import announce
from nbkit.dgl_bridge.graphbolt.stages import MiniBatchTransformer, chained_as, seeds_of
from nbkit.errors import bad_argument


@chained_as("sample_negative")
class NegativeSampler(MiniBatchTransformer):
    """A subclass defines `_sample_with_etype`."""

    def __init__(self, datapipe: Any, negative_ratio: int) -> None:
        super().__init__(datapipe)
        if negative_ratio < 1:
            raise bad_argument(f"negative_ratio is {negative_ratio}.", "Give 1 or more.")
        self.negative_ratio = negative_ratio

    def apply(self, batch: Any) -> Any:
        seeds = seeds_of(batch)
        parts: Any
        if isinstance(seeds, Mapping):
            typed = [self._sample_with_etype(pairs, etype) for etype, pairs in seeds.items()]
            parts = [dict(zip(seeds, part)) for part in zip(*typed)]
        else:
            parts = self._sample_with_etype(seeds)
        batch.seeds, batch.labels, batch.indexes = parts
        return batch

    def _sample_with_etype(self, seeds: Tensor, etype: str | None = None) -> tuple[Tensor, ...]:
        """All the edges, a label of 1 or 0 for each, and the positive edge that it belongs to."""
        raise NotImplementedError


@chained_as("sample_uniform_negative")
class UniformNegativeSampler(NegativeSampler):
    def __init__(self, datapipe: Any, graph: Any, negative_ratio: int) -> None:
        super().__init__(datapipe, negative_ratio)
        self.graph = graph

    def is_host_work(self) -> bool:
        return type(self) is UniformNegativeSampler and self.graph.indices.is_cpu

    def _sample_with_etype(self, seeds: Tensor, etype: str | None = None) -> tuple[Tensor, ...]:
        if seeds.shape[1:] != (2,):
            raise bad_argument(
                f"The seeds have shape {list(seeds.shape)}, and negative sampling needs edges.",
                "Give a row of source and destination for each.",
            )
        edges = self.graph.sample_negative_edges_uniform(etype, seeds, self.negative_ratio)
        places = torch.arange(len(edges), device=edges.device)
        positives = places[: len(seeds)]
        indexes = torch.cat([positives, positives.repeat_interleave(self.negative_ratio)])
        return edges, (places < len(seeds)).to(torch.get_default_dtype()), indexes


def add_reverse_edges(edges: Any, reverse_etypes_mapping: Mapping[str, str] | None = None) -> Any:
    if isinstance(edges, Tensor):
        return torch.cat([edges, edges.flip(-1)])
    if reverse_etypes_mapping is None:
        raise bad_argument(
            "The reverse of each edge type is not known.",
            'Give reverse_etypes_mapping, such as {"user:buys:item": "item:bought-by:user"}.',
        )
    both = dict(edges)
    for etype, reverse in reverse_etypes_mapping.items():
        if etype in edges:
            flipped = edges[etype].flip(-1)
            both[reverse] = torch.cat([both[reverse], flipped]) if reverse in both else flipped
    return both


def exclude_seed_edges(
    minibatch: Any,
    include_reverse_edges: bool = False,
    reverse_etypes_mapping: Mapping[str, str] | None = None,
) -> Any:
    edges = seeds_of(minibatch)
    if minibatch.sampled_subgraphs is None:
        raise bad_argument(
            "There are no sampled edges to exclude from.", "Exclude after sample_neighbor."
        )
    if include_reverse_edges:
        edges = add_reverse_edges(edges, reverse_etypes_mapping)
    minibatch.sampled_subgraphs = [
        each.exclude_edges(edges) for each in minibatch.sampled_subgraphs
    ]
    minibatch._blocks = None
    return minibatch


vars(exclude_seed_edges)["is_host_work"] = True  # programs also give it to `transform`


@chained_as("exclude_seed_edges")
class SeedEdgesExcluder(MiniBatchTransformer):
    def __init__(
        self,
        datapipe: Any,
        include_reverse_edges: bool = False,
        reverse_etypes_mapping: Mapping[str, str] | None = None,
        asynchronous: bool = False,
    ) -> None:
        exclude = partial(
            exclude_seed_edges,
            include_reverse_edges=include_reverse_edges,
            reverse_etypes_mapping=reverse_etypes_mapping,
        )
        super().__init__(datapipe, exclude)
        if asynchronous:
            announce()
