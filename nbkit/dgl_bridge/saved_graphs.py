"""Let `torch.load` read DGL's graphs with `weights_only` on.

DGL's own classes are not safe to allow: their pickles call `getattr`, and libdgl trusts the bytes
that they hand it. So their names stand for inert classes here, which only keep what the file
gives them. A graph is then built anew from its checked edges and features.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pickle import UnpicklingError
from typing import Any, ClassVar

import dgl
import torch
from dgl import graph_index, heterograph_index
from dgl.frame import Frame
from dgl.heterograph import DGLBlock
from torch import Tensor

from nbkit.hooks.older_torch import loading
from nbkit.hooks.patches import Patches

PATCHES = Patches("Let torch.load read DGL's graphs while `weights_only` stays on.")

_COO, _CSR = 1, 2  # libdgl's SparseFormat


class _Part:
    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Graph:
    """The unpickler keeps the object that it made, so this one becomes the graph."""

    kind: ClassVar[type] = dgl.DGLGraph

    def __setstate__(self, state: dict[str, Any]) -> None:
        calls = loading.WHEN_LOADED.get()
        assert calls is not None
        calls.append(partial(self._become, self.kind, state))

    def _become(self, kind: type, state: dict[str, Any]) -> None:
        try:
            graph = _built(kind, state)
        except Exception as failure:
            raise UnpicklingError("A DGL graph in this file is damaged, or unusual.") from failure
        self.__class__, self.__dict__ = kind, vars(graph)


class _Block(_Graph):
    kind = DGLBlock


def _new_part(*arguments: object) -> _Part:
    return _Part()


def _getattr(owner: object, name: object) -> Any:
    """A feature's scheme is pickled as a call of this method. It is inferred again."""
    if owner is not _Part or name != "_reconstruct_scheme":
        raise UnpicklingError("Unsupported global: GLOBAL getattr was not an allowed global.")
    return _new_part


_GLOBALS = {
    "builtins.getattr": _getattr,
    "dgl._ffi.object._new_object": _new_part,
    "dgl.frame.Column": _Part,
    "dgl.frame.Frame": _Part,
    "dgl.frame.Scheme": _Part,
    "dgl.heterograph.DGLBlock": _Block,
    "dgl.heterograph.DGLGraph": _Graph,
    "dgl.heterograph.DGLHeteroGraph": _Graph,
    "dgl.heterograph_index.HeteroGraphIndex": _Part,
    "dgl.heterograph_index.HeteroPickleStates": _Part,
    "dgl.init.zero_initializer": _Part,  # the default, so it is left out
}


@PATCHES.around(loading, "plain_data")
def _with_graphs(original: Any, theirs: loading.Globals) -> loading.Globals:
    """A program that allows any of these itself gets DGL's own classes, and none of ours."""
    stands_aside = loading.WHEN_LOADED.get() is None or any(name[:4] == "dgl." for name in theirs)
    return {**original(theirs), **({} if stands_aside else _GLOBALS)}


def _built(kind: type, state: dict[str, Any]) -> Any:
    sources, destinations = state["_srctypes_invmap"], state["_dsttypes_invmap"]
    relations = [(sources[u], destinations[v]) for u, _, v in state["_canonical_etypes"]]
    version, meta, arrays = state["_graph"].state.state
    # `meta` ends with the node counts, a byte for pinning, and 6 for each COO or 5 for each CSR.
    formats_at, types = len(meta) - (8 * len(relations) - len(arrays)), len(state["_ntypes"])
    counts_at = formats_at - (version >= 2) - 8 * (types + 1)
    stated_types, *counts = struct.unpack_from(f"<{types + 1}q", meta, counts_at)
    edges = list(_edges(meta[formats_at:], arrays))
    _expect(stated_types == types and min(counts) >= 0 and len(edges) == len(relations))
    node_frames = _frames(state["_node_frames"], counts)
    edge_frames = _frames(state["_edge_frames"], [len(src) for src, _ in edges])
    index = _index(relations, edges, counts).copy_to(dgl.utils.to_dgl_context(arrays[0].device))
    ntypes = (list(sources), list(destinations)) if kind is DGLBlock else state["_ntypes"]
    graph = kind(index, ntypes, state["_etypes"], node_frames, edge_frames)
    _expect_sums(state["_batch_num_nodes"], graph.num_nodes)
    _expect_sums(state["_batch_num_edges"], graph.num_edges)
    for name, value in state.items():  # the batch's sizes, and attributes that the program added
        if name in ("_batch_num_nodes", "_batch_num_edges") or not hasattr(graph, name):
            setattr(graph, name, value)
    return graph


def _frames(parts: list[_Part], lengths: list[int]) -> list[Any]:
    _expect(len(parts) == len(lengths))
    frames = []
    for part, rows in zip(parts, lengths):
        data = {name: column.state["storage"] for name, column in part.state["_columns"].items()}
        _expect(all(isinstance(x, Tensor) and len(x) == rows for x in data.values()))
        frames.append(Frame(data, rows))
    return frames


def _edges(listed: bytearray, arrays: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Each relation's sources and destinations, in the order of the edge IDs."""
    formats, remaining = io.BytesIO(listed), [array.detach().cpu() for array in reversed(arrays)]
    while code := formats.read(4):
        (form,) = struct.unpack("<i", code)
        _expect(form in (_COO, _CSR))
        formats.read(2 if form == _COO else 1)  # whether it is sorted
        rows, columns = remaining.pop(), remaining.pop()
        if form == _CSR:
            ids, rows = remaining.pop(), torch.repeat_interleave(rows.diff())
            order = ids.argsort() if len(ids) else slice(None)
            rows, columns = rows[order], columns[order]
        yield [rows.contiguous().clone(), columns.contiguous().clone()]  # shared with nothing else


def _index(relations: list[tuple[int, int]], edges: list[list[Tensor]], counts: list[int]) -> Any:
    dtype, units = edges[0][0].dtype, []
    _expect(dtype in (torch.int32, torch.int64) and max(counts) <= torch.iinfo(dtype).max)
    for types, ends in zip(relations, edges):
        for ntype, ids in zip(types, ends):
            _expect(ntype >= 0 and ids.dtype is dtype and ids.shape == (len(ends[0]),))
            _expect(bool(((ids >= 0) & (ids < counts[ntype])).all()))
        sizes = [counts[ntype] for ntype in types]
        units.append(
            heterograph_index.create_unitgraph_from_coo(
                len(set(types)), *sizes, *ends, ["coo", "csr", "csc"]
            )
        )
    sources, destinations = zip(*relations)
    metagraph = graph_index.from_coo(len(counts), list(sources), list(destinations), True)
    sizes = dgl.utils.toindex(counts, "int64")
    return heterograph_index.create_heterograph_from_relations(metagraph, units, sizes)


def _expect_sums(batch: dict[Any, Tensor] | None, count: Callable[[Any], int]) -> None:
    for key, sizes in (batch or {}).items():
        _expect(min(sizes.tolist(), default=0) >= 0 and sum(sizes.tolist()) == count(key))


def _expect(condition: bool) -> None:
    if not condition:
        raise ValueError
