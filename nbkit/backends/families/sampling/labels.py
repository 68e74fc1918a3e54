"""Number nodes in the order of their first appearance."""

from __future__ import annotations

from ctypes import c_int64, c_void_p

import torch
from torch import Tensor

from nbkit.backends.abi import structure
from nbkit.backends.cases import Inputs
from nbkit.backends.families.sampling import reference
from nbkit.backends.families.sampling.operands import GPU_BLOCK, REFUSED, Labels, Refused
from nbkit.backends.family import Answers, Backend
from nbkit.backends.library import Library

RelabelArgs = structure(
    "RelabelArgs",
    ("nodes roots", c_void_p),
    ("known", c_int64),
    ("found found_roots count", c_void_p),
    ("room", c_int64),
    ("table", c_void_p),
    ("capacity", c_int64),
    ("entries ranks totals sizes", c_void_p),
)


class Relabeler(Backend):
    def relabel(
        self,
        known: Tensor,
        found: Tensor,
        roots: tuple[Tensor, Tensor] | None = None,
        count: Tensor | None = None,
    ) -> Labels:
        """Append to `known` what it lacks of `found`, which may be overwritten.

        `roots` has the roots of both, and nodes with different roots then differ. `count` holds
        the length of `found` without its padding. May raise `Refused`.
        """
        self._expect("known", known, (None,), torch.int64)
        self._expect("found", found, (None,), torch.int64)
        self._expect("count", count, (1,), torch.int64)
        for nodes, of_nodes in zip((known, found), roots or ()):
            self._expect("roots", of_nodes, (len(nodes),), torch.int64)
        if len(known) + len(found) >= REFUSED:
            raise Refused
        if library := self.library_for("relabel"):
            return _launch(library, known, found, roots, count)
        return reference.relabel(known, found, roots)  # only a kernel pads


def _launch(
    library: Library,
    known: Tensor,
    found: Tensor,
    roots: tuple[Tensor, Tensor] | None,
    count: Tensor | None,
) -> Labels:
    p, room = library.address, len(found)

    def with_room(vector: Tensor) -> Tensor:
        longer = vector.new_empty(len(vector) + room)
        longer[: len(vector)] = vector
        return longer

    nodes, all_roots = with_room(known), with_room(roots[0]) if roots else None
    capacity = min(2 << len(nodes).bit_length(), REFUSED)
    on_gpu = 0 if library.is_for_cpu else room
    table, entries = (known.new_empty(size, dtype=torch.int32) for size in (capacity, on_gpu))
    ranks, totals, sizes = (known.new_empty(n + 1) for n in (on_gpu, on_gpu // GPU_BLOCK, 0))
    args = RelabelArgs(
        nodes=p(nodes),
        roots=p(all_roots),
        known=len(known),
        found=p(found),
        found_roots=p(roots[1]) if roots else None,
        count=p(count),
        room=room,
        table=p(table),
        capacity=capacity,
        entries=p(entries),
        ranks=p(ranks),
        totals=p(totals),
        sizes=p(sizes),
    )
    library.call("nb_relabel", args)
    edges, size = divmod(int(sizes), 2**32)
    if edges < 0:
        raise Refused
    kept_roots = None if all_roots is None else all_roots[:size].clone()
    return Labels(nodes[:size].clone(), kept_roots, found[:edges])


def relabel_cases(backend: Relabeler, inputs: Inputs, heads: int, width: int) -> Answers:
    def drawn(bound: int, count: int) -> Tensor:
        return inputs.integers(inputs.rng.integers(bound, size=count)).long()

    for name, spacing in ("dense", 1), ("sparse", 2**20 + 1):
        known, found = drawn(9 * width, 20) * spacing, drawn(9 * width, 600) * spacing
        nodes, _, labels = backend.relabel(known, found)
        yield f"relabel {name} ids", torch.cat([nodes, labels])
    nodes, roots, labels = backend.relabel(
        drawn(width, 20), drawn(width, 600), (drawn(5, 20), drawn(5, 600))
    )
    assert roots is not None
    yield "relabel with roots", torch.cat([nodes, roots, labels])
