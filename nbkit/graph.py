"""A directed graph for `nbkit.ops`, validated once so that kernels can trust it.

Data lives at one of three targets, named as in DGL: "u" for the source nodes, "v" for the
destination nodes and "e" for the edges.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nbkit.csr import HEAVY_DEGREE, MOST_NODES, schedule_of
from nbkit.errors import bad_argument

outside_transforms = torch._C._DisableFuncTorch  # for tensors that outlive a torch.func call

_CPU = torch.device("cpu")
_PICKLE_VERSION = 1
_alive: WeakValueDictionary[tuple[object, ...], Graph] = WeakValueDictionary()


class Graph:
    """Edge i goes from node src[i] to node dst[i]. Parallel edges each count.

    Without sizes the graph is square and just large enough. It lives on `device`, by default
    where `src` is or, for a list or an array, on torch's default device. It never changes.
    """

    def __init__(
        self,
        src: ArrayLike | Tensor,
        dst: ArrayLike | Tensor,
        num_src: int | None = None,
        num_dst: int | None = None,
        *,
        device: torch.device | str | None = None,
    ) -> None:
        with outside_transforms():
            sources, destinations = _node_ids("src", src), _node_ids("dst", dst)
            if len(sources) != len(destinations) or len(sources) > MOST_NODES:
                raise bad_argument(
                    f"src has {len(sources):,} entries and dst has {len(destinations):,}.",
                    f"Give one of each for every edge, and at most {MOST_NODES:,} edges.",
                )
            device = src.device if device is None and isinstance(src, Tensor) else _named(device)
            # Of the accelerators, only GPUs are known to sort integers well.
            sorter = device if device.type == "cuda" else _CPU
            ends = torch.stack([sources.to(sorter).long(), destinations.to(sorter).long()])
            lowest, highest, ascending = [0, 0], [-1, -1], [1, 1]
            if len(sources):
                facts = ends.amin(1), ends.amax(1), (ends[:, 1:] >= ends[:, :-1]).all(1).long()
                lowest, highest, ascending = torch.stack(facts).tolist()
            if num_dst is None:
                num_dst = max(highest) + 1 if num_src is None else num_src
            num_src = _size("src", num_dst if num_src is None else num_src, lowest[0], highest[0])
            num_dst = _size("dst", num_dst, lowest[1], highest[1])
            ends = ends.int()
            self._set(ends, ends.to(device), num_src, num_dst, ascending)

    def _set(
        self, ends: Tensor, key: Tensor, num_src: int, num_dst: int, ascending: Iterable[int]
    ) -> None:
        self.num_src, self.num_dst, self.num_edges = num_src, num_dst, int(key.shape[1])
        self.sorted_by = [end for end, ordered in zip("uv", ascending) if ordered]
        self.key, self.device = key, key.device  # [2, edges]; stands for the graph in compiled code
        self._ends = ends  # the same, on the device that sorts them
        self._rows: dict[str, Rows] = {}
        _alive[_identity(key, num_src, num_dst)] = self

    @classmethod
    def trusted(
        cls, src: Tensor, dst: Tensor, num_src: int, num_dst: int, device: torch.device | str | None
    ) -> Graph:
        """Internal: from CPU tensors whose ids are known to be in range, as DGL's are.

        The host groups the edges, and all that the kernels read goes to the device in one
        asynchronous copy, so no operator waits or sorts.
        """
        graph, device = cls.__new__(cls), _named(device or _CPU)
        with outside_transforms():
            ends = torch.stack([unwrapped(src).int(), unwrapped(dst).int()])
            ascending = (ends[:, 1:] >= ends[:, :-1]).all(1).tolist()
            if device == _CPU:
                graph._set(ends, ends, num_src, num_dst, ascending)
                return graph
            arrays, heavy, on_host = [ends.view(-1)], [], []
            for nodes, others, count in zip(ends, ends.flip(0), (num_src, num_dst)):
                order, offsets = _grouped(nodes, count)
                degrees = offsets.diff()
                is_heavy = degrees > HEAVY_DEGREE
                schedule = torch.cat([is_heavy.nonzero(), (~is_heavy).nonzero()])[:, 0].int()
                arrays += [order, offsets, degrees, others.index_select(0, order), schedule]
                heavy.append(int(is_heavy.sum()))
                on_host.append(offsets)
            key, *arrays = _uploaded(arrays, device)
            key = key.view(ends.shape)
            graph._set(key if key.is_cuda else ends, key, num_src, num_dst, ascending)
            for i, (end, other) in enumerate(zip("uv", "vu")):
                order, offsets, degrees, others, schedule = arrays[5 * i : 5 * i + 5]
                rows = graph._rows[end] = Rows(graph, end, key, order, offsets, degrees)
                rows._indexes[other], rows.schedule = others, (schedule, heavy[i])
                rows.host_offsets = on_host[i]
        return graph

    @classmethod
    def from_scipy(cls, matrix: sp.spmatrix, *, device: torch.device | str | None = None) -> Graph:
        """Entry (i, j) is an edge from i to j, as in DGL. Edges follow `matrix.tocoo()`."""
        if not hasattr(matrix, "tocoo") or len(matrix.shape) != 2:
            raise _not_a("scipy sparse matrix", matrix)
        entries = matrix.tocoo()
        return cls(entries.row, entries.col, *entries.shape, device=device)

    @classmethod
    def from_torch(cls, matrix: Tensor, *, device: torch.device | str | None = None) -> Graph:
        """Entry (i, j) of a COO, CSR or CSC tensor is an edge from i to j, in stored order."""
        layout = matrix.layout if isinstance(matrix, Tensor) and matrix.dim() == 2 else None
        if layout is torch.sparse_coo and matrix.sparse_dim() == 2:
            src, dst = matrix._indices()
        elif layout is torch.sparse_csr:
            src, dst = _expanded(matrix.crow_indices()), matrix.col_indices()
        elif layout is torch.sparse_csc:
            src, dst = matrix.row_indices(), _expanded(matrix.ccol_indices())
        else:
            raise _not_a("sparse torch matrix (COO, CSR or CSC)", matrix)
        return cls(src, dst, *matrix.shape, device=device)

    @classmethod
    def from_dgl(
        cls, graph: Any, etype: Any = None, *, device: torch.device | str | None = None
    ) -> Graph:
        """One relation of a DGL graph or block, with DGL's edge ids."""
        if not hasattr(graph, "to_canonical_etype"):
            raise _not_a("DGL graph", graph)
        relation = graph.to_canonical_etype(etype)
        sizes = graph.num_src_nodes(relation[0]), graph.num_dst_nodes(relation[2])
        src, dst = graph.edges(order="eid", etype=relation)
        return cls(src, dst, *sizes, device=device)

    def edges(self) -> tuple[Tensor, Tensor]:
        """Copies of src and dst."""
        return self.key[0].long(), self.key[1].long()

    def in_degrees(self) -> Tensor:
        return self.rows("v").degrees.clone()

    def out_degrees(self) -> Tensor:
        return self.rows("u").degrees.clone()

    def to(self, device: torch.device | str) -> Graph:
        if _named(device) == self.device:
            return self
        src, dst = self._ends
        return Graph(src, dst, self.num_src, self.num_dst, device=device)

    def __repr__(self) -> str:
        sizes = f"num_src={self.num_src}, num_dst={self.num_dst}, num_edges={self.num_edges}"
        return f"Graph({sizes}, device='{self.device}')"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (
            self._ends.cpu(),
            self.num_src,
            self.num_dst,
            self.device,
            _PICKLE_VERSION,
        )

    # The rest is for the kernels.

    @property
    def nbytes(self) -> int:
        """The memory that the graph takes once its edges are grouped at both ends."""
        return 24 * self.num_edges + 20 * (self.num_src + self.num_dst)

    def record_stream(self, stream: Any) -> None:
        """As for a tensor. It covers the arrays that `trusted` uploads."""
        self.key.record_stream(stream)
        for rows in self._rows.values():
            rows.offsets.record_stream(stream)
            rows.degrees.record_stream(stream)

    def count(self, target: str) -> int:
        return self.num_src if target == "u" else self.num_dst if target == "v" else self.num_edges

    def index(self, target: str) -> Tensor | None:
        """For each edge, its row of the data at `target`. None stands for 0, 1, 2..."""
        return None if target == "e" else self.key["uv".index(target)]

    def rows(self, end: str) -> Rows:
        """The edges grouped by their node at `end`."""
        if end not in self._rows:
            with outside_transforms():
                order, offsets = _grouped(self._ends["uv".index(end)], self.count(end))
                self._rows[end] = Rows(self, end, self._ends, order, offsets, offsets.diff())
        return self._rows[end]


class Rows:
    """Node r's edges fill slots offsets[r] .. offsets[r + 1], in the order of their ids."""

    def __init__(
        self, graph: Graph, end: str, ends: Tensor, order: Tensor, offsets: Tensor, degrees: Tensor
    ) -> None:
        self.device, self.end, self.count = graph.device, end, graph.count(end)
        self.counts = {target: graph.count(target) for target in "uve"}
        self.offsets, self.degrees = offsets.to(self.device), degrees.to(self.device)
        self.host_offsets = offsets if offsets.device == _CPU else None  # to read with no wait
        self._ends, self._order = ends, order
        self._indexes = {"e": order.to(self.device)}

    def index(self, target: str) -> Tensor:
        """For each slot, its row of the data at `target`, as int32."""
        if target not in self._indexes:
            with outside_transforms():
                nodes = self._ends["uv".index(target)]
                self._indexes[target] = nodes.index_select(0, self._order).to(self.device)
        return self._indexes[target]

    @cached_property
    def schedule(self) -> tuple[Tensor, int]:
        return schedule_of(self.degrees)


def _grouped(nodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The stable argsort of `nodes` as int32, and where each node's run begins in it."""
    if nodes.is_cuda:
        ascending, order = nodes.sort(stable=True)
        every = torch.arange(count + 1, dtype=torch.int32, device=nodes.device)
        return order.int(), torch.searchsorted(ascending, every)
    if len(nodes) <= 2**14 and count <= 2**16:  # NumPy's radix sort starts sooner than scipy's sort
        ids, offsets = nodes.numpy(), np.zeros(count + 1, np.int64)
        np.bincount(ids, minlength=count).cumsum(out=offsets[1:])
        places = ids.astype(np.uint16).argsort(kind="stable").astype(np.int32)
        return torch.from_numpy(places), torch.from_numpy(offsets)
    # Turning a matrix with one entry a column into rows is a counting sort.
    columns = np.arange(len(nodes) + 1, dtype=np.int32)
    entries = np.ones(len(nodes), np.int8), nodes.numpy(), columns
    rows = sp.csc_matrix(entries, (count, len(nodes))).tocsr()
    return torch.from_numpy(rows.indices).int(), torch.from_numpy(rows.indptr).long()


def _uploaded(arrays: list[Tensor], device: torch.device) -> list[Tensor]:
    """Vectors of int32 or int64 with values below 2**31, sent to the device in one copy."""
    if device.type == "cuda":
        return _in_one_buffer(arrays, device)
    # torch_gcu keeps an int64 in 32 bits, so it would misread an int64 view of other memory.
    narrow = _in_one_buffer([array.int() for array in arrays], device)
    return [sent.to(array.dtype) for sent, array in zip(narrow, arrays)]


def _in_one_buffer(arrays: list[Tensor], device: torch.device) -> list[Tensor]:
    """Copies on the device that are views of one buffer, each on a boundary of 64 bytes."""
    words = [array.nbytes // 4 for array in arrays]
    starts = [0, *accumulate(count + -count % 16 for count in words)]

    def views(buffer: Tensor) -> list[Tensor]:
        places = zip(arrays, starts, words)
        return [buffer[start : start + count].view(array.dtype) for array, start, count in places]

    staged = torch.empty(
        starts[-1], dtype=torch.int32, device=_CPU, pin_memory=device.type == "cuda"
    )
    for view, array in zip(views(staged), arrays):
        view.copy_(array)
    return views(staged.to(device, non_blocking=device.type == "cuda"))


def graph_of(key: Tensor, num_src: int, num_dst: int) -> Graph | None:
    """The graph whose `key` this is, unless that has gone or `key` is a copy."""
    return _alive.get(_identity(key, num_src, num_dst))


def _identity(key: Tensor, num_src: int, num_dst: int) -> tuple[object, ...]:
    return key.device, key.data_ptr(), int(key.shape[1]), key.stride(), key.dtype, num_src, num_dst


def unwrapped(indices: Tensor) -> Tensor:
    """The tensor that holds the memory. Within torch.func, even integers are wrapped."""
    while torch._C._functorch.is_functorch_wrapped_tensor(indices):
        if torch._C._functorch.is_batchedtensor(indices):
            raise bad_argument(
                "vmap cannot map over node ids or segment lengths.",
                "Map over features only, or join the graphs into one.",
            )
        indices = torch._C._functorch.get_unwrapped(indices)
    return indices


def _restored(
    ends: Tensor, num_src: int, num_dst: int, device: torch.device, version: int = 1
) -> Graph:
    """Pickles name this function. The first ones state no version."""
    if version > _PICKLE_VERSION:
        raise bad_argument("A newer nbkit pickled this Graph.", "Upgrade nbkit to open it.")
    return Graph(ends[0], ends[1], num_src, num_dst, device=device)


def _named(device: torch.device | str | None) -> torch.device:
    """What torch means by `device`: with its index, and the default device for None."""
    return torch.empty(0, device=device).device


def _expanded(offsets: Tensor) -> Tensor:
    return torch.repeat_interleave(offsets.diff())


def _node_ids(name: str, given: ArrayLike | Tensor) -> Tensor:
    remedy = "Give a list, array or tensor of integers, one for each edge."
    if isinstance(given, Tensor):
        ids = unwrapped(given)
    else:
        try:
            array = np.array(given)
        except ValueError:
            raise bad_argument(f"{name} is ragged.", remedy) from None
        if array.size and array.dtype.kind not in "iu":
            raise bad_argument(f"{name} holds {array.dtype}.", remedy)
        ids = torch.from_numpy(array.astype(np.int64, copy=False))
    if ids.dim() != 1 or ids.layout is not torch.strided:
        raise bad_argument(f"{name} is not a dense vector: it is {list(ids.shape)}.", remedy)
    if len(ids) and (ids.is_floating_point() or ids.is_complex() or ids.dtype is torch.bool):
        raise bad_argument(f"{name} holds {ids.dtype}.", remedy)
    return ids


def _size(name: str, given: Any, lowest: int, highest: int) -> int:
    if lowest < 0:
        raise bad_argument(f"{name} names node {lowest:,}.", "Nodes are numbered from 0.")
    if not hasattr(given, "__index__") or not 0 <= operator.index(given) <= MOST_NODES:
        raise bad_argument(
            f"A graph cannot have {given!r} nodes.",
            f"It has 0 to {MOST_NODES:,} at each end. Number them 0, 1, 2... without gaps.",
        )
    if highest >= given:
        raise bad_argument(
            f"{name} names node {highest:,}, but num_{name} is {given:,}.",
            f"Nodes are numbered from 0. Raise num_{name}, or fix the edges.",
        )
    return operator.index(given)


def _not_a(wanted: str, given: object) -> Exception:
    return bad_argument(
        f"This {type(given).__name__} is not a {wanted}.",
        "For lists of edges, use Graph(src, dst).",
    )
