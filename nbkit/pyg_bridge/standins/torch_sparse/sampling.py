"""The samplers: three TorchScript functions, and the operators that PyG's loaders call.

`colptr` and `row` hold each node's incoming edges, and `rowptr` and `col` its outgoing ones.
"""

from typing import Any, Optional

import torch
from torch import Tensor

from nbkit.backends.families.sampling.reference import sorted_by
from nbkit.errors import bad_argument
from nbkit.ops.sampling import Adjacency, Picks, edges_among, relabel, sample_block, sample_edges
from nbkit.pyg_bridge.standins.neighborhoods import ONLY, Neighborhood, Relation, entry, times_of
from nbkit.pyg_bridge.standins.operators import Operators
from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor

ByName = dict[str, Tensor]
TypedSample = tuple[ByName, ByName, ByName, ByName]  # nodes, rows, columns and edge ids

_OPERATORS = Operators("torch_sparse")
_BY_NAME = "Dict(str, Tensor)"
_TYPED_GRAPH = (
    f"str[] node_types, (str, str, str)[] edge_types, {_BY_NAME} colptr_dict, "
    f"{_BY_NAME} row_dict, {_BY_NAME} input_node_dict, Dict(str, int[]) num_neighbors_dict"
)
_TYPED_SAMPLE = f"({_BY_NAME}, {_BY_NAME}, {_BY_NAME}, {_BY_NAME})"
_HGT_FANOUT = 50  # HGT looks at no more of a node's edges of one type


def sample(src: SparseTensor, num_neighbors: int, subset: Optional[Tensor] = None) -> Tensor:
    """A matrix with so many columns of each row's entries, drawn with replacement.

    It draws as torch_sparse does, so one seed gives the same matrix.
    """
    rowptr, col, _ = src.csr()
    begins, degrees = rowptr[:-1], rowptr.diff()
    if subset is not None:
        begins, degrees = begins[subset], degrees[subset]
    fractions = torch.rand([len(begins), num_neighbors], device=col.device)
    columns: Tensor = col[begins[:, None] + (fractions * degrees[:, None]).long()]
    return columns


def sample_adj(
    src: SparseTensor, subset: Tensor, num_neighbors: int, replace: bool = False
) -> tuple[SparseTensor, Tensor]:
    """Some entries of the rows in `subset`, and the node that each new column stands for."""
    rowptr, col, value = src.csr()
    rowptr, col, nodes, edges = torch.ops.torch_sparse.sample_adj(
        rowptr, col, subset, num_neighbors, replace
    )
    if value is not None:
        value = value[edges]
    return SparseTensor(None, rowptr, col, value, (len(subset), len(nodes)), True), nodes


def saint_subgraph(src: SparseTensor, node_idx: Tensor) -> tuple[SparseTensor, Tensor]:
    """The subgraph that those nodes induce, and the numbers of its entries in `src`."""
    rowptr, col, value = src.csr()
    row, col, edges = torch.ops.torch_sparse.saint_subgraph(
        node_idx, rowptr, src.storage.row(), col
    )
    if value is not None:
        value = value[edges]
    return SparseTensor(row, None, col, value, (len(node_idx), len(node_idx)), True), edges


@_OPERATORS.define(
    "saint_subgraph(Tensor idx, Tensor rowptr, Tensor row, Tensor col) -> (Tensor, Tensor, Tensor)"
)
def _induced(
    nodes: Tensor, rowptr: Tensor, row: Tensor, col: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    picks = edges_among(sample_edges(Adjacency(rowptr, col), nodes, -1), nodes)
    return picks.owners, _last_places(nodes, picks.neighbors), picks.edges


@_OPERATORS.define(
    "sample_adj(Tensor rowptr, Tensor col, Tensor idx, int num_neighbors, bool replace) "
    "-> (Tensor, Tensor, Tensor, Tensor)"
)
def _sorted_block(
    rowptr: Tensor, col: Tensor, nodes: Tensor, fanout: int, replace: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    block = sample_block(Adjacency(rowptr, col), nodes, max(fanout, -1), replace=replace)
    columns = _last_places(nodes, block.src)
    order = sorted_by(block.dst, columns)
    return block.offsets, columns[order], block.nodes, block.edges[order]


@_OPERATORS.define("relabel(Tensor col, Tensor idx) -> (Tensor, Tensor)")
def _relabel(col: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    nodes, _, places = relabel(known, col)
    return _last_places(known, places), nodes


@_OPERATORS.define(
    "relabel_one_hop(Tensor rowptr, Tensor col, Tensor? value, Tensor idx, bool bipartite) "
    "-> (Tensor, Tensor, Tensor?, Tensor)"
)
def _whole_block(
    rowptr: Tensor, col: Tensor, value: Optional[Tensor], nodes: Tensor, bipartite: bool
) -> tuple[Tensor, Tensor, Optional[Tensor], Tensor]:
    block = sample_block(Adjacency(rowptr, col), nodes, -1)
    empty_rows = 0 if bipartite else len(block.nodes) - len(nodes)
    offsets = torch.cat([block.offsets, block.offsets[-1:].expand(empty_rows)])
    value = None if value is None else value[block.edges]
    return offsets, _last_places(nodes, block.src), value, block.nodes


def _last_places(known: Tensor, places: Tensor) -> Tensor:
    """Where `known` repeats a node, these operators number it by its last place, not its first."""
    if not len(known):
        return places
    lasts = len(known) - 1 - relabel(known.flip(0), known).labels
    return torch.where(places < len(known), lasts[places.clamp(max=len(known) - 1)], places)


@_OPERATORS.define(
    "neighbor_sample(Tensor colptr, Tensor row, Tensor input_node, int[] num_neighbors, "
    "bool replace, bool directed) -> (Tensor, Tensor, Tensor, Tensor)"
)
def _neighbors(
    colptr: Tensor, row: Tensor, seeds: Tensor, fanouts: list[int], replace: bool, directed: bool
) -> tuple[Tensor, ...]:
    relations = {ONLY: Relation(ONLY, ONLY, Adjacency(colptr, row), fanouts)}
    found = Neighborhood([ONLY], relations, {ONLY: seeds}).grow(len(fanouts), replace)
    return tuple(each[ONLY] for each in _typed_sample(found, relations, directed))


@_OPERATORS.define(
    f"hetero_neighbor_sample({_TYPED_GRAPH}, int num_hops, bool replace, bool directed) "
    f"-> {_TYPED_SAMPLE}"
)
def _typed_neighbors(*arguments: Any) -> TypedSample:
    without_times: list[Any] = [*arguments[:6], None, *arguments[6:]]
    return _temporal_neighbors(*without_times)


@_OPERATORS.define(
    f"hetero_temporal_neighbor_sample({_TYPED_GRAPH}, {_BY_NAME} node_time_dict, int num_hops, "
    f"bool replace, bool directed) -> {_TYPED_SAMPLE}"
)
def _temporal_neighbors(
    node_types: list[str],
    edge_types: list[tuple[str, str, str]],
    colptrs: ByName,
    rows: ByName,
    seeds: ByName,
    fanouts: dict[str, list[int]],
    node_times: Optional[ByName],
    hops: int,
    replace: bool,
    directed: bool,
) -> TypedSample:
    times = None
    if node_times is not None and seeds:
        if not directed:
            raise bad_argument("Temporal sampling requires 'directed' sampling.", "Pass True.")
        times = torch.cat([times_of(v, entry(node_times, k, "times")) for k, v in seeds.items()])
    relations = {}
    for name, (source, _, target) in sorted(("__".join(each), each) for each in edge_types):
        # Without replacement, torch_sparse samples first and then drops what is too late.
        known = (node_times or {}).get(source)
        before, after = (known, None) if replace else (None, known)
        arrays = entry(colptrs, name, "colptr"), entry(rows, name, "row")
        adjacency = Adjacency(*arrays, node_times=before)
        relations[name] = Relation(target, source, adjacency, fanouts.get(name, [0] * hops), after)
    found = Neighborhood(node_types, relations, seeds, times is not None, times)
    return _typed_sample(found.grow(hops, replace), relations, directed)


def _typed_sample(
    found: Neighborhood, relations: dict[str, Relation], directed: bool
) -> TypedSample:
    """Unless `directed`, it has all the edges among the sampled nodes."""
    rows, columns, edges = {}, {}, {}
    for name, relation in relations.items():
        if directed:
            columns[name], rows[name], edges[name] = found.edges(name)
        else:
            _, columns[name], edges[name], rows[name] = _between(found.nodes, relation, -1)
    return found.nodes, rows, columns, edges


def _between(nodes: ByName, relation: Relation, fanout: int) -> Picks:
    picks = sample_edges(relation.adjacency, nodes[relation.owner], fanout)
    return edges_among(picks, nodes[relation.neighbor])


@_OPERATORS.define(
    f"hgt_sample({_BY_NAME} colptr_dict, {_BY_NAME} row_dict, {_BY_NAME} input_node_dict, "
    f"Dict(str, int[]) num_samples_dict, int num_hops) -> {_TYPED_SAMPLE}"
)
def _hgt_sample(
    colptrs: ByName, rows: ByName, seeds: ByName, counts: dict[str, list[int]], hops: int
) -> TypedSample:
    """Algorithms 1 and 2 of Hu et al., Heterogeneous Graph Transformer (2020)."""
    relations = {}
    for name, colptr in colptrs.items():
        source, _, target = name.split("__")[:3]
        relations[name] = Relation(target, source, Adjacency(colptr, entry(rows, name, "row")), ())
    newest = Neighborhood(counts, relations, seeds).nodes
    if any(len(each) < hops or min(each, default=0) < 0 for each in counts.values()):
        raise bad_argument(
            f"num_samples is {counts}.", f"Give each type {hops} counts of 0 or more."
        )
    budgets = {kind: _Budget(nodes) for kind, nodes in newest.items()}
    for hop in range(hops):
        for relation in relations.values():
            budgets[relation.neighbor].add(relation.adjacency, newest[relation.owner])
        newest = {kind: budget.take(counts[kind][hop]) for kind, budget in budgets.items()}
    nodes = {kind: budget.sampled for kind, budget in budgets.items()}
    sources, targets, edges = {}, {}, {}
    for name, relation in relations.items():
        _, targets[name], edges[name], places = _between(nodes, relation, _HGT_FANOUT)
        sources[name] = _last_places(nodes[relation.neighbor], places)
    return {kind: each for kind, each in nodes.items() if len(each)}, sources, targets, edges


class _Budget:
    """The nodes of one type that HGT has met, and how strongly each is tied to the sample."""

    def __init__(self, seeds: Tensor) -> None:
        self.sampled = self._met = seeds
        self._ties = torch.zeros_like(seeds, dtype=torch.float32)
        self._is_open = torch.zeros_like(self._ties)  # 1 until the node is sampled

    def add(self, adjacency: Adjacency, nodes: Tensor) -> None:
        block = sample_block(adjacency, nodes, _HGT_FANOUT, known=self._met)
        new, self._met = self._ties.new_zeros(len(block.nodes) - len(self._met)), block.nodes
        shares = block.offsets.diff().float().reciprocal()[block.dst]
        self._ties = torch.cat([self._ties, new]).index_add_(0, block.src, shares)
        self._is_open = torch.cat([self._is_open, new + 1])

    def take(self, count: int) -> Tensor:
        offsets = self._met.new_tensor([0, len(self._met)])
        star = Adjacency(offsets, self._met, weights=self._ties * self._ties * self._is_open)
        picks = sample_edges(star, offsets[:1], count)
        self._is_open[picks.edges] = 0
        self.sampled = torch.cat([self.sampled, picks.neighbors])
        return picks.neighbors


@_OPERATORS.define(
    "ego_k_hop_sample_adj(Tensor rowptr, Tensor col, Tensor idx, int depth, int num_neighbors, "
    "bool replace) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
)
def _ego_graphs(
    rowptr: Tensor, col: Tensor, seeds: Tensor, depth: int, fanout: int, replace: bool
) -> tuple[Tensor, ...]:
    """ShaDow's subgraph around each seed, one after another, each with its nodes in order.

    A node that is reached twice is sampled for twice, as in torch_sparse.
    """
    adjacency, fanout = Adjacency(rowptr, col), max(fanout, 0)
    numbers = torch.arange(len(seeds), device=seeds.device)
    reached, roots = [seeds.long()], [numbers]
    for _ in range(depth):
        picks = sample_edges(adjacency, reached[-1], fanout)
        if replace:  # which applies only where there are more edges than the fan-out
            drawn = sample_edges(adjacency, reached[-1], fanout, replace=True)
            has_more = rowptr[reached[-1] + 1] - rowptr[reached[-1]] > fanout
            picks.neighbors[has_more[picks.owners]] = drawn.neighbors[has_more[drawn.owners]]
        reached.append(picks.neighbors)
        roots.append(roots[-1][picks.owners])
    nodes, owners, _ = relabel(seeds, torch.cat(reached), (numbers, torch.cat(roots)))
    assert owners is not None
    order = sorted_by(owners, nodes)
    nodes, owners = nodes[order], owners[order]
    every = sample_edges(adjacency, nodes, -1)
    inside = edges_among(every, nodes, (owners, owners[every.owners]))
    ptr = torch.searchsorted(owners, torch.arange(len(seeds) + 1, device=seeds.device))
    seed_places = (order < len(seeds)).nonzero()[:, 0]
    return inside.offsets, inside.neighbors, nodes, inside.edges, ptr, seed_places
