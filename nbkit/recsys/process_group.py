"""What the processes that train one model exchange, through torch.distributed.

Propagation treats each feature column on its own, so a rank keeps only its shard of the columns.
Every method but `shard` waits for the other ranks: all must call it, in the same order.

Rank 0 alone reads the data, decides, prints and saves, exactly as a single process does. Before
each piece of work that needs the others, it sends them a command (train/worker.py).
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit.display.message import message, option
from nbkit.errors import NbkitError, error, is_out_of_memory

_PIECE = 2**28  # bytes in one broadcast, so that a huge graph is not held to one time limit
_HEAD = 256  # bytes; a message that fits travels with its length, in one broadcast


class Ranks:
    """One process on its own, which has nothing to exchange."""

    rank, size = 0, 1

    def shard(self, count: int, rank: int | None = None) -> slice:
        """A rank's part of `count` things; by default, this rank's."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by its sum over the ranks."""
        return tensor

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by rank 0's."""
        return tensor

    def gather_columns(self, columns: Tensor, width: int) -> Tensor:
        """The matrix of `width` columns of which each rank has its shard."""
        return columns

    @contextmanager
    def collective(self, command: str, /, **payload: object) -> Iterator[None]:
        """Work that rank 0 orders, with `payload`, and that ends only when all ranks end it."""
        yield

    def between_steps(self, action: Callable[[], object]) -> None:
        """Inside `collective`, let rank 0 order other work, or raise to stop all."""
        action()


ALONE = Ranks()


class Group(Ranks):
    """The default process group, which is gloo's, and beside it one for tensors on a GPU.

    Messages pass between the hosts, so none of them waits for a device. Nothing is pickled.
    """

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.device_group: dist.ProcessGroup | None = None
        self._idle = True  # on rank 0: whether the others are waiting for a command
        self.broken = False
        # A thread of gloo's that frees a tensor needs the GIL, and torch 2.1 holds the GIL while
        # it waits for those threads to end. So the tensors of their last exchanges are kept here.
        self._latest: deque[tuple[Tensor, ...]] = deque(maxlen=2)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        with self._exchanging(tensor):
            dist.all_reduce(tensor, group=self._group_for(tensor))
        return tensor

    def broadcast(self, tensor: Tensor) -> Tensor:
        if tensor.numel():
            with self._exchanging(tensor):
                dist.broadcast(tensor, 0, group=self._group_for(tensor))
        return tensor

    def gather_columns(self, columns: Tensor, width: int) -> Tensor:
        widest = -(-width // self.size)  # gloo and HCCL gather parts of one size only
        parts = list(columns.new_empty(self.size, len(columns), widest))
        padded = torch.nn.functional.pad(columns, (0, widest - columns.shape[1]))
        with self._exchanging(padded, *parts):
            dist.all_gather(parts, padded, group=self._group_for(columns))
        shards = (self.shard(width, rank) for rank in range(self.size))
        return torch.cat([part[:, : own.stop - own.start] for part, own in zip(parts, shards)], 1)

    @contextmanager
    def collective(self, command: str, /, **payload: object) -> Iterator[None]:
        if self.rank == 0:
            if not self._idle:  # a second Ctrl-C broke into a step: there is no way back
                raise KeyboardInterrupt
            self.send(command, **payload)
        yield
        # After losing a rank, a GPU's collectives may return rubbish rather than raise.
        self.all_reduce(torch.zeros(1, dtype=torch.int32, device="cpu"))
        self._idle = True

    def between_steps(self, action: Callable[[], object]) -> None:
        if self.rank:
            action()
            return
        self._idle = True
        try:
            action()
        except BaseException:
            if self._idle:
                self.send("abort")
                self._idle = True
            raise
        self.send("continue")

    def send(self, command: str, /, **payload: object) -> None:
        """On rank 0: send numpy arrays, and whatever JSON can hold, to `receive`."""
        self._idle = False
        arrays = {name: value for name, value in payload.items() if isinstance(value, np.ndarray)}
        plain = {name: value for name, value in payload.items() if name not in arrays}
        kinds = {name: (array.shape, array.dtype.str) for name, array in arrays.items()}
        text = json.dumps([command, plain, kinds]).encode()
        message = np.frombuffer((len(text).to_bytes(8, "little") + text).ljust(_HEAD), np.uint8)
        for array in (message[:_HEAD], message[_HEAD:], *arrays.values()):
            self._broadcast_bytes(np.require(array, requirements=["C", "W"]))

    def receive(self) -> tuple[str, dict[str, Any]]:
        head = self._broadcast_bytes(np.empty(_HEAD, np.uint8)).tobytes()
        end = 8 + int.from_bytes(head[:8], "little")
        rest = self._broadcast_bytes(np.empty(max(end - _HEAD, 0), np.uint8)).tobytes()
        command, plain, kinds = json.loads((head + rest)[8:end])
        arrays = {name: self._broadcast_bytes(np.empty(*kind)) for name, kind in kinds.items()}
        return command, {**plain, **arrays}

    def _broadcast_bytes(self, array: NDArray[Any]) -> NDArray[Any]:
        for piece in torch.from_numpy(array.reshape(-1).view(np.uint8)).split(_PIECE):
            self.broadcast(piece)
        return array

    @contextmanager
    def _exchanging(self, *tensors: Tensor) -> Iterator[None]:
        if tensors[0].is_cpu:
            self._latest.append(tensors)
        try:
            with translating_lost_ranks():
                yield
        except NbkitError:
            self.broken = True
            raise

    def _group_for(self, tensor: Tensor) -> dist.ProcessGroup | None:
        return None if tensor.device.type == "cpu" else self.device_group


@contextmanager
def translating_lost_ranks() -> Iterator[None]:
    """torch reports a rank that has died, or that never came, as a RuntimeError of its socket."""
    try:
        yield
    except RuntimeError as failure:
        if is_out_of_memory(failure):
            raise
        said = str(failure).strip().split("\n")[0].split(". ")[0]
        raise lost("Another rank has died or cannot be reached.", error=said) from None


def parts_of(name: str, matrix: csr_matrix) -> dict[str, object]:
    """The pairs of a matrix of ones, as a payload for `send`."""
    return {name: matrix.shape, f"{name}_rows": matrix.indptr, f"{name}_columns": matrix.indices}


def matrix_from(name: str, payload: Mapping[str, Any]) -> csr_matrix:
    columns = payload[f"{name}_columns"]
    arrays = np.ones(len(columns), np.float32), columns, payload[f"{name}_rows"]
    return csr_matrix(arrays, shape=tuple(payload[name]))


def lost(summary: str, **evidence: object) -> NbkitError:
    remedy = message(
        "The job has ended, and its last checkpoint, if any, is intact. Add {} to continue, "
        "on any number of ranks.",
        option("resume", True),
    )
    return error("rank-lost", summary, remedy, **evidence)
