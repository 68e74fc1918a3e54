"""A pattern's index tensors, which it may share with the user's program."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.graph import outside_transforms, unwrapped
from nbkit.ops.graph_cache import Snapshot, snapshot


class Indices:
    """Kernels read a snapshot. Once the program can write to the tensors, each use compares them
    with it. Until then, as for the result of A + B, there is nothing to compare."""

    def __init__(self, like: Tensor, private: Snapshot | None, shared: tuple[Tensor, ...]) -> None:
        self.count, self.dtype, self.device = like.shape[-1], like.dtype, like.device
        self._snapshot, self._shared = private, shared
        self._versions: list[int] | None = None

    @classmethod
    def of_user(cls, *tensors: Tensor) -> Indices:
        return cls(tensors[-1], None, tuple(map(unwrapped, tensors)))

    @classmethod
    def private(cls, *tensors: Tensor) -> Indices:
        """Nobody else may hold these tensors."""
        return cls.of_snapshot(Snapshot(*map(unwrapped, tensors)))

    @classmethod
    def of_snapshot(cls, private: Snapshot) -> Indices:
        return cls(private.tensors[-1], private, ())

    def shared(self) -> tuple[Tensor, ...]:
        """The tensors to give the program. Its writes to them are followed."""
        if not self._shared:
            with outside_transforms(), torch.inference_mode(False):
                self._shared = tuple(each.clone() for each in self.current().tensors)
            self._versions = self._gpu_versions()
        return self._shared

    def current(self) -> Snapshot:
        known = self._snapshot
        if known is not None and not self._shared:
            return known
        versions = self._gpu_versions()
        if known is not None and versions is not None and versions == self._versions:
            # Only `.data` or DLPack could have written. The GPU checks, so no product waits.
            known.assert_matches(self._shared)
        elif known is None or not known.matches(self._shared):
            known = self._snapshot = snapshot(*self._shared)
        self._versions = versions
        return known

    def _gpu_versions(self) -> list[int] | None:
        if self.device.type != "cuda" or any(each.is_inference() for each in self._shared):
            return None
        return [each._version for each in self._shared]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_versions": None}  # copied tensors count their writes afresh
