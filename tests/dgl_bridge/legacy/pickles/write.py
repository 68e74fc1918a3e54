"""Pickle the same graphs with whichever DGL this Python imports, into `dgl-VERSION.pkl`.

The files here were written by PyPI's wheels, on Python 3.9 with torch 2.1.
"""

import pickle
from pathlib import Path


def graphs(dgl):
    import torch

    plain = dgl.graph(([0, 1, 3, 3], [1, 2, 0, 1]), num_nodes=5)
    plain.ndata["x"] = torch.arange(10.0).view(5, 2)
    plain.edata["w"] = torch.tensor([4, 3, 2, 1])
    typed = dgl.heterograph(
        {("user", "buys", "item"): ([0, 2], [1, 0]), ("user", "knows", "user"): ([1], [2])},
        idtype=torch.int32,
    )
    typed.nodes["item"].data["price"] = torch.tensor([2.5, 7.0])
    return {
        "plain": plain,
        "typed": typed,
        "by_rows": plain.formats("csr"),
        "subgraph": plain.subgraph([3, 0, 1]),
        "batch": dgl.batch([plain, plain]),
        "block": dgl.to_block(dgl.in_subgraph(plain, [1]), torch.tensor([1])),
    }


if __name__ == "__main__":
    import dgl

    path = Path(__file__).with_name(f"dgl-{dgl.__version__}.pkl")
    path.write_bytes(pickle.dumps(graphs(dgl)))
