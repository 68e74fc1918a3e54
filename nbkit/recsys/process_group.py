"""What the processes that train one model exchange, through torch.distributed.

Propagation treats each feature column on its own, so a rank keeps only its share of the columns.
Every method but `share` waits for the other ranks: all must call it, in the same order.

The first rank leads. It alone reads the data, decides, prints and saves, exactly as a lone process
does; before each piece of work that needs the others, it tells them what to do (follower.py).
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.distributed as dist
from torch import Tensor

from nbkit.errors import NbkitError, error

_PIECE = 2**28  # bytes in one broadcast, so that a huge graph is not held to one time limit
_WORD = 256  # bytes; a message that fits travels with its length, in one broadcast


class Ranks:
    """One process on its own, which has nothing to exchange."""

    rank, size = 0, 1

    def share(self, count: int, rank: int | None = None) -> slice:
        """A rank's part of `count` things; by default, this rank's."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def add(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by its sum over the ranks."""
        return tensor

    def copy(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by the first rank's."""
        return tensor

    def join(self, columns: Tensor, width: int) -> Tensor:
        """The matrix of `width` columns of which each rank has its share."""
        return columns

    @contextmanager
    def together(self, what: str, /, **facts: Any) -> Iterator[None]:
        """Work that the first rank names, with `facts`, and that ends only if all ranks end it."""
        yield

    def pause(self, between_steps: Callable[[], object]) -> None:
        """Inside `together`, let the first rank call for other work, or raise to stop all."""
        between_steps()


ALONE = Ranks()


class Group(Ranks):
    """The default process group, which is gloo's, and beside it `cards` for tensors on a card.

    Messages pass between the hosts, so none of them waits for a device. Nothing is pickled.
    """

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.cards: Any = None
        self.listening = True  # on the first rank: whether the others are waiting for its word
        self.broken = False

    def add(self, tensor: Tensor) -> Tensor:
        with self._in_contact():
            dist.all_reduce(tensor, group=self._group_for(tensor))
        return tensor

    def copy(self, tensor: Tensor) -> Tensor:
        if tensor.numel():
            with self._in_contact():
                dist.broadcast(tensor, 0, group=self._group_for(tensor))
        return tensor

    def join(self, columns: Tensor, width: int) -> Tensor:
        widest = -(-width // self.size)  # gloo and HCCL gather parts of one size only
        parts = list(columns.new_empty(self.size, len(columns), widest))
        padded = torch.nn.functional.pad(columns, (0, widest - columns.shape[1]))
        with self._in_contact():
            dist.all_gather(parts, padded, group=self._group_for(columns))
        shares = (self.share(width, rank) for rank in range(self.size))
        return torch.cat([part[:, : own.stop - own.start] for part, own in zip(parts, shares)], 1)

    @contextmanager
    def together(self, what: str, /, **facts: Any) -> Iterator[None]:
        if self.rank == 0:
            if not self.listening:  # a second Ctrl-C broke into a step: there is no way back
                raise KeyboardInterrupt
            self.tell(what, **facts)
        yield
        # After losing a rank, a card's collectives may return rubbish rather than raise.
        self.add(torch.zeros(1, dtype=torch.int32, device="cpu"))
        self.listening = True

    def pause(self, between_steps: Callable[[], object]) -> None:
        if self.rank:
            between_steps()
            return
        self.listening = True
        try:
            between_steps()
        except BaseException:
            if self.listening:
                self.tell("leave")
                self.listening = True
            raise
        self.tell("go")

    def tell(self, what: str, /, **facts: Any) -> None:
        """On the first rank: send numpy arrays, and whatever JSON can hold, to `listen`."""
        self.listening = False
        arrays = {name: fact for name, fact in facts.items() if isinstance(fact, np.ndarray)}
        plain = {name: fact for name, fact in facts.items() if name not in arrays}
        kinds = {name: (array.shape, array.dtype.str) for name, array in arrays.items()}
        text = json.dumps([what, plain, kinds]).encode()
        message = np.frombuffer((len(text).to_bytes(8, "little") + text).ljust(_WORD), np.uint8)
        for array in (message[:_WORD], message[_WORD:], *arrays.values()):
            self._copy_bytes(np.require(array, requirements=["C", "W"]))

    def listen(self) -> tuple[str, dict[str, Any]]:
        word = self._copy_bytes(np.empty(_WORD, np.uint8)).tobytes()
        end = 8 + int.from_bytes(word[:8], "little")
        rest = self._copy_bytes(np.empty(max(end - _WORD, 0), np.uint8)).tobytes()
        what, facts, kinds = json.loads((word + rest)[8:end])
        arrays = {name: self._copy_bytes(np.empty(*kind)) for name, kind in kinds.items()}
        return what, {**facts, **arrays}

    def _copy_bytes(self, array: Any) -> Any:
        for piece in torch.from_numpy(array.reshape(-1).view(np.uint8)).split(_PIECE):
            self.copy(piece)
        return array

    @contextmanager
    def _in_contact(self) -> Iterator[None]:
        try:
            with in_contact():
                yield
        except NbkitError:
            self.broken = True
            raise

    def _group_for(self, tensor: Tensor) -> Any:
        return None if tensor.device.type == "cpu" else self.cards


@contextmanager
def in_contact() -> Iterator[None]:
    """torch reports a rank that has died, or that never came, as a RuntimeError of its socket."""
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise
    except RuntimeError as failure:
        said = str(failure).strip().split("\n")[0].split(". ")[0]
        raise lost("Another rank has died or cannot be reached.", error=said) from None


def parts_of(name: str, matrix: Any) -> dict[str, Any]:
    """The pairs of a scipy CSR matrix of ones, as facts for `tell`."""
    return {name: matrix.shape, f"{name}_rows": matrix.indptr, f"{name}_columns": matrix.indices}


def matrix_from(name: str, facts: Mapping[str, Any]) -> Any:
    columns = facts[f"{name}_columns"]
    arrays = np.ones(len(columns), np.float32), columns, facts[f"{name}_rows"]
    return sp.csr_matrix(arrays, shape=tuple(facts[name]))


def lost(summary: str, **evidence: object) -> NbkitError:
    remedy = (
        "The job has ended. What --out last saved is whole: add --resume to go on from it, "
        "on any number of ranks."
    )
    return error("rank-lost", summary, remedy, **evidence)
