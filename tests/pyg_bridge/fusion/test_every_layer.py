"""Each of PyG's layers gives the same values and gradients fused as unfused."""

import pytest
import torch

from support.pyg import with_pyg

ATTENTION = "GATConv GATv2Conv TransformerConv"
SUMS = """APPNP AntiSymmetricConv ChebConv ClusterGCNConv DirGNNConv GCN2Conv GCNConv
GINConv GPSConv GatedGraphConv GraphConv HeteroConv LGConv MFConv MixHopConv SAGEConv SGConv SSGConv
RGCNConv SignedConv TAGConv WLConvContinuous"""


def every_layer():
    import inspect

    from torch_geometric import nn

    from support.fusion import EDGES, NODES, WIDTH, compare, inputs

    (x, edges, attributes), w, linear = inputs(), WIDTH, torch.nn.Linear
    kinds, places = torch.randint(3, (EDGES,)), torch.rand(NODES, 3)
    types, relation = torch.randint(2, (NODES,)), ("a", "to", "a")
    metadata = ["a"], [relation]
    built_from = {
        "AGNNConv": (),
        "APPNP": (2, 0.1),
        "AntiSymmetricConv": (w,),
        "CGConv": (w, w),
        "ChebConv": (w, w, 3),
        "DNAConv": (w,),
        "DirGNNConv": (nn.SAGEConv(w, w),),
        "DynamicEdgeConv": (linear(2 * w, w), 3),
        "EdgeConv": (linear(2 * w, w),),
        "FAConv": (w,),
        "FastRGCNConv": (w, w, 3),
        "GCN2Conv": (w, 0.1),
        "GINConv": (linear(w, w),),
        "GINEConv": (linear(w, w),),
        "GMMConv": (w, w, w, 2),
        "GPSConv": (w, nn.GCNConv(w, w)),
        "GatedGraphConv": (w, 2),
        "GravNetConv": (w, w, 3, 4, 3),
        "HANConv": (w, w, metadata),
        "HEATConv": (w, w, 2, 3, 4, w, 4),
        "HGTConv": (w, w, metadata),
        "HeteroConv": ({relation: nn.SAGEConv(w, w)},),
        "LGConv": (),
        "NNConv": (w, w, linear(w, w * w)),
        "PDNConv": (w, w, w, 4),
        "PNAConv": (w, w, ["mean", "max"], ["identity"], torch.ones(9)),
        "PPFConv": (),
        "PointGNNConv": (linear(w, 3), linear(w + 3, w), linear(w, w)),
        "PointNetConv": (),
        "RGATConv": (w, w, 3),
        "RGCNConv": (w, w, 3),
        "SSGConv": (w, w, 0.1),
        "SignedConv": (w, w, True),
        "SimpleConv": (),
        "SplineConv": (w, w, 3, 2),
        "WLConvContinuous": (),
    }
    known = {
        **dict.fromkeys(["edge_index", "pos_edge_index", "hyperedge_index"], edges),
        "edge_attr": attributes,
        "edge_index_dict": {relation: edges},
        "edge_type": kinds,
        "neg_edge_index": edges.flip(0),
        "node_type": types,
        "normal": places.flip(1),
        "pos": places,
        "x_0": x.flip(0),
    }
    # These need another library or a SparseTensor, or have no gradient or no edge_index of nodes.
    left_out = ("CuGraph", "FusedGATConv", "MeshCNNConv", "MessagePassing", "PANConv", "XConv")
    classes = {getattr(nn, name) for name in nn.conv.classes if not name.startswith(left_out)}
    routes = {}
    for kind in sorted(classes - {nn.WLConv}, key=lambda kind: kind.__name__):
        name = kind.__name__
        layer = kind(*built_from.get(name, (w, w)))
        given = dict(known)
        if name == "SplineConv":
            given["edge_attr"] = torch.rand(EDGES, 3)
        elif name not in ("CGConv", "GINEConv", "GMMConv", "HEATConv", "NNConv", "PDNConv"):
            del given["edge_attr"]
        options = {k: given[k] for k in inspect.signature(layer.forward).parameters if k in given}
        if name == "HeteroConv":
            options = {"edge_index_dict": known["edge_index_dict"]}

        def run(x, layer=layer, name=name, options=options):
            if "edge_index_dict" in options:
                return layer({"a": x}, options["edge_index_dict"])["a"]
            return layer(x=x.unsqueeze(1) if name == "DNAConv" else x, **options)

        try:
            routes[name] = compare(run, x, layer.parameters())
        except Exception as failure:
            raise AssertionError(name) from failure
    return routes


@pytest.mark.slow
def test_every_layer_agrees_and_the_common_ones_are_fused():
    routes = with_pyg(every_layer)

    print(*routes.items(), sep="\n")
    assert len(routes) > 50
    assert {routes[name] for name in ATTENTION.split()} == {"ops.attention"}
    assert {name: routes[name] for name in SUMS.split()} == dict.fromkeys(SUMS.split(), "ops.gspmm")
