"""Pick some of the edges of each node."""

from __future__ import annotations

import ctypes
from ctypes import c_double, c_int64, c_uint64, c_void_p

import numpy as np
import torch
from torch import Tensor

from nbkit.backends.abi import structure
from nbkit.backends.cases import Inputs
from nbkit.backends.families.sampling import reference
from nbkit.backends.families.sampling.operands import (
    GPU_BLOCK,
    REFUSED,
    Candidates,
    Picks,
    Refused,
)
from nbkit.backends.family import Answers, Backend
from nbkit.backends.library import Library

INTEGERS = (torch.int32, torch.int64)
WEIGHTS = (torch.float32, torch.float64, torch.uint8, torch.bool)
MOST_FOR_FLOYD = 128  # its time grows with the square of the fan-out
MOST_PADDING = 2**24  # edges; beyond that, a wait for the exact size costs little

VECTOR = structure("Vector", ("data", c_void_p), ("length bytes", c_int64))
PickArgs = structure(
    "PickArgs",
    ("offsets neighbors edge_ids weights", VECTOR),
    ("zero_weight", c_double),
    ("nodes", c_void_p),
    ("rows fanout replace", c_int64),
    ("key", c_uint64),
    ("starts totals owners edges found", c_void_p),
)


class Picker(Backend):
    def pick(
        self,
        among: Candidates,
        nodes: Tensor,
        fanout: int,
        replace: bool = False,
        key: int = 0,
        may_pad: bool = False,
    ) -> Picks:
        """Up to `fanout` edges of each of `nodes`, or all for -1. May raise `Refused`.

        With `may_pad`, a GPU is not waited for. The vectors by edge may then end in padding, and
        `relabel`, given offsets[-1:] as its count, finds the size or the refusal.
        """
        self._expect_vector("offsets", among.offsets, None, INTEGERS)
        self._expect_vector("neighbors", among.neighbors, None, INTEGERS)
        self._expect_vector("edge_ids", among.edge_ids, len(among.neighbors), INTEGERS)
        self._expect_vector("weights", among.weights, None, WEIGHTS)
        self._expect("nodes", nodes, (None,), torch.int64)
        if not -1 <= fanout < REFUSED or len(nodes) >= REFUSED or not 0 <= key < 2**64:
            raise ValueError(f"cannot pick {fanout} edges of {len(nodes)} nodes with key {key}")
        by_weight = among.weights is not None or (fanout > MOST_FOR_FLOYD and not replace)
        kind = "weighted_edges" if by_weight else "edges"
        if library := self.library_for(f"pick_{kind}"):
            return _launch(library, kind, among, nodes, fanout, replace, key, may_pad)
        pick = reference.pick_by_weight if by_weight else reference.pick_uniformly
        return pick(among, nodes, fanout, replace, key)

    def _expect_vector(
        self, name: str, vector: Tensor | None, length: int | None, dtypes: tuple[torch.dtype, ...]
    ) -> None:
        if vector is not None:
            dtype = vector.dtype if vector.dtype in dtypes else dtypes[0]
            self._expect(name, vector, (length,), dtype)


def _launch(
    library: Library,
    kind: str,
    among: Candidates,
    nodes: Tensor,
    fanout: int,
    replace: bool,
    key: int,
    may_pad: bool,
) -> Picks:
    p, rows = library.address, len(nodes)

    def vector(given: Tensor | None) -> ctypes.Structure:
        return VECTOR() if given is None else VECTOR(p(given), len(given), given.element_size())

    starts, totals = nodes.new_empty(rows + 1), nodes.new_empty(rows // GPU_BLOCK + 1)
    args = PickArgs(
        offsets=vector(among.offsets),
        neighbors=vector(among.neighbors),
        edge_ids=vector(among.edge_ids),
        weights=vector(among.weights),
        zero_weight=among.zero_weight,
        nodes=p(nodes),
        rows=rows,
        fanout=fanout,
        replace=replace,
        key=key,
        starts=p(starts),
        totals=p(totals),
    )
    library.call(f"nb_count_{kind}", args)
    room = rows * fanout
    if nodes.is_cpu or not (may_pad and 0 <= room <= MOST_PADDING):
        room = int(starts[-1])
        if room >= REFUSED:
            raise Refused
    picks = Picks(starts, nodes.new_empty(room), nodes.new_empty(room), nodes.new_empty(room))
    args.owners, args.edges, args.found = p(picks.owners), p(picks.edges), p(picks.neighbors)
    library.call(f"nb_pick_{kind}", args)
    return picks


def pick_cases(backend: Picker, inputs: Inputs, heads: int, width: int) -> Answers:
    rows = inputs.graph.rows("v")
    narrow = Candidates(rows.offsets.int(), rows.index("u"), rows.index("e"))
    wide = Candidates(rows.offsets, rows.index("u").long())
    weights = inputs.floats(inputs.rng.choice([0, 0.25, 1, 3], len(wide.neighbors)))
    nodes = inputs.integers(np.r_[2, np.arange(rows.count)]).long()
    for name, among in (
        ("int32", narrow),
        ("int64", wide),
        ("weights", wide._replace(weights=weights)),
    ):
        for fanout, replace in (width, False), (width, True), (-1, False):
            picks = backend.pick(among, nodes, fanout, replace, key=2**63 + width)
            yield f"pick {fanout} of {name}, replace={replace},", torch.cat(picks)
