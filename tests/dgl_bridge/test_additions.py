"""What DGL 2.2 to 2.4 added."""

import pytest
import torch


@pytest.mark.parametrize(("upsample", "expected"), [(False, [18, 2]), (True, [15, 5])])
def test_the_capped_sampler_shares_its_cap_among_node_types(dgl, device, upsample, expected):
    def to_the_seed(count):
        return torch.arange(count), torch.zeros(count, dtype=torch.int64)

    graph = dgl.heterograph(
        {("common", "a", "seed"): to_the_seed(90), ("rare", "b", "seed"): to_the_seed(10)}
    )
    graph.nodes["rare"].data["x"] = torch.arange(10)
    sampler = dgl.dataloading.CappedNeighborSampler(
        [-1], 20, upsample, prefetch_node_feats={"rare": ["x"]}
    )
    seeds = {"seed": torch.tensor([0])}

    ((inputs, outputs, subgraph),) = dgl.dataloading.DataLoader(graph, seeds, sampler, device)

    assert [subgraph.num_nodes(ntype) for ntype in ("common", "rare")] == expected
    assert (subgraph.num_edges(), subgraph.device, outputs["seed"].tolist()) == (20, device, [0])
    assert subgraph.nodes["rare"].data["x"].tolist() == sorted(inputs["rare"].tolist())


def test_the_capped_sampler_excludes_edges_and_stops_where_nothing_is_reached(dgl):
    chain = dgl.graph(([0, 1, 2], [1, 2, 3]))
    sampler = dgl.dataloading.CappedNeighborSampler([2, 2, 2], 5, False)

    subgraph = sampler.sample(chain, torch.tensor([3]), exclude_eids=torch.tensor([1]))[2]

    assert (subgraph.ndata[dgl.NID].tolist(), subgraph.edata[dgl.EID].tolist()) == ([2, 3], [2])


def test_the_new_arguments_are_taken(dgl):
    block = dgl.create_block(([0], [1]), 3, 2, node_count_check=False)
    arguments = dgl.graph(([0, 1], [1, 1])), torch.tensor([1]), [0, 2], torch.tensor([5])
    sample = dgl.sampling.sample_etype_neighbors

    assert (block.num_src_nodes(), block.num_dst_nodes()) == (3, 2)
    assert sample(*arguments, exclude_edges=None).num_edges() == 2
    assert sample(*arguments, "in", None, True).num_edges() == 5  # `replace`, where 2.1 has it
    assert sample(*arguments, "in", None, None, True).num_edges() == 5
    with pytest.raises(dgl.DGLError, match="cannot exclude"):
        sample(*arguments, exclude_edges=torch.tensor([0]))
