"""CPU time of the stand-ins for torch_scatter and torch_sparse, and of the real builds.

    PYTHONPATH=tests python benchmarks/pyg_scatter.py

It uses the real builds that .ci/run installs. The two take turns on one thread, and each figure
is the best of ROUNDS. The last column is what PyG computes where it has no companion.
"""

import torch

from support.pyg import ours, real

ROUNDS = 3
CASES = {
    "scatter_max": ["sc.scatter_max(src, index, 0, None, n)[0]"],
    "scatter_softmax": ["sc.scatter_softmax(src, index, 0, n)"],
    "segment_csr, sum": [
        "sc.segment_csr(src, ptr)",
        "torch.segment_reduce(src, 'sum', offsets=ptr)",
    ],
    "segment_csr, max": [
        "sc.segment_csr(src, ptr, reduce='max')",
        "torch.segment_reduce(src, 'max', offsets=ptr)",
    ],
    "segment_csr, sum, small": [
        "sc.segment_csr(few, few_ptr)",
        "torch.segment_reduce(few, 'sum', offsets=few_ptr)",
    ],
    "segment_csr, max, small": [
        "sc.segment_csr(few, few_ptr, reduce='max')",
        "torch.segment_reduce(few, 'max', offsets=few_ptr)",
    ],
    "SparseTensor from edges": ["sp.SparseTensor.from_edge_index(edges, weights).storage.rowptr()"],
    "matmul, sum": ["adj @ x"],
    "matmul, max": ["adj.matmul(x, 'max')"],
    "fill_diag and a new matmul": ["adj.fill_diag(1.0) @ x"],
    "rows and columns by index": ["adj[index[:1000], index[:1000]].storage.col()"],
    "sparse by sparse": ["(adj[:1000] @ adj).storage.col()"],
    "spmm on bare indices": ["sp.spmm(edges, weights, n, n, x)"],
}


def seconds(expressions):
    """The time of each expression with its gradient, after one run that fills the caches."""
    import time

    import torch_scatter as sc
    import torch_sparse as sp

    n = 10_000
    index, edges = torch.randint(n, (100_000,)), torch.randint(n, (2, 200_000))
    src, x, few = (torch.randn(rows, 32, requires_grad=True) for rows in (100_000, n, 3200))
    ptr, few_ptr = torch.searchsorted(index.sort()[0], torch.arange(n + 1)), torch.arange(129) * 25
    weights = torch.rand(200_000)
    adj, names, times = sp.SparseTensor.from_edge_index(edges, weights), locals(), []
    names = {**names, "adj": adj, "sc": sc, "torch": torch}
    for expression in expressions:
        for _ in range(2):
            start = time.process_time()
            out = eval(expression, names)
            if out.requires_grad:
                torch.autograd.grad(out, [src, x, few], torch.ones_like(out), allow_unused=True)
        times.append(time.process_time() - start)
    return dict(zip(expressions, times))


if __name__ == "__main__":
    torch.set_num_threads(1)
    firsts, every = [ways[0] for ways in CASES.values()], [e for w in CASES.values() for e in w]
    theirs, mine = zip(*[(real(seconds, firsts), ours(seconds, every)) for _ in range(ROUNDS)])
    for name, ways in CASES.items():
        columns = [(theirs, ways[0]), *[(mine, way) for way in ways]]
        best = [1000 * min(times[way] for times in rounds) for rounds, way in columns]
        labels = "real", "nbkit", "plain torch"
        print(f"{name:28}", *(f"{label} {ms:7.2f} ms " for label, ms in zip(labels, best)))
