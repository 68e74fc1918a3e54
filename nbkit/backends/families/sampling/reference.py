"""The sampling primitives in plain torch. They give the kernels' samples; see csrc/sampling.h."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.backends import splitmix
from nbkit.backends.families.sampling.operands import REFUSED, Candidates, Labels, Picks, Refused
from nbkit.backends.family import CPU
from nbkit.backends.reference import owners_of

_STEPS = REFUSED - 1  # of a random fraction


def pick_uniformly(among: Candidates, nodes: Tensor, fanout: int, replace: bool, key: int) -> Picks:
    begins, degrees = slots_of(among, nodes)
    offsets, owners, ranks = runs(_picks_among(degrees, fanout, replace))
    if replace and fanout >= 0:
        ranks = _draw(key, owners, ranks, degrees[owners])
    elif fanout > 0 and len(rows := (degrees > fanout).nonzero()):  # a column
        steps = torch.arange(fanout, device=nodes.device)
        last = degrees[rows] - fanout + steps
        picks = _draw(key, rows, steps, last + 1)
        for j in range(1, fanout):
            is_taken = (picks[:, :j] == picks[:, j, None]).any(1)
            picks[:, j] = torch.where(is_taken, last[:, j], picks[:, j])
        ranks[offsets[rows] + steps] = picks
    return _followed(among, offsets, owners, begins[owners] + ranks)


def pick_by_weight(among: Candidates, nodes: Tensor, fanout: int, replace: bool, key: int) -> Picks:
    """Float32 cannot add up a batch's weights, so a device without float64 lets the host choose."""
    begins, degrees = slots_of(among, nodes)
    _, owners, ranks = runs(degrees)
    slots = begins[owners] + ranks
    chooser = nodes.device if nodes.is_cuda else CPU
    weights = _weights_at(among, slots, chooser)
    positive = weights.nonzero()[:, 0]
    weights, owners, ranks = weights[positive], *(x.to(chooser)[positive] for x in (owners, ranks))
    counts = torch.bincount(owners, minlength=len(nodes))
    firsts = counts.cumsum(0) - counts
    offsets, rows, steps = runs(_picks_among(counts, fanout, replace))
    if replace and fanout >= 0:  # row i's weights are laid end to end over i .. i + 1
        totals = weights.new_zeros(len(nodes)).index_add_(0, owners, weights)
        points = (counts > 0).cumsum(0)[rows] - 1 + _fraction(key, rows, steps)
        chosen = torch.searchsorted((weights / totals[owners]).cumsum(0), points)
        chosen = chosen.clamp(firsts[rows], (firsts + counts - 1)[rows])  # against rounding
    else:  # the first to ring of exponential clocks
        times = -(1 - _fraction(key, owners, ranks)).log() / weights
        chosen = sorted_by(owners, times)[firsts[rows] + steps].sort().values
    offsets, rows, chosen = (x.to(nodes.device) for x in (offsets, rows, positive[chosen]))
    return _followed(among, offsets, rows, slots[chosen])


def relabel(known: Tensor, found: Tensor, roots: tuple[Tensor, Tensor] | None) -> Labels:
    nodes, all_roots = torch.cat([known, found]), torch.cat(roots) if roots else None
    if not len(found):
        return Labels(nodes, all_roots, found)
    keys = [nodes] if all_roots is None else [all_roots, nodes]
    order, places = sorted_by(*keys), torch.arange(len(nodes), device=nodes.device)
    starts_run = places == 0
    for key in keys:
        ascending = key[order]
        starts_run[1:] |= ascending[1:] != ascending[:-1]
    earliest = torch.empty_like(order)
    earliest[order] = order[starts_run][starts_run.cumsum(0) - 1]
    is_kept = (earliest == places) | (places < len(known))
    labels = (is_kept.cumsum(0) - 1)[earliest[len(known) :]]
    return Labels(nodes[is_kept], None if all_roots is None else all_roots[is_kept], labels)


def slots_of(among: Candidates, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Each node's first slot and its degree."""
    if bool(((nodes < 0) | (nodes >= len(among.offsets) - 1)).any()):
        raise Refused
    begins, ends = among.offsets[nodes].long(), among.offsets[nodes + 1].long()
    if bool(((begins < 0) | (ends < begins) | (ends > len(among.neighbors))).any()):
        raise Refused
    return begins, ends - begins


def runs(counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For runs of these lengths: their offsets, and each place's run and rank in that run."""
    offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    total = int(offsets[-1])
    if not 0 <= total < REFUSED:
        raise Refused
    owners = owners_of(offsets[1:], total)
    return offsets, owners, torch.arange(total, device=counts.device) - offsets[owners]


def sorted_by(*keys: Tensor) -> Tensor:
    """The stable order by the first key, then the next. No key is packed into 64 bits."""
    order = keys[-1].argsort(stable=True)
    for key in keys[-2::-1]:
        order = order[key[order].argsort(stable=True)]
    return order


def _picks_among(candidates: Tensor, fanout: int, replace: bool) -> Tensor:
    if fanout < 0:
        return candidates
    return candidates.clamp(max=1) * fanout if replace else candidates.clamp(max=fanout)


def _followed(among: Candidates, offsets: Tensor, owners: Tensor, slots: Tensor) -> Picks:
    edges = slots if among.edge_ids is None else among.edge_ids[slots].long()
    return Picks(offsets, owners, edges, among.neighbors[slots].long())


def _weights_at(among: Candidates, slots: Tensor, device: torch.device) -> Tensor:
    if among.weights is None:
        return torch.ones(len(slots), dtype=torch.float64, device=device)
    ids = slots if among.edge_ids is None else among.edge_ids[slots].long()
    if bool(((ids < 0) | (ids >= len(among.weights))).any()):
        raise Refused
    weights = among.weights[ids].to(device).double()
    if not bool(((weights >= 0) & weights.isfinite()).all()):
        raise Refused
    return weights.masked_fill_(weights == 0, among.zero_weight)


def _draw(key: int, rows: Tensor, steps: Tensor, bounds: Tensor | int) -> Tensor:
    """Where 64-bit products do not wrap round, as on a GCU, the host draws the same numbers."""
    drawer = rows.device if splitmix.works_on(rows.device) else CPU
    if isinstance(bounds, Tensor):
        bounds = bounds.to(drawer)
    counters = (rows.to(drawer) << 32) + steps.to(drawer)
    return splitmix.draw(splitmix.key_of(key, drawer), counters, bounds).to(rows.device)


def _fraction(key: int, rows: Tensor, steps: Tensor) -> Tensor:
    return (_draw(key, rows, steps, _STEPS).double() + 0.5) * (1 / _STEPS)
