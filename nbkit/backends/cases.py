"""The self-check: small cases for each family of kernels, and their comparison with Reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nbkit.backends.contract import OPS, Backend
from nbkit.backends.operands import Adam, Batch, Contrast, Masks, Population
from nbkit.backends.reference import Reference
from nbkit.csr import HEAVY_DEGREE, Csr
from nbkit.graph import Graph

TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}
USERS, ITEMS = 24, 2 * HEAVY_DEGREE + 44
VALUES = (
    -2,
    -1,
    -0.5,
    0.25,
    0.5,
    1,
    4,
)  # few and short: every dtype holds them, and max meets ties

Answers = Iterator[tuple[str, Tensor]]


class Inputs:
    """Seeded, so that two back ends get the same values. `light_rows` adds rows of two edges."""

    def __init__(self, backend: Backend, light_rows: int) -> None:
        self.rng, self.device, self.dtype = np.random.default_rng(0), backend.device, backend.dtype
        self._degrees = [0, 1, 2 * HEAVY_DEGREE + 21, 5, 0, 37, *[2] * light_rows, 0]

    @cached_property
    def graph(self) -> Graph:
        dst = self.rng.permutation(np.repeat(np.arange(len(self._degrees)), self._degrees))
        src = self.rng.integers(11, size=len(dst))
        return Graph(src, dst, 11, len(self._degrees), device=self.device)

    @cached_property
    def matrix(self) -> Csr:
        """Users by items, with an empty row, a full one, a heavy one and light ones."""
        density = np.r_[0, 1, 0.9, np.full(USERS - 3, 0.05)][:, None]
        weights = self.rng.normal(size=(USERS, ITEMS)) * (self.rng.random((USERS, ITEMS)) < density)
        return Csr(sp.csr_matrix(weights), self.device)

    def floats(self, values: ArrayLike) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(self.device)

    def integers(self, values: ArrayLike) -> Tensor:
        return torch.from_numpy(np.array(values, np.int32)).to(self.device)

    def features(self, target: str, *shape: int, values: Sequence[float] = VALUES) -> Tensor:
        drawn = torch.from_numpy(self.rng.choice(values, (self.graph.count(target), *shape)))
        return drawn.to(self.dtype).to(self.device)


def ranking(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    rng, seen, users = inputs.rng, inputs.matrix, inputs.integers([0, 2, 3])
    yield "top_k", backend.top_k(inputs.floats(rng.integers(40, size=(3, ITEMS))), seen, users, 20)
    left, right = (inputs.floats(rng.integers(-3, 4, size=(n, width))) for n in (USERS, ITEMS))
    yield "top_products", backend.top_products(left, right, seen, users, 20)


def spmm(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    rng, graph = inputs.rng, inputs.matrix
    x, z = (inputs.floats(rng.normal(size=(n, width))) for n in (ITEMS, USERS))
    masks = Masks(*(inputs.integers(rng.integers(2, size=n)) for n in (ITEMS, USERS, USERS)))
    for name, mask in (("masked spmm", masks), ("spmm", Masks())):
        out = torch.ones_like(z)
        backend.spmm(graph, x, out, z, mask)
        yield name, out
    uses = inputs.integers(rng.integers(3, size=USERS))
    adam = Adam(z.clone(), torch.ones_like(z), uses, decay=0.5, lr=0.1, step=3)
    backend.spmm(graph, x, out, z, adam=adam)
    yield "spmm with Adam", torch.cat([out, adam.mean, adam.variance])
    backend.spmm(graph, x, z, z, masks)
    yield "spmm in place", z


def bpr(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    triples = backend.sample(Population(inputs.matrix), seed=1, first=width, count=32)
    yield "sample", triples
    (batch,) = Batch.split(triples, 32, USERS + ITEMS, float_keys=backend.prefers_float_keys)
    table = inputs.floats(inputs.rng.normal(size=(USERS + ITEMS, width)))
    terms, gradient = table.new_zeros(2, 32), torch.ones_like(table)
    backend.bpr_loss(table, table, batch, 0.25, *terms)
    yield "bpr_loss", terms
    backend.bpr_gradient(table, batch, terms[0], 0.25, gradient)
    yield "bpr_gradient", gradient


def sampled_softmax(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    rng, count = inputs.rng, 90
    pairs, keys = inputs.integers(rng.integers(40, size=(count, 2))), backend.prefers_float_keys
    (batch,) = Batch.split(pairs, count, 40, float_keys=keys)
    table = inputs.floats(rng.normal(size=(40, width)))
    contrast = Contrast(inputs.floats(-rng.random(count)), -2, 0.25, 70, slice(0, count))
    losses, gradients = table.new_empty(count), table.new_empty(count, 2, width)
    backend.softmax_loss(table, batch, contrast, losses, gradients)
    yield "softmax_loss", losses
    backend.sum_slots(gradients.view(-1, width) * count, batch, table)
    yield "the softmax loss's gradient", table


def sparse_ranking(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    left, right = (
        Csr(
            sp.csr_matrix(inputs.rng.integers(-1, 3, size) * (inputs.rng.random(size) < 0.2)),
            inputs.device,
        )
        for size in ((USERS, width), (width, ITEMS))
    )
    best, scores = backend.top_sparse_products(
        left, right, inputs.matrix, inputs.integers([0, 2, 3]), 20
    )
    yield "top_sparse_products", best
    yield "the scores of top_sparse_products", scores


def sums(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    return _reductions(backend, inputs, heads, width, ("sum", "mean"), OPS[:-1], VALUES)


def extremes(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    yield from _reductions(backend, inputs, heads, width, ("max", "min"), OPS[:-1], VALUES)
    special = (*VALUES, 0, np.nan, np.inf, -np.inf)
    yield from _reductions(backend, inputs, heads, width, ("max", "min"), ("mul", "copy"), special)


def _reductions(
    backend: Backend,
    inputs: Inputs,
    heads: int,
    width: int,
    reducers: tuple[str, str],
    ops: Sequence[str],
    values: Sequence[float],
) -> Answers:
    x = inputs.features("u", heads, width, values=values)
    for turn, op in enumerate(ops):
        reduce = reducers[(turn + width) % 2]
        w = None if op == "copy" else inputs.features("e", heads, values=values)
        name = f"copy_u_{reduce}" if w is None else f"u_{op}_e_{reduce}"
        out, winners = backend.aggregate(inputs.graph.rows("v"), op, reduce, x, "u", w, True)
        yield name, out
        if winners is not None:
            yield f"the winners of {name}", winners


def softmax(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    rows = inputs.graph.rows("v")
    yield "edge_softmax", backend.softmax(rows, inputs.features("e", heads))
    yield "edge_softmax of large logits", backend.softmax(rows, inputs.features("e", width) * 32)


def dots(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    x = inputs.features("u", heads, width)
    for at in ("v", "e"):
        y = inputs.features(at, heads, width)
        yield f"u_dot_{at}", backend.combine(inputs.graph, "dot", x, "u", y, at)


def elementwise(backend: Backend, inputs: Inputs, heads: int, width: int) -> Answers:
    x = inputs.features("u", heads, width)
    yield "copy_u", backend.combine(inputs.graph, "copy", x, "u")
    for op, at in (("add", "v"), ("sub", "e"), ("mul", "v"), ("div", "e")):
        y = inputs.features(at, heads, width)
        yield f"u_{op}_{at}", backend.combine(inputs.graph, op, x, "u", y, at)


class Suite(NamedTuple):
    cases: Sequence[Callable[[Backend, Inputs, int, int], Answers]]
    shapes: Sequence[tuple[int, int]]  # (heads, width); each case runs at each
    light_rows: int = 0


# Between them, these reach every vector length of the CPU and every group size of the GPU.
_WIDTHS = [(1, width) for width in (3, 7, 8, 13, 16, 24, 64, 132, 255)]
_SHAPES = [(1, width) for width in (1, 7, 32, 37, 64, 128, 132)]
_SHAPES += [(2, 12), (4, 16), (3, 5), (9, 1), (20, 1)]

SUITES = {
    "training": Suite([ranking, sparse_ranking, spmm, bpr, sampled_softmax], _WIDTHS),
    "sum": Suite([sums], _SHAPES),
    "extreme": Suite([extremes], _SHAPES),
    "edgewise": Suite([softmax, dots, elementwise], _SHAPES),
}


def compare(backend: Backend, suite: Suite = SUITES["training"]) -> None:
    """Raise unless every case agrees."""
    for name, error in errors(backend, suite):
        if not error <= TOLERANCES[backend.dtype]:
            raise RuntimeError(f"{name} differs from Reference by {error:.1e}")


def errors(backend: Backend, suite: Suite) -> Iterator[tuple[str, float]]:
    """Each case's name and its largest error. Reference runs the graph operators in float64."""
    exact = Reference(torch.device("cpu"), torch.float64)
    for (name, actual), (_, expected) in zip(_answers(backend, suite), _answers(exact, suite)):
        yield name, largest_error(actual, expected)


def largest_error(actual: Tensor, expected: Tensor) -> float:
    """Relative to 1 + the size of the right answer. Integers must be equal."""
    actual = actual.cpu()
    if not expected.is_floating_point():
        return 0 if torch.equal(actual, expected) else torch.inf
    actual, expected = actual.double(), expected.double()
    gaps = ((actual - expected).abs() / (1 + expected.abs())).nan_to_num(torch.inf, torch.inf)
    return float(gaps.masked_fill(actual == expected, 0).max())


def _answers(backend: Backend, suite: Suite) -> Answers:
    inputs = Inputs(backend, suite.light_rows)
    for heads, width in suite.shapes:
        for case in suite.cases:
            for name, answer in case(backend, inputs, heads, width):
                yield f"{name} with {heads} x {width} features", answer
