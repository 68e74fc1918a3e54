"""What the Ascend tests run in a subprocess: `python -m support.on_mock_npu NAME...`."""

import json
import os
import sys

import pytest
import torch

import nbkit
from nbkit import ops
from nbkit.backends import chooser
from support import mock_npu

NPU = mock_npu.device


def who_does_what():
    graph = nbkit.Graph([0, 1, 1], [1, 0, 1], device=NPU)
    x = torch.tensor([[1.0, 2], [3, 1]], device=NPU)
    jobs = {
        "sum": (lambda: ops.gspmm(graph, "copy_lhs", "sum", x), [3, 1, 4, 3]),
        "max": (lambda: ops.gspmm(graph, "copy_lhs", "max", x), [3, 1, 3, 2]),
        "dot": (lambda: ops.gsddmm(graph, "dot", x, x), [5, 5, 10]),
        "softmax": (lambda: ops.edge_softmax(graph, x.new_zeros(3)), [0.5, 1, 0.5]),
    }
    names = {}
    for job, (run, expected) in jobs.items():
        chooser._chosen.clear()
        assert run().flatten().tolist() == expected
        (names[job],) = (operators.name for operators in chooser._chosen.values())
    return names


def a_race():
    os.environ["NBKIT_ASCEND"] = "auto"
    graph, x = nbkit.Graph([0, 1], [1, 0], device=NPU), torch.tensor([1.0, 2], device=NPU)
    return [ops.gspmm(graph, "copy_lhs", "sum", x).tolist() for _ in range(2)]


def refusals():
    x, index = torch.ones(3, 2, device=NPU), torch.zeros(3, dtype=torch.int64, device=NPU)
    attempts = {
        "scatter_reduce": lambda: x.scatter_reduce(0, index[:, None], x, "amax"),
        "float64": lambda: x.double(),
        "integer topk": lambda: index.topk(1),
        "empty bags": lambda: torch.nn.functional.embedding_bag(index[:0], x, index, mode="sum"),
    }
    for attempt in attempts.values():
        with pytest.raises(mock_npu.NotOnTheNpu):
            attempt()
    matrix = torch.eye(3).to_sparse_csr().to(NPU)
    with pytest.raises(NotImplementedError):
        matrix @ x
    return len(attempts)


if __name__ == "__main__":
    print(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
