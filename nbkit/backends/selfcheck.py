"""Compare a fresh library with Reference, in the build's subprocess, before anyone loads it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nbkit.backends import operator_suite
from nbkit.backends.ascend import checks as ascend_checks
from nbkit.backends.contract import Backend, Masks
from nbkit.backends.devices import target_of
from nbkit.backends.library import Library
from nbkit.backends.native import Native
from nbkit.backends.native_operators import NativeOperators
from nbkit.backends.operands import Adam, Batch, Population
from nbkit.backends.reference import Reference
from nbkit.backends.top_products import top_products
from nbkit.csr import HEAVY_DEGREE, Csr

WIDTHS = (3, 7, 13, 16, 24, 64, 132, 255)  # between them, every variant of the CPU and the GPU


def check_library(library: str, kind: str, arch: str, family: str, dtype: str) -> None:
    if kind == "npu":
        return ascend_checks.check_library(library, family)
    if kind == "cpu":
        torch.set_num_threads(2)  # enough to use OpenMP; more only spin on a busy machine
        device = torch.device("cpu")
    else:
        cards = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        matching = [card for card in cards if target_of(card).arch == arch]
        if not matching:
            raise RuntimeError(f"torch {torch.__version__} sees no {arch} card")
        device = matching[0]
    loaded = Library(library, kind, device)
    if family == "training":
        compare(Native(loaded))
    else:
        operator_suite.compare(NativeOperators(loaded, getattr(torch, dtype)), family)


def add_vectors(library: str, kind: str, place: str) -> bool:
    """x + z, as a product with the identity, on one device of several that share a library."""
    device = torch.device(place)
    x, z = torch.arange(2 * 4096.0).view(2, 1024, 4)
    out = torch.empty_like(x, device=device)
    identity = Csr(sp.identity(len(x)), device)
    Native(Library(library, kind, device)).spmm(identity, x.to(device), out, z.to(device))
    return torch.equal(out.cpu(), x + z)


def compare(backend: Backend) -> None:
    answers = zip(_answers(backend), _answers(Reference(torch.device("cpu"))))
    for (name, actual), (_, expected) in answers:
        if not torch.allclose(actual.cpu().double(), expected.double(), rtol=1e-4, atol=1e-4):
            raise RuntimeError(f"{name} differs from Reference")


def _answers(backend: Backend) -> Iterator[tuple[str, Tensor]]:
    rng = np.random.default_rng(0)
    users, items = 24, 2 * HEAVY_DEGREE + 44

    def put(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=backend.device)

    density = np.r_[0, 1, 0.9, np.full(users - 3, 0.05)][:, None]  # empty, full, heavy, light
    weights = rng.normal(size=(users, items)) * (rng.random((users, items)) < density)
    graph = Csr(sp.csr_matrix(weights), backend.device)

    triples = backend.sample(Population(graph), seed=1, first=5, count=32)
    yield "sample", triples
    (batch,) = Batch.split(triples, 32, users + items)
    ties = put(rng.integers(40, size=(3, items)))
    yield "top_k", backend.top_k(ties, graph, put([0, 2, 3], torch.int32), 20)
    left, right = (put(rng.integers(-3, 4, size=(n, 5))) for n in (users, items))
    yield "top_products", top_products(backend, left, right, graph, put([0, 2, 3], torch.int32), 20)

    for width in WIDTHS:
        table = put(rng.normal(size=(users + items, width)))
        z, x = table[:users], table[users:]
        masks = Masks(*(put(rng.integers(2, size=n), torch.int32) for n in (items, users, users)))
        for mask in (Masks(), masks):
            out = torch.ones_like(z)
            backend.spmm(graph, x, out, z, mask)
            yield f"spmm at width {width}", out
        uses = put(rng.integers(3, size=users), torch.int32)
        adam = Adam(z.clone(), torch.ones_like(z), uses, decay=0.5, lr=0.1, step=3)
        backend.spmm(graph, x, out, z, adam=adam)
        yield f"spmm with Adam at width {width}", torch.cat([out, adam.mean, adam.variance])

        terms, gradient = put(np.zeros((2, 32))), torch.ones_like(table)
        backend.bpr_loss(table, table, batch, 0.25, *terms)
        yield f"bpr_loss at width {width}", terms
        backend.bpr_gradient(table, batch, terms[0], 0.25, gradient)
        yield f"bpr_gradient at width {width}", gradient
