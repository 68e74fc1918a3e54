"""The one cache of what is computed from a graph's structure, such as its sorted edges.

Staleness. A result is cached on an owner that never changes, and lives as long as the owner. A
`Graph` is such an owner, and so is DGL's graph index. A tensor is not, because NumPy, DLPack and
`.data` write to it without torch's knowledge. A `Snapshot`, which is a private copy of index
tensors, stands in for them, and is found by comparing contents:

    edges = snapshot(edge_index)
    if sorting_pays(edges, edge_index.shape[1], nanoseconds_saved):
        graph = graph_of_edges(edges, num_src, num_dst)

Size. The cache holds the latest snapshots and their results, up to NBKIT_GRAPH_CACHE_MB. Beyond
that, it holds only the last few whose tensors the program still has.
"""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.graph import Graph, outside_transforms, unwrapped

Result = TypeVar("Result")

PATIENCE = 16  # a graph that has been used this often is taken to be staying
_SORTING, _SORTING_AN_EDGE = 1_500_000, 80  # nanoseconds for both ends, on two x86 cores

_DEFAULT_MEGABYTES = 1024
_MOST_SNAPSHOTS = 64
_MOST_ORPHANS = 16  # snapshots whose tensors have gone; most are of batches that never return
_ALWAYS_KEPT = 8  # of the others, whatever their size
_MOST_COMPARED = 4  # in one search; on an accelerator, each comparison waits for the device

_RESULTS, _USES = "_nbkit_results", "_nbkit_uses"


class Snapshot:
    """Index tensors that nobody writes to, so never give one of `tensors` to a user."""

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors = tensors
        self.layout = _layout(tensors)
        self.nbytes = _nbytes(tensors)  # with the results that are cached on it
        self.is_on_gpu = tensors[0].device.type == "cuda"  # it, or a result made for a device
        self.address = 0  # of the last tensor that matched
        self.source: Callable[[], Tensor | None] = lambda: None  # a tensor that matched, if alive

    def matches(self, tensors: Sequence[Tensor]) -> bool:
        """On an accelerator this waits for the device, except while a CUDA graph is captured."""
        if self.is_on_gpu and torch.cuda.is_current_stream_capturing():
            _captured.add(self)
            if tensors[0].device.type == "cuda":
                self.assert_matches(tensors)
                return True
        with outside_transforms():
            return all(map(torch.equal, tensors, self.tensors))

    def assert_matches(self, tensors: Sequence[Tensor]) -> None:
        """Have a GPU compare the contents, with no wait. A difference fails an assertion there."""
        with outside_transforms():
            for given, copy in zip(tensors, self.tensors):
                torch._assert_async((given == copy).all())

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, self.tensors


# Newest first. Threads and the garbage collector share it, so it is replaced and never edited.
_recent: tuple[Snapshot, ...] = ()
_captured: set[Snapshot] = set()  # a CUDA graph may read their memory at any later time


def snapshot(*given: Tensor) -> Snapshot:
    """The snapshot of what these tensors hold now: a recent one if it is equal, else a new one."""
    global _recent
    tensors = [unwrapped(each) for each in given]
    layout, address = _layout(tensors), tensors[0].data_ptr()
    alike = [each for each in _recent if each.layout == layout]
    if len(alike) > 1:
        alike.sort(key=lambda each: each.address != address)
    for found in alike[:_MOST_COMPARED]:
        if found.matches(tensors):
            break
    else:
        with _for_later():
            found = Snapshot(*[each.clone() for each in tensors])
    found.address = address
    if found.source() is None:
        base = tensors[0]._base  # edge_index[0] goes at once, but edge_index may stay
        found.source = weakref.ref(tensors[0] if base is None else base, _trim)
    if not _recent or _recent[0] is not found:
        _recent = (found, *[each for each in _recent if each is not found])
        if found not in alike:
            _trim()
    return found


def cached(compute: Callable[..., Result]) -> Callable[..., Result]:
    """Cache compute(owner, *args) on its owner, which must never change."""

    @functools.wraps(compute)
    def lookup(owner: Any, *args: Hashable) -> Result:
        results: dict[Hashable, Result] = owner.__dict__.setdefault(_RESULTS, {})
        key = compute, args
        if key not in results:
            with _for_later():
                result = results[key] = compute(owner, *args)
            if isinstance(owner, Snapshot):
                owner.nbytes += _nbytes(result)
                owner.is_on_gpu |= any(getattr(arg, "type", None) == "cuda" for arg in args)
                _trim()
        return results[key]

    return lookup


@cached
def graph_of_edges(edges: Snapshot, num_src: int, num_dst: int) -> Graph:
    """From a snapshot of src and dst, or of one tensor of [2, edges]."""
    src, dst = edges.tensors if len(edges.tensors) == 2 else edges.tensors[0]
    return Graph(src, dst, num_src, num_dst)


@cached
def graph_of_segments(lengths: Snapshot, rows: int, device: torch.device) -> Graph:
    """Runs of rows as a graph, in which each row is an edge into the node of its segment."""
    counts = lengths.tensors[0].cpu().long()
    if bool(((counts < 0) | (counts > rows)).any()) or int(counts.sum()) != rows:
        raise bad_argument(
            f"The segment lengths add up to {int(counts.sum()):,}, for {rows:,} rows.",
            "Give lengths of 0 or more that add up to the number of rows.",
        )
    segments = torch.repeat_interleave(counts)
    return Graph.trusted(torch.zeros_like(segments), segments, 1, len(counts), device)


def sorting_pays(owner: object, edges: int, nanoseconds_saved: float) -> bool:
    """Count one use of a graph, and say whether kernels that need its edges sorted should take it.

    Sorting takes longer than most single kernels, and a batch is gone before that pays. So it
    starts when one call saves as much as it costs, or when the graph has been used often.
    """
    uses = owner.__dict__[_USES] = owner.__dict__.get(_USES, 0) + 1
    if uses > PATIENCE:
        return True
    if nanoseconds_saved < _SORTING + edges * _SORTING_AN_EDGE and not _may_be_recomputed():
        return False
    settle(owner)
    return True


def _may_be_recomputed() -> bool:
    """Under hooks for saved tensors. `torch.utils.checkpoint` sets some, and fails unless its
    second forward pass takes the same kernels as its first."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):  # which raises if any are set
            return False
    except RuntimeError:
        return True


def settle(owner: object) -> None:
    """Treat this graph as one that stays."""
    owner.__dict__[_USES] = PATIENCE


def _trim(_: object = None, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
    """A tensor's death calls this too, even after Python has cleared this module's names."""
    global _recent
    if is_exiting():
        return
    room, orphans, alive = _most_bytes(), 0, 0
    kept = []
    for each in _recent[:_MOST_SNAPSHOTS]:
        if each.source() is None:
            orphans += 1
            stays = orphans <= _MOST_ORPHANS and each.nbytes <= room
        else:
            alive += 1
            stays = alive <= _ALWAYS_KEPT or each.nbytes <= room
        if stays:
            kept.append(each)
            room -= each.nbytes
    _recent = tuple(kept)


def _most_bytes() -> int:
    megabytes = os.environ.get("NBKIT_GRAPH_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise bad_argument(
            f"NBKIT_GRAPH_CACHE_MB is {megabytes!r}.", "Set it to an integer of 0 or more."
        )
    return int(megabytes) * 2**20


@contextmanager
def _for_later() -> Iterator[None]:
    """A cached tensor may be used for training later, and after torch.func has returned."""
    with torch.inference_mode(False), outside_transforms():
        yield


def _layout(tensors: Sequence[Tensor]) -> list[object]:
    return [(each.shape, each.dtype, each.device) for each in tensors]


def _nbytes(result: object) -> int:
    if isinstance(result, (tuple, list)):
        return sum(map(_nbytes, result))
    return getattr(result, "nbytes", 0)
