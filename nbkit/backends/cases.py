"""Run a family's self-check cases: their inputs, and the comparison with the reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nbkit.backends.family import CPU, Answers, Backend, Suite
from nbkit.csr import HEAVY_DEGREE, Csr
from nbkit.graph import Graph

TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}
USERS, ITEMS = 24, 2 * HEAVY_DEGREE + 44
VALUES = (-2, -1, -0.5, 0.25, 0.5, 1, 4)  # every dtype holds them, and max meets ties
# (heads, width). Between them, they reach every vector length of the CPU and group size of the GPU.
SHAPES = [(1, width) for width in (7, 1, 32, 37, 64, 128, 132)]
SHAPES += [(2, 12), (4, 16), (3, 5), (9, 1), (20, 1)]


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


def compare(backend: Backend, suite: Suite | None = None) -> None:
    """Raise unless every case of `suite`, by default its family's, agrees with the reference."""
    for name, error in errors(backend, suite):
        if not error <= TOLERANCES[backend.dtype]:
            raise RuntimeError(f"{name} differs from the reference by {error:.1e}")


def errors(backend: Backend, suite: Suite | None = None) -> Iterator[tuple[str, float]]:
    """Each case's name and its largest error."""
    suite = suite or backend.suite()
    exact = suite.family(CPU, torch.float64)
    for (name, actual), (_, expected) in zip(_answers(backend, suite), _answers(exact, suite)):
        yield name, largest_error(actual, expected)


def largest_error(actual: Tensor, expected: Tensor) -> float:
    """Relative to 1 + the size of the right answer. Integers must be equal."""
    actual = actual.cpu()
    if not (expected.is_floating_point() and expected.numel()) or actual.shape != expected.shape:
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
