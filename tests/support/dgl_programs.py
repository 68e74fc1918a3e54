"""Programs in plain DGL, as its users write them. Each takes a device and yields a loss a step."""

import dgl
import dgl.function as fn
import dgl.nn
import torch
from torch import nn
from torch.nn.functional import cross_entropy, softplus

NODES, WIDTH, CLASSES, STEPS = 60, 12, 3, 4


def random_graph(nodes=NODES, edges=300, idtype=torch.int64):
    src, dst = torch.randint(nodes, (2, edges))
    return dgl.add_self_loop(dgl.graph((src, dst), num_nodes=nodes, idtype=idtype))


def labelled(graph):
    graph.ndata["x"] = torch.randn(graph.num_nodes(), WIDTH)
    graph.ndata["y"] = torch.randint(CLASSES, (graph.num_nodes(),))
    return graph


def fit(model, loss_of, batches=range(STEPS)):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for batch in batches:
        loss = loss_of(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def classify(graph, layers, device, *extra):
    graph, layers = labelled(graph).to(device), nn.ModuleList(layers).to(device)

    def loss(_):
        hidden = layers[0](graph, graph.ndata["x"], *extra).flatten(1).relu()
        return cross_entropy(layers[1](graph, hidden, *extra).flatten(1), graph.ndata["y"])

    return fit(layers, loss)


def lightgcn(device):
    users, items = torch.randint(20, (200,)), torch.randint(20, NODES, (200,))
    graph = dgl.to_bidirected(dgl.graph((users, items), num_nodes=NODES)).to(device)
    embedding = nn.Embedding(NODES, WIDTH).to(device)
    spread = dgl.nn.GraphConv(WIDTH, WIDTH, weight=False, bias=False, allow_zero_in_degree=True)
    user, good, bad = torch.stack([users, items, torch.randint(20, NODES, (200,))]).to(device)

    def loss(_):
        layers = [embedding.weight]
        for _ in range(3):
            layers.append(spread(graph, layers[-1]))
        final = torch.stack(layers).mean(0)
        return softplus((final[user] * (final[bad] - final[good])).sum(1)).mean()

    return fit(embedding, loss)


def gcn(device):
    layers = [dgl.nn.GraphConv(WIDTH, 8), dgl.nn.GraphConv(8, CLASSES)]
    weights = torch.rand(300 + NODES).to(device)
    return classify(random_graph(idtype=torch.int32), layers, device, None, weights)


def gat(device):
    layers = [dgl.nn.GATConv(WIDTH, 4, 3), dgl.nn.GATConv(12, CLASSES, 1)]
    return classify(random_graph(), layers, device)


def rgcn(device):
    layers = [
        dgl.nn.RelGraphConv(WIDTH, 10, 4, regularizer="basis", num_bases=2),
        dgl.nn.RelGraphConv(10, CLASSES, 4),
    ]
    types = torch.randint(4, (300 + NODES,)).to(device)
    return classify(random_graph(), layers, device, types)


def shop():
    sizes = {"buyer": 20, "good": 30}
    relations = [("buyer", "buys", "good"), ("good", "sold", "buyer"), ("good", "like", "good")]
    ends = {
        r: (torch.randint(sizes[r[0]], (90,)), torch.randint(sizes[r[2]], (90,))) for r in relations
    }
    return dgl.heterograph(ends, sizes)


def heterogeneous_sage(device):
    graph = shop().to(device)
    x = {kind: torch.randn(graph.num_nodes(kind), WIDTH).to(device) for kind in graph.ntypes}
    reducers = dict(zip(graph.etypes, ("mean", "pool", "gcn")))
    layers = {name: dgl.nn.SAGEConv(WIDTH, WIDTH, how) for name, how in reducers.items()}
    model = dgl.nn.HeteroGraphConv(layers).to(device)

    def loss(_):
        with graph.local_scope():
            graph.ndata["h"] = model(graph, x)
            graph.update_all(fn.copy_u("h", "m"), fn.max("m", "h"))
            graph.apply_edges(fn.u_dot_v("h", "h", "score"))
            return sum(softplus(-score).mean() for score in graph.edata["score"].values())

    return fit(model, loss)


def user_defined_functions(device):
    graph, layer = labelled(random_graph()).to(device), nn.Linear(2 * WIDTH, CLASSES).to(device)

    def message(edges):
        return {"m": layer(torch.cat([edges.src["x"], edges.dst["x"]], dim=1))}

    def loss(_):
        graph.update_all(message, lambda nodes: {"h": nodes.mailbox["m"].logsumexp(1)})
        return cross_entropy(graph.ndata["h"], graph.ndata["y"])

    return fit(layer, loss)


def sage_on(blocks, layers):
    hidden = layers[0](blocks[0], blocks[0].srcdata["x"]).relu()
    return layers[1](blocks[1], hidden)


def sage_layers(device):
    layers = [dgl.nn.SAGEConv(WIDTH, 8, "mean"), dgl.nn.SAGEConv(8, CLASSES, "pool")]
    return nn.ModuleList(layers).to(device)


def sampled_sage(device, **options):
    graph, layers = labelled(random_graph()), sage_layers(device)
    sampler = dgl.dataloading.NeighborSampler([3, 3], prefetch_node_feats=["x"])
    loader = dgl.dataloading.DataLoader(
        graph, torch.arange(NODES), sampler, device=device, batch_size=15, shuffle=True, **options
    )

    def loss(batch):
        return cross_entropy(sage_on(batch[2], layers), batch[2][1].dstdata["y"])

    return fit(layers, loss, loader)


def link_prediction(device):
    """The graph itself is on the device, and each batch's edges are hidden from its blocks."""
    graph, layers = labelled(random_graph()).to(device), sage_layers(device)
    sampler = dgl.dataloading.NeighborSampler([-1, -1], prefetch_node_feats=["x"])
    sampler = dgl.dataloading.as_edge_prediction_sampler(sampler, exclude="self")
    loader = dgl.dataloading.DataLoader(graph, torch.arange(80).to(device), sampler, batch_size=20)

    def loss(batch):
        _, pairs, blocks = batch
        hidden = sage_on(blocks, layers)
        return softplus(-dgl.ops.u_dot_v(pairs, hidden, hidden)).mean()

    return fit(layers, loss, loader)


def batched_gin(device):
    data = [(labelled(random_graph(5 + n, 20)), n % CLASSES) for n in range(16)]
    convolution = dgl.nn.GINConv(nn.Sequential(nn.Linear(WIDTH, 8), nn.Tanh()), learn_eps=True)
    model = nn.ModuleList([convolution, nn.Linear(24, CLASSES)]).to(device)
    pools = dgl.nn.SumPooling(), dgl.nn.AvgPooling(), dgl.nn.MaxPooling()

    def loss(batch):
        graph, labels = (part.to(device) for part in batch)
        hidden = convolution(graph, graph.ndata["x"])
        return cross_entropy(model[1](torch.cat([p(graph, hidden) for p in pools], 1)), labels)

    return fit(model, loss, dgl.dataloading.GraphDataLoader(data, batch_size=4))
