"""Small PyG programs that need its companions. Import this only where the stand-ins are installed.

Each gives a model and a function that computes its output on a device.
"""

import torch
import torch_cluster
import torch_scatter
from torch_geometric import loader, nn
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected
from torch_sparse import SparseTensor

NODES, WIDTH = 48, 6


def _graph():
    edges = to_undirected(torch.randint(NODES, (2, 150)), num_nodes=NODES)
    return Data(x=torch.randn(NODES, WIDTH), edge_index=edges)


def _on_one_graph(model, device, is_sparse):
    data = _graph().to(device)
    edges = data.edge_index
    if is_sparse:
        edges = SparseTensor.from_edge_index(edges, sparse_sizes=(NODES, NODES)).t()
    return model, lambda: model(data.x, edges)


def gcn(device, is_sparse=True):
    return _on_one_graph(nn.GCNConv(WIDTH, 4), device, is_sparse)


def sage_max(device, is_sparse=True):
    return _on_one_graph(nn.SAGEConv(WIDTH, 4, aggr="max", project=True), device, is_sparse)


def gat(device, is_sparse=True):
    return _on_one_graph(nn.GATConv(WIDTH, 2, heads=2), device, is_sparse)


def attention_by_hand(device):
    data, model = _graph().to(device), torch.nn.Linear(WIDTH, 4)
    src, dst = data.edge_index

    def output():
        messages = model(data.x)[src]
        weighted = messages * torch_scatter.scatter_softmax(messages, dst, 0)
        return torch_scatter.scatter_max(weighted, dst, 0, dim_size=NODES)[0]

    return model, output


def _in_batches(batches, device):
    model = nn.SAGEConv(WIDTH, 4)

    def output():
        batch = next(iter(batches)).to(device)
        return model(batch.x, batch.edge_index)

    return model, output


def neighbor_sampling(device):
    return _in_batches(loader.NeighborLoader(_graph(), [3, 2], batch_size=8), device)


def graph_saint(device):
    return _in_batches(loader.GraphSAINTRandomWalkSampler(_graph(), 5, 2, log=False), device)


def cluster_gcn(device):
    return _in_batches(loader.ClusterLoader(loader.ClusterData(_graph(), 3, log=False)), device)


def point_cloud(device):
    points, batch = torch.rand(NODES, 3).to(device), (torch.arange(NODES) // 16).to(device)
    model = nn.EdgeConv(torch.nn.Linear(6, 4), aggr="mean")
    return model, lambda: model(points, torch_cluster.knn_graph(points, 4, batch))


SPARSE = [gcn, sage_max, gat]
PROGRAMS = [*SPARSE, attention_by_hand, neighbor_sampling, graph_saint, cluster_gcn, point_cloud]


def losses(program, device, **options):
    torch.manual_seed(0)
    model, output = program(device, **options)
    parameters, found = list(model.to(device).parameters()), []
    for _ in range(3):
        loss = (output() - 1).square().mean()
        found.append(loss.item())
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters)):
            parameter.data.sub_(gradient, alpha=0.1)
    return found


def all_losses(device):
    return {program.__name__: losses(program, device) for program in PROGRAMS}
