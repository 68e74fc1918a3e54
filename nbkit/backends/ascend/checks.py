"""What an NPU must get right before nbkit relies on it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nbkit.backends.ascend.autotuner import Autotuner
from nbkit.backends.ascend.launcher import Launcher, npu
from nbkit.backends.ascend.native import AscendKernels, AscendOperators
from nbkit.backends.ascend.vendor_kernels import CPU
from nbkit.backends.ascend.vendor_operators import VendorOperators
from nbkit.backends.contract import Backend, Masks
from nbkit.backends.operators import Operators
from nbkit.backends.reference import Reference
from nbkit.backends.reference_operators import ReferenceOperators
from nbkit.csr import Csr
from nbkit.errors import error
from nbkit.graph import Graph

# (heads, width): lines that do and do not fill their 32 bytes, and features of two tiles.
SHAPES = ((1, 1), (1, 7), (3, 5), (1, 64), (2, 523))
DEGREES = [0, 1, 277, 5, 0, 37, *[2] * 90, 0]  # rows of several batches; more rows than cores
SOURCES = 11

Answers = Iterator[tuple[str, Tensor]]


def check_library(library: str, kernel: str) -> None:
    """Runs in the build's subprocess, where a kernel that hangs or faults harms nobody."""
    importlib.import_module("torch_npu")
    compare(Launcher(library, "npu", torch.device("npu", npu().current_device())), kernel)


def compare(launcher: Launcher, kernel: str) -> None:
    autotuner = Autotuner(launcher, timed=False)
    wrong = _first_wrong(AscendOperators(launcher.device, lambda _: autotuner), kernel, SHAPES)
    if kernel == "sum" and not wrong:
        wrong = _first_unlike(_masked(AscendKernels(autotuner)), _masked(Reference(CPU)))
    if wrong:
        raise RuntimeError(f"{wrong} differs from Reference")


@functools.cache
def check_vendor(device: torch.device, kernel: str) -> None:
    """Each CANN and chip has its own embedding_bag, and there is nothing else to fall back on."""
    if wrong := _first_wrong(VendorOperators(device, torch.float32), kernel, ((1, 7),)):
        raise error(
            "self-check-failed",
            f"torch_npu's embedding_bag gives wrong results on {device}.",
            "Install a newer CANN with its torch_npu (`nbkit install`), or choose `--device cpu`.",
            case=wrong,
        )


def _first_wrong(operators: Operators, kernel: str, shapes: tuple[tuple[int, int], ...]) -> str:
    exact = ReferenceOperators(CPU, torch.float64)
    return _first_unlike(_answers(operators, kernel, shapes), _answers(exact, kernel, shapes))


def _first_unlike(answers: Answers, right_answers: Answers) -> str:
    for (name, actual), (_, expected) in zip(answers, right_answers):
        if not torch.allclose(actual.cpu().double(), expected.double(), rtol=1e-4, atol=1e-4):
            return name
    return ""


def _answers(operators: Operators, kernel: str, shapes: tuple[tuple[int, int], ...]) -> Answers:
    rng = np.random.default_rng(0)
    dst = rng.permutation(np.repeat(np.arange(len(DEGREES)), DEGREES))
    src = rng.integers(SOURCES, size=len(dst))
    graph = Graph(src, dst, SOURCES, len(DEGREES), device=operators.device)
    rows = graph.rows("v")
    values = [-2, -1, -0.5, 0.25, 1, 4]  # few, so that max meets ties
    values += [0, np.nan, np.inf, -np.inf] if kernel == "extreme" else []

    def draw(target: str, *shape: int) -> Tensor:
        drawn = torch.from_numpy(rng.choice(values, (graph.count(target), *shape)))
        return drawn.to(operators.dtype).to(operators.device)

    for heads, width in shapes:
        name, x = f"with {heads} x {width} features", draw("u", heads, width)
        if kernel == "softmax":
            yield f"softmax {name}", operators.softmax(rows, draw("e", heads * width) * 25)
        elif kernel == "dot":
            for at in "ve":
                y = draw(at, heads, width)
                yield f"u_dot_{at} {name}", operators.combine(graph, "dot", x, "u", y, at)
        else:
            reducers = ("sum", "sum") if kernel == "sum" else ("max", "min")
            for op, w, reduce in zip(("mul", "copy"), (draw("e", heads), None), reducers):
                out, winners = operators.aggregate(rows, op, reduce, x, "u", w, with_winners=True)
                yield f"{op} and {reduce} {name}", out
                if winners is not None:
                    yield f"the winners of {op} and {reduce} {name}", winners


def _masked(backend: Backend) -> Answers:
    rng, device = np.random.default_rng(0), backend.device
    graph = Csr(sp.csr_matrix(rng.normal(size=(90, 200)) * (rng.random((90, 200)) < 0.1)), device)
    masks = [torch.from_numpy(rng.integers(2, size=n)).int().to(device) for n in (200, 90, 90)]
    for _, width in SHAPES:
        x, z = (torch.from_numpy(rng.normal(size=(n, width))).float().to(device) for n in (200, 90))
        backend.spmm(graph, x, z, z, Masks(*masks))
        yield f"masked spmm at width {width}", z
