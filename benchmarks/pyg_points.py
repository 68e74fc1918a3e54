"""CPU time of the stand-ins for points, walks and splines, beside the real builds, on one thread.

    PYTHONPATH=tests python benchmarks/pyg_points.py [WORD]

It uses the real builds that .ci/run installs. WORD picks cases by name. The two take turns, and
each figure is the best of ROUNDS.
"""

import sys

import torch

from support.pyg import ours, real

ROUNDS = 7


def seconds(function, *args):
    import importlib
    import time

    package, name = function.split(":")
    run = getattr(importlib.import_module(package), name)
    inputs = [arg for arg in args if getattr(arg, "requires_grad", False)]
    start = time.process_time()
    out = run(*args)
    if inputs:
        torch.autograd.grad(out.sum(), inputs)
    return time.process_time() - start


def clouds(count, size, width=3):
    return torch.rand(count * size, width), torch.arange(count).repeat_interleave(size)


def cases():
    for shape in [(4, 1024, 3), (4, 1024, 64), (1, 50_000, 3)]:
        x, batch = clouds(*shape)
        yield f"knn, {shape}, k=20", "torch_cluster:knn", x, x, 20, batch, batch
    for count, size, r, most in [
        (128, 25, 0.6, 32),
        (1, 4096, 0.1, 64),
        (1, 1024, 0.3, 32),
        (1, 50_000, 0.04, 32),
    ]:
        x, batch = clouds(count, size)
        name = f"radius, {count, size, 3}, r={r}, at most {most}"
        yield name, "torch_cluster:radius", x, x, r, batch, batch, most
    x, batch = clouds(8, 1024)
    yield "fps, (8, 1024, 3), half", "torch_cluster:fps", x, batch, 0.5, False
    yield "nearest, (8, 1024, 3) to half", "torch_cluster:nearest", x, x[::2], batch, batch[::2]
    yield "grid, 100,000", "torch_cluster:grid_cluster", clouds(1, 10**5)[0], torch.ones(3) / 50

    nodes, edges = 70_000, 1_600_000
    ends = (torch.rand(2, edges // 2) ** 2 * nodes).long()  # some nodes are hubs
    keys = torch.cat([ends, ends.flip(0)], dim=1).T @ torch.tensor([nodes, 1])
    row, col = keys.sort().values // nodes, keys.sort().values % nodes
    rowptr, starts = torch.searchsorted(row, torch.arange(nodes + 1)), row[::157][:10_240].clone()
    yield "walks, 10,240 of 20", "pyg_lib.sampler:random_walk", rowptr, col, starts, 20
    biased = row, col, starts, 20, 0.5, 2.0, False, nodes
    yield "walks, p=0.5, q=2", "torch_cluster:random_walk", *biased

    x, batch = clouds(64, 75, 2)
    near = ours(lambda: __import__("torch_cluster").knn_graph(x, 9, batch))
    row, col = torch.cat([near, near.flip(0)], dim=1).unique(dim=1)
    yield "graclus, 64 graphs of 75", "torch_cluster:graclus_cluster", row, col, x[row, 0]
    features, weight = (torch.rand(s, requires_grad=True) for s in [(len(x), 32), (25, 32, 64)])
    spline = x[row[::4]], weight, torch.tensor([5, 5]), torch.ones(2, dtype=torch.uint8)
    graph = torch.stack([row, col])[:, ::4]
    yield "splines, with gradients", "torch_spline_conv:spline_conv", features, graph, *spline


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for name, *call in cases():
        if "".join(sys.argv[1:]) in name:
            rounds = [(real(seconds, *call), ours(seconds, *call)) for _ in range(ROUNDS)]
            theirs, mine = (1000 * min(times) for times in zip(*rounds))
            print(f"{name:46} real {theirs:7.1f} ms  nbkit {mine:7.1f} ms  {mine / theirs:.2f}")
