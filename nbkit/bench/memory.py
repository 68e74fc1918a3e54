"""The most memory that a step's tensors take at once, measured alike on every device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor, strided
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten


def peak_megabytes(step: Callable[[], object]) -> float:
    """Of the dense tensors that torch's operators make during `step`.

    It leaves out what existed before, and what an operator allocates and frees within one call.
    """
    with _Storages() as storages:
        step()
    return float(storages.peak / 1e6)


class _Storages(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[StorageWeakRef, int] = {}
        self.peak = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        given = _sizes_of((args, kwargs))
        self.sizes = {ref: size for ref, size in self.sizes.items() if not ref.expired()}
        self.sizes.update(
            (ref, size) for ref, size in _sizes_of(result).items() if ref not in given
        )
        self.peak = max(self.peak, sum(self.sizes.values()))
        return result


def _sizes_of(values: object) -> dict[StorageWeakRef, int]:
    dense = [x for x in tree_flatten(values)[0] if isinstance(x, Tensor) and x.layout is strided]
    return {StorageWeakRef(x.untyped_storage()): x.untyped_storage().nbytes() for x in dense}
