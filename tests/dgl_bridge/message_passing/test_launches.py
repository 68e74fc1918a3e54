"""A step neither regroups an unchanged graph nor loops over its relations."""

import pytest
import torch

from support import mock_device
from support.dgl_cases import agree
from support.dgl_worker import MOCK_NPU

NODES, EDGES = 40, 160


def graph_of(dgl, **options):
    """Nodes 0 and 39 have no incoming edge."""
    ends = torch.randint(NODES, (EDGES,)), torch.randint(1, NODES - 1, (EDGES,))
    return dgl.graph(ends, num_nodes=NODES, **options)


def reduce(nodes):
    """It depends on the order of the messages, and edits what it is given."""
    mail, ids = nodes.mailbox["m"], nodes.nodes()
    ids += 1
    mixed = mail.mul_(2).cumsum(1).sin().sum(1) * nodes.data["x"] + ids[:, None]
    return {"y": mixed, "first": nodes.mailbox["id"][:, 0]}


@pytest.mark.parametrize("kind", ["int32", "block", "pull"])
def test_a_users_reduce_function_gets_what_dgl_gives_it(dgl, device, kind):
    def compute(device):
        graph = graph_of(dgl, idtype=torch.int32 if kind == "int32" else torch.int64)
        if kind == "block":
            graph = dgl.to_block(dgl.in_subgraph(graph, [7, 0, 3, 9]), torch.tensor([7, 0, 3, 9]))
        graph = graph.to(device)
        x = torch.randn(graph.num_src_nodes(), 3).to(device).requires_grad_()
        if kind != "block":
            graph.set_n_initializer(lambda shape, dtype, ctx, _: torch.ones(shape).to(ctx, dtype))
        graph.edata["id"] = torch.arange(graph.num_edges()).to(device)
        graph.srcdata["x"], graph.dstdata["x"] = x, x[: graph.num_dst_nodes()]

        def message(edges):
            return {"m": edges.src["x"], "id": edges.data["id"]}

        for _ in range(2):
            if kind == "pull":
                graph.pull([5, 0, 2], message, reduce)
            else:
                graph.update_all(message, reduce)
        y = graph.dstdata["y"]
        return y, graph.dstdata["first"], torch.autograd.grad(y.sum(), x)

    agree(dgl, device, compute)


def pna(dgl):
    return dgl.nn.PNAConv(4, 4, ["mean", "max"], ["identity", "amplification"], 2.5)


def test_pna_has_dgls_results(dgl, device):
    def compute(device):
        graph, x = graph_of(dgl).to(device), torch.randn(NODES, 4).to(device).requires_grad_()
        out = pna(dgl).to(device)(graph, x)
        return out, torch.autograd.grad(out.sin().sum(), x)

    agree(dgl, device, compute)


@pytest.mark.parametrize("device", [MOCK_NPU], indirect=True)
def test_pna_copies_no_grouping_after_its_first_step(dgl, device):
    layer, graph = pna(dgl).to(device), graph_of(dgl).to(device)
    x = torch.randn(NODES, 4).to(device)
    layer(graph, x)
    mock_device.copies.clear()
    layer(graph, x).sum().backward()
    assert sum(mock_device.copies.values()) <= 3  # the layer's own, for the size of the batch


@pytest.mark.parametrize("name", ["RelGraphConv", "presorted RelGraphConv", "HGTConv"])
@pytest.mark.parametrize("device", [MOCK_NPU], indirect=True)
def test_launches_do_not_grow_with_the_relations(dgl, device, name):
    def launches(relations):
        torch.manual_seed(0)
        graph, x = graph_of(dgl).to(device), torch.randn(NODES, 32).to(device).requires_grad_()
        etypes = torch.randint(relations, (EDGES,)).sort().values.to(device)
        if name == "HGTConv":
            layer = dgl.nn.HGTConv(32, 16, 2, relations, relations).to(device)
            inputs = torch.randint(relations, (NODES,)).to(device), etypes
        else:
            layer, inputs = dgl.nn.RelGraphConv(32, 32, relations).to(device), (etypes,)
        operators = []
        for _ in range(2):  # the first step fills the caches
            operators.clear()
            mock_device.hooks.append(lambda operator, *_: operators.append(operator))
            layer(graph, x, *inputs, presorted="presorted" in name).sum().backward()
            mock_device.hooks.pop()
            layer.zero_grad()
        return len(operators)

    assert launches(32) <= launches(4)
