"""A stage changes each batch of the stage before it. Its registered name chains it on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import IterDataPipe, functional_datapipe

from nbkit.dgl_bridge.graphbolt.left_out import placeholder
from nbkit.dgl_bridge.graphbolt.minibatch import MiniBatch
from nbkit.dgl_bridge.graphbolt.placement import to_device
from nbkit.errors import bad_argument
from nbkit.hooks.cuda.mapping import mapped


def chained_as(name: str) -> Callable[[type[Any]], Any]:
    register: Callable[[type[Any]], Any] = functional_datapipe(name)
    return register


class _Unwrapped:
    """torch wraps an `__iter__` in a datapipe's own body, and so loses our errors' messages."""

    def __iter__(self) -> Iterator[Any]:
        return self._batches()

    def _batches(self) -> Iterator[Any]:
        raise NotImplementedError


class Pipe(_Unwrapped, IterDataPipe[Any]):
    """One of torch's datapipes, so that `map` and a program's own can be chained on."""


class Stage(Pipe):
    def __init__(self, datapipe: Any) -> None:
        self.datapipe = datapipe

    def _batches(self) -> Iterator[Any]:
        for batch in self.datapipe:
            yield self.apply(batch)

    def apply(self, batch: Any) -> Any:
        raise NotImplementedError

    def is_host_work(self) -> bool:
        """Whether it is our own code, on data of the host's, so that `copy_to` can come after."""
        return False


@chained_as("transform")
class MiniBatchTransformer(Stage):
    def __init__(self, datapipe: Any, transformer: Callable[[Any], Any] | None = None) -> None:
        super().__init__(datapipe)
        self.transformer = transformer

    def apply(self, batch: Any) -> Any:
        result = self.transformer(batch) if self.transformer else batch
        if not isinstance(result, MiniBatch):
            raise bad_argument(
                f"A transform returned a {type(result).__name__}.", "Return the MiniBatch."
            )
        return result

    def is_host_work(self) -> bool:
        function = getattr(self.transformer, "func", self.transformer)  # of a partial
        return getattr(function, "is_host_work", False)


@chained_as("copy_to")
class CopyTo(Stage):
    def __init__(self, datapipe: Any, device: Any, non_blocking: bool = False) -> None:
        super().__init__(datapipe)
        self.device, self.non_blocking = torch.device(mapped(device)), non_blocking

    def apply(self, batch: Any) -> Any:
        return to_device(batch, self.device, self.non_blocking)


def seeds_of(batch: Any) -> Any:
    if getattr(batch, "seeds", None) is None:
        raise bad_argument("A batch has no seeds.", 'Name them: ItemSet(items, names="seeds").')
    return batch.seeds


for _name in (
    "sample_layer_neighbor",
    "temporal_sample_neighbor",
    "temporal_sample_layer_neighbor",
):
    IterDataPipe.register_function(_name, placeholder("dgl.graphbolt", _name))
