"""pyg_lib.sampler, and the `torch.ops.pyg` operators behind it.

PyG reads the signature of `neighbor_sample` to learn which arguments the operators take.
"""

from typing import Any, NoReturn, Optional

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.ops.sampling import Adjacency, edges_among, sample_edges
from nbkit.ops.walks import Bias, random_walks
from nbkit.pyg_bridge.standins.neighborhoods import ONLY, Neighborhood, Relation, entry, times_of
from nbkit.pyg_bridge.standins.operators import Operators

EdgeType = tuple[str, str, str]
ByName = dict[str, Tensor]

_OPERATORS = Operators("pyg")
_FLAGS = (
    "bool csc=False, bool replace=False, bool directed=True, bool disjoint=False, "
    "str temporal_strategy='uniform', bool return_edge_id=True"
)
_ZERO_WEIGHT = 1e-200  # pyg-lib fills a fan-out with edges of weight 0 once the others run out


@_OPERATORS.define(
    "neighbor_sample(Tensor rowptr, Tensor col, Tensor seed, int[] num_neighbors, "
    "Tensor? node_time=None, Tensor? edge_time=None, Tensor? seed_time=None, "
    f"Tensor? edge_weight=None, {_FLAGS}) -> (Tensor, Tensor, Tensor, Tensor?, int[], int[])"
)
def _neighbors(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    num_neighbors: list[int],
    node_time: Optional[Tensor] = None,
    edge_time: Optional[Tensor] = None,
    seed_time: Optional[Tensor] = None,
    edge_weight: Optional[Tensor] = None,
    *flags: Any,
) -> tuple[Any, ...]:
    edge_type = ONLY, ONLY, ONLY
    name = "__".join(edge_type)

    def named(key: str, value: Optional[Tensor]) -> Optional[ByName]:
        return None if value is None else {key: value}

    rows, cols, nodes, edges, nodes_by_hop, edges_by_hop = _typed_neighbors(
        [ONLY],
        [edge_type],
        {name: rowptr},
        {name: col},
        {ONLY: seed},
        {name: num_neighbors},
        named(ONLY, node_time),
        named(name, edge_time),
        named(ONLY, seed_time),
        named(name, edge_weight),
        *flags,
    )
    ids = None if edges is None else edges[name]
    return rows[name], cols[name], nodes[ONLY], ids, nodes_by_hop[ONLY], edges_by_hop[name]


@_OPERATORS.define(
    "hetero_neighbor_sample(str[] node_types, (str, str, str)[] edge_types, "
    "Dict(str, Tensor) rowptr_dict, Dict(str, Tensor) col_dict, Dict(str, Tensor) seed_dict, "
    "Dict(str, int[]) num_neighbors_dict, Dict(str, Tensor)? node_time_dict=None, "
    "Dict(str, Tensor)? edge_time_dict=None, Dict(str, Tensor)? seed_time_dict=None, "
    f"Dict(str, Tensor)? edge_weight_dict=None, {_FLAGS}) -> (Dict(str, Tensor), "
    "Dict(str, Tensor), Dict(str, Tensor), Dict(str, Tensor)?, Dict(str, int[]), Dict(str, int[]))"
)
def _typed_neighbors(
    node_types: list[str],
    edge_types: list[EdgeType],
    rowptrs: ByName,
    cols: ByName,
    seeds: ByName,
    fanouts: dict[str, list[int]],
    node_times: Optional[ByName] = None,
    edge_times: Optional[ByName] = None,
    seed_times: Optional[ByName] = None,
    weights: Optional[ByName] = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Any, ...]:
    if not directed:
        raise bad_argument(
            "pyg_lib does not support directed=False.",
            "Give PyG's loader subgraph_type='induced', which samples with torch_sparse.",
        )
    if temporal_strategy not in ("uniform", "last"):
        raise bad_argument(
            f"temporal_strategy is {temporal_strategy!r}.", "Give 'uniform' or 'last'."
        )
    times = _seed_times(seeds, node_times, edge_times, seed_times, disjoint)
    relations = {}
    for edge_type in edge_types:
        name = "__".join(edge_type)
        owner, _, neighbor = edge_type[::-1] if csc else edge_type
        adjacency = Adjacency(
            entry(rowptrs, name, "rowptr"),
            entry(cols, name, "col"),
            weights=(weights or {}).get(name),
            edge_times=(edge_times or {}).get(name),
            node_times=(node_times or {}).get(neighbor),
            is_sorted_by_time=True,
            zero_weight=_ZERO_WEIGHT,
        )
        relations[name] = Relation(owner, neighbor, adjacency, entry(fanouts, name, "fan-outs"))
    hops = max((len(each.fanouts) for each in relations.values()), default=0)
    sample = Neighborhood(node_types, relations, seeds, disjoint, times)
    sample.grow(hops, replace, latest=temporal_strategy == "last")

    dtype = next(iter(seeds.values())).dtype
    edges = {name: sample.edges(name) for name in relations}
    owners, neighbors, ids = ({k: v[i].to(dtype) for k, v in edges.items()} for i in range(3))
    nodes = {
        kind: (torch.stack([sample.roots[kind], found], 1) if disjoint else found).to(dtype)
        for kind, found in sample.nodes.items()
    }
    return (
        *((neighbors, owners) if csc else (owners, neighbors)),
        nodes,
        ids if return_edge_id else None,
        sample.nodes_by_hop,
        {name: sample.edges_by_hop(name) for name in relations},
    )


def _seed_times(
    seeds: ByName,
    node_times: Optional[ByName],
    edge_times: Optional[ByName],
    seed_times: Optional[ByName],
    disjoint: bool,
) -> Optional[Tensor]:
    if not seeds or (node_times is None and edge_times is None):
        return None
    if not disjoint:
        raise bad_argument(
            "Temporal sampling needs to create disjoint subgraphs.", "Pass disjoint=True."
        )
    if node_times is not None and edge_times is not None:
        raise bad_argument("There are both node times and edge times.", "Give one of the two.")
    if seed_times is not None:
        return torch.cat([entry(seed_times, kind, "seed_time") for kind in seeds])
    if node_times is None:
        raise bad_argument("Edge times need a time for each seed.", "Give seed_time.")
    return torch.cat([times_of(v, entry(node_times, k, "node_time")) for k, v in seeds.items()])


def neighbor_sample(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    num_neighbors: list[int],
    node_time: Optional[Tensor] = None,
    edge_time: Optional[Tensor] = None,
    seed_time: Optional[Tensor] = None,
    edge_weight: Optional[Tensor] = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Optional[Tensor], list[int], list[int]]:
    """The sample's rows, columns, nodes and edge ids, and the nodes and edges per hop."""
    row, col, nodes, edges, nodes_by_hop, edges_by_hop = torch.ops.pyg.neighbor_sample(
        rowptr,
        col,
        seed,
        num_neighbors,
        node_time,
        edge_time,
        seed_time,
        edge_weight,
        csc,
        replace,
        directed,
        disjoint,
        temporal_strategy,
        return_edge_id,
    )
    return row, col, nodes, edges, nodes_by_hop, edges_by_hop


def hetero_neighbor_sample(
    rowptr_dict: dict[EdgeType, Tensor],
    col_dict: dict[EdgeType, Tensor],
    seed_dict: ByName,
    num_neighbors_dict: dict[EdgeType, list[int]],
    node_time_dict: Optional[ByName] = None,
    edge_time_dict: Optional[dict[EdgeType, Tensor]] = None,
    seed_time_dict: Optional[ByName] = None,
    edge_weight_dict: Optional[dict[EdgeType, Tensor]] = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Any, ...]:
    """`neighbor_sample` with a dictionary, by node type or by edge type, for each argument."""
    types = {"__".join(edge_type): edge_type for edge_type in rowptr_dict}

    def by_name(values: Any) -> Any:
        return values and {"__".join(edge_type): value for edge_type, value in values.items()}

    def by_type(values: Any) -> Any:
        return values and {types[name]: value for name, value in values.items()}

    rows, cols, nodes, edges, nodes_by_hop, edges_by_hop = torch.ops.pyg.hetero_neighbor_sample(
        sorted({kind for edge_type in rowptr_dict for kind in edge_type[::2]}),
        list(rowptr_dict),
        by_name(rowptr_dict),
        by_name(col_dict),
        seed_dict,
        by_name(num_neighbors_dict),
        node_time_dict,
        by_name(edge_time_dict),
        seed_time_dict,
        by_name(edge_weight_dict),
        csc,
        replace,
        directed,
        disjoint,
        temporal_strategy,
        return_edge_id,
    )
    return by_type(rows), by_type(cols), nodes, by_type(edges), nodes_by_hop, by_type(edges_by_hop)


@_OPERATORS.define(
    "subgraph(Tensor rowptr, Tensor col, Tensor nodes, bool return_edge_id) "
    "-> (Tensor, Tensor, Tensor?)"
)
def _subgraph(
    rowptr: Tensor, col: Tensor, nodes: Tensor, return_edge_id: bool
) -> tuple[Tensor, Tensor, Optional[Tensor]]:
    picks = edges_among(sample_edges(Adjacency(rowptr, col), nodes, -1), nodes)
    ids = picks.edges.to(col.dtype) if return_edge_id else None
    return picks.offsets.to(rowptr.dtype), picks.neighbors.to(col.dtype), ids


def subgraph(
    rowptr: Tensor, col: Tensor, nodes: Tensor, return_edge_id: bool = True
) -> tuple[Tensor, Tensor, Optional[Tensor]]:
    """The rowptr, col and edge ids of the subgraph that `nodes` induce."""
    rowptr, col, edges = torch.ops.pyg.subgraph(rowptr, col, nodes, return_edge_id)
    return rowptr, col, edges


@_OPERATORS.define(
    "random_walk(Tensor rowptr, Tensor col, Tensor seed, int walk_length, float p, float q) "
    "-> Tensor"
)
def _walks(
    rowptr: Tensor, col: Tensor, seed: Tensor, walk_length: int, p: float, q: float
) -> Tensor:
    return random_walks(rowptr, col, seed, walk_length, Bias.node2vec(p, q))[0]


def random_walk(
    rowptr: Tensor, col: Tensor, seed: Tensor, walk_length: int, p: float = 1.0, q: float = 1.0
) -> Tensor:
    """A walk from each of `seed`, with node2vec's `p` and `q`."""
    nodes: Tensor = torch.ops.pyg.random_walk(rowptr, col, seed, walk_length, p, q)
    return nodes


def _refuse_distributed(*args: object) -> NoReturn:
    raise NotImplementedError("nbkit's stand-in for pyg_lib does not support distributed sampling.")


# The first of pyg-lib's operators that torch_geometric.distributed calls.
_OPERATORS.define(
    "dist_neighbor_sample(Tensor rowptr, Tensor col, Tensor seed, int num_neighbors, "
    "Tensor? node_time=None, Tensor? edge_time=None, Tensor? seed_time=None, "
    "Tensor? edge_weight=None, bool csc=False, bool replace=False, bool directed=True, "
    "bool disjoint=False, str temporal_strategy='uniform') -> (Tensor, Tensor, int[])"
)(_refuse_distributed)
