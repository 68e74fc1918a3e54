"""A directed graph for `nbkit.ops`, validated once so that kernels can trust it.

Data lives at one of three targets, named as in DGL: "u" for the source nodes, "v" for the
destination nodes and "e" for the edges.
"""

from __future__ import annotations

import operator
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nbkit.csr import MOST_NODES, schedule_of
from nbkit.errors import bad_argument

_alive: WeakValueDictionary[tuple[object, ...], Graph] = WeakValueDictionary()


class Graph:
    """Edge i goes from node src[i] to node dst[i]. Parallel edges each count.

    Without sizes the graph is square and just large enough. It lives on `device`, by default
    where `src` is, and never changes.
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
        sources, destinations = _node_ids("src", src), _node_ids("dst", dst)
        if len(sources) != len(destinations) or len(sources) > MOST_NODES:
            raise bad_argument(
                f"src has {len(sources):,} entries and dst has {len(destinations):,}.",
                f"Give one of each for every edge, and at most {MOST_NODES:,} edges.",
            )
        device = sources.device if device is None else torch.device(device)
        # Of the accelerators, only GPUs are known to sort integers well.
        sorter = device if device.type == "cuda" else torch.device("cpu")
        ends = torch.stack([sources.to(sorter).long(), destinations.to(sorter).long()])
        lowest, highest, ascending = [0, 0], [-1, -1], [1, 1]
        if len(sources):
            facts = ends.amin(1), ends.amax(1), (ends[:, 1:] >= ends[:, :-1]).all(1).long()
            lowest, highest, ascending = torch.stack(facts).tolist()
        if num_dst is None:
            num_dst = max(highest) + 1 if num_src is None else num_src
        self.num_src = _size("src", num_dst if num_src is None else num_src, lowest[0], highest[0])
        self.num_dst = _size("dst", num_dst, lowest[1], highest[1])
        self.num_edges = len(sources)
        self.sorted_by = [end for end, ordered in zip("uv", ascending) if ordered]
        self._ends = ends.int()
        self.key = self._ends.to(device)  # [2, edges]; stands for the graph in compiled code
        self.device = self.key.device
        self._rows: dict[str, Rows] = {}
        _alive[_identity(self.key, self.num_src, self.num_dst)] = self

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

    def to(self, device: torch.device | str) -> Graph:
        if torch.empty(0, device=device).device == self.device:
            return self
        src, dst = self._ends
        return Graph(src, dst, self.num_src, self.num_dst, device=device)

    def __repr__(self) -> str:
        sizes = f"num_src={self.num_src}, num_dst={self.num_dst}, num_edges={self.num_edges}"
        return f"Graph({sizes}, device='{self.device}')"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._ends.cpu(), self.num_src, self.num_dst, self.device)

    # The rest is for the kernels.

    def count(self, target: str) -> int:
        return {"u": self.num_src, "v": self.num_dst, "e": self.num_edges}[target]

    def index(self, target: str) -> Tensor | None:
        """For each edge, its row of the data at `target`. None stands for 0, 1, 2..."""
        return None if target == "e" else self.key["uv".index(target)]

    def rows(self, end: str) -> Rows:
        """The edges grouped by their node at `end`."""
        if end not in self._rows:
            self._rows[end] = Rows(self, end)
        return self._rows[end]


class Rows:
    """Node r's edges fill slots offsets[r] .. offsets[r + 1], in the order of their ids."""

    def __init__(self, graph: Graph, end: str) -> None:
        self.device, self.count = graph.device, graph.count(end)
        self.counts = {target: graph.count(target) for target in "uve"}
        self._ends = graph._ends
        self._order, offsets = _grouped(self._ends["uv".index(end)], self.count)
        self.offsets, self.degrees = offsets.to(self.device), offsets.diff().to(self.device)
        self.end = end
        self._indexes = {"e": self._order.to(self.device)}

    def index(self, target: str) -> Tensor:
        """For each slot, its row of the data at `target`, as int32."""
        if target not in self._indexes:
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
    # Turning a matrix with one entry a column into rows is a counting sort.
    columns = np.arange(len(nodes) + 1, dtype=np.int32)
    entries = np.ones(len(nodes), np.int8), nodes.numpy(), columns
    rows = sp.csc_matrix(entries, (count, len(nodes))).tocsr()
    return torch.from_numpy(rows.indices).int(), torch.from_numpy(rows.indptr).long()


def graph_of(key: Tensor, num_src: int, num_dst: int) -> Graph:
    """The graph whose `key` this is; if that has gone or `key` is a copy, an equal one."""
    found = _alive.get(_identity(key, num_src, num_dst))
    return Graph(key[0], key[1], num_src, num_dst) if found is None else found


def _identity(key: Tensor, num_src: int, num_dst: int) -> tuple[object, ...]:
    return key.device, key.data_ptr(), key.shape, key.stride(), key.dtype, num_src, num_dst


def _restored(ends: Tensor, num_src: int, num_dst: int, device: torch.device) -> Graph:
    return Graph(ends[0], ends[1], num_src, num_dst, device=device)


def _expanded(offsets: Tensor) -> Tensor:
    return torch.repeat_interleave(offsets.diff())


def _node_ids(name: str, given: ArrayLike | Tensor) -> Tensor:
    remedy = "Give a list, array or tensor of integers, one for each edge."
    if isinstance(given, Tensor):
        ids = given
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
