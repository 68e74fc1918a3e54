"""Hold a back end of the graph operators against float64 on the CPU.

A fresh library passes this before it is loaded, and `nbkit check --full` runs all of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from nbkit.backends.operators import OPS, Operators
from nbkit.backends.reference_operators import ReferenceOperators
from nbkit.csr import HEAVY_DEGREE
from nbkit.graph import Graph

FAMILIES = ("sum", "extreme", "edgewise")
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}
# (heads, width): between them, every vector length of the CPU and group size of the GPU.
SHAPES = (
    (1, 1),
    (1, 7),
    (2, 12),
    (4, 16),
    (3, 5),
    (9, 1),
    (20, 1),
    (1, 132),
    (1, 37),
    (1, 32),
    (1, 64),
    (1, 128),
)


def compare(operators: Operators, family: str) -> None:
    """Raise unless every case agrees."""
    for name, error in errors(operators, family):
        if not error <= TOLERANCES[operators.dtype]:
            raise RuntimeError(f"{name} differs from Reference by {error:.1e}")


def errors(operators: Operators, family: str) -> Iterator[tuple[str, float]]:
    """Each case's name and its largest error, relative to 1 + the size of the right answer."""
    exact = ReferenceOperators(torch.device("cpu"), torch.float64)
    for (name, actual), (_, expected) in zip(_answers(operators, family), _answers(exact, family)):
        actual, expected = actual.cpu().double(), expected.double()
        gaps = ((actual - expected).abs() / (1 + expected.abs())).nan_to_num(torch.inf, torch.inf)
        yield name, float(gaps.masked_fill(actual == expected, 0).max())


def _answers(operators: Operators, family: str) -> Iterator[tuple[str, Tensor]]:
    rng = np.random.default_rng(0)
    dst = np.repeat(np.arange(6), [0, 1, 2 * HEAVY_DEGREE + 21, 5, 37, 0])
    src = rng.integers(11, size=len(dst))
    graph = Graph(src, rng.permutation(dst), 11, 6, device=operators.device)

    def draw(target: str, *shape: int) -> Tensor:
        """Few and short values: every dtype holds them, and max meets ties."""
        values = rng.choice([-2, -1, -0.5, 0.25, 0.5, 1, 4], (graph.count(target), *shape))
        return torch.from_numpy(values).to(operators.dtype).to(operators.device)

    for heads, width in SHAPES:
        for name, answer in _cases(operators, family, graph, draw, heads, width):
            yield f"{name} with {heads} x {width} features", answer


def _cases(
    operators: Operators,
    family: str,
    graph: Graph,
    draw: Callable[..., Tensor],
    heads: int,
    width: int,
) -> Iterator[tuple[str, Tensor]]:
    x, w, rows = draw("u", heads, width), draw("e", heads), graph.rows("v")
    if family == "edgewise":
        yield "edge_softmax", operators.softmax(rows, w)
        yield "copy_u", operators.combine(graph, "copy", x, "u")
        for op, at in zip((*OPS[1:], "dot"), "veveve"):
            yield f"u_{op}_{at}", operators.combine(graph, op, x, "u", draw(at, heads, width), at)
        return
    reducers = ("sum", "mean") if family == "sum" else ("max", "min")
    for turn, op in enumerate(OPS[:-1]):
        reduce, copy = reducers[(turn + width) % 2], op == "copy"
        name = f"copy_u_{reduce}" if copy else f"u_{op}_e_{reduce}"
        out, winners = operators.aggregate(rows, op, reduce, x, "u", None if copy else w, True)
        yield name, out
        if winners is not None:  # scaled, so that a neighbouring id is beyond any tolerance
            yield f"the winners of {name}", winners.cpu().remainder(17) * 100
