"""Every kernel on one device, against its reference on the CPU.

A group that fails does not stop the others, so one report says all that is wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from nbkit import ops
from nbkit.backends import cases, chooser
from nbkit.backends.cases import TOLERANCES
from nbkit.backends.families import FAMILIES
from nbkit.backends.families.aggregate import Sum
from nbkit.backends.family import Backend
from nbkit.display.report import Table
from nbkit.graph import Graph
from nbkit.validate.stage import FAILED, PASSED, SKIPPED, Job, Verdict, within

Measured = tuple[str, float, str]  # the back end, the largest error and the case that had it
HALF_PRECISION = (torch.float16, torch.bfloat16)
RIGHT, WRONG = "right", "WRONG"


class Row(NamedTuple):
    group: str
    dtype: str
    backend: str
    result: str
    error: str


def in_float32(device: torch.device, job: Job) -> Verdict:
    return _verdict(_results(device, [torch.float32]))


def in_half_precision(device: torch.device, job: Job) -> Verdict:
    return _verdict(_results(device, HALF_PRECISION))


def replayed(device: torch.device, job: Job) -> Verdict:
    """A layer that is captured on a side stream must answer for new values when it is replayed."""
    if device.type != "cuda" or not torch.backends.cuda.is_built():
        return Verdict(SKIPPED, f"torch cannot capture a graph on {device}")
    with torch.cuda.device(device):
        layer, x = _layer(device, torch.float32)
        captured, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            layer()
        with torch.cuda.graph(captured, stream=stream):
            answers = layer()
        x.detach().mul_(2)
        captured.replay()
        error = max(cases.largest_error(a, b.cpu()) for a, b in zip(answers, layer()))
    return within(TOLERANCES[torch.float32], "Replayed against run", {"attention layer": error})


def _results(device: torch.device, dtypes: Collection[torch.dtype]) -> list[Row]:
    groups: list[tuple[str, torch.dtype, Callable[[], Measured]]] = [
        (name, dtype, partial(_family, device, dtype, family))
        for dtype in dtypes
        for name, family in FAMILIES.items()
        if dtype in (family.dtypes or [torch.float32])
    ]
    if torch.float32 in dtypes:
        groups.append(("gradients", torch.float32, partial(_gradients, device)))
    return [_evaluated(*group) for group in groups]


def _verdict(rows: list[Row]) -> Verdict:
    backends = ", ".join(sorted({row.backend for row in rows} - {""}))
    wrong = ", ".join(f"{row.dtype} {row.group}" for row in rows if row.result == WRONG)
    columns = ("group", "type", "back end", "result", "error")
    table = Table("Against the reference on the CPU", rows, columns)
    return Verdict(
        FAILED if wrong else PASSED, f"wrong: {wrong}" if wrong else f"on {backends}", [table]
    )


def _evaluated(group: str, dtype: torch.dtype, run: Callable[[], Measured]) -> Row:
    kind = str(dtype).removeprefix("torch.")
    try:
        backend, largest, case = run()
    except Exception as failure:
        return Row(group, kind, "", WRONG, f"{type(failure).__name__}: {failure}"[:400])
    detail = f"off by {largest:.0e} at most" if largest else "none"
    if largest <= TOLERANCES[dtype]:
        return Row(group, kind, backend, RIGHT, detail)
    return Row(group, kind, backend, WRONG, f"{detail}, in {case}")


def _family(device: torch.device, dtype: torch.dtype, family: type[Backend]) -> Measured:
    backend = chooser.backend_for(device, family, dtype)
    case, largest = max(cases.errors(backend), key=lambda pair: pair[1])
    return backend.name, largest, case


def _gradients(device: torch.device) -> Measured:
    answers = zip(
        _layer(device, torch.float32)[0](), _layer(torch.device("cpu"), torch.float64)[0]()
    )
    errors = [cases.largest_error(actual, expected) for actual, expected in answers]
    name = chooser.backend_for(device, Sum, torch.float32).name
    return name, max(errors), "a layer made of all four operators"


def _layer(device: torch.device, dtype: torch.dtype) -> tuple[Callable[[], list[Tensor]], Tensor]:
    """A function for the layer's result and gradients, and one of the inputs that it reads."""
    generator = torch.Generator().manual_seed(0)
    src, dst = (torch.rand(2, 900, generator=generator) ** 3 * 40).long()
    graph, lengths = Graph(src, dst, 40, device=device), torch.tensor([15, 0, 25], device=device)
    x, y = (
        t.to(device, dtype).requires_grad_() for t in torch.randn(2, 40, 2, 8, generator=generator)
    )

    def run() -> list[Tensor]:
        weights = ops.edge_softmax(graph, ops.gsddmm(graph, "dot", x, y))
        out = ops.gspmm(graph, "mul", "sum", x, weights) + ops.gspmm(graph, "copy_lhs", "mean", y)
        out = ops.segment_reduce(lengths, out, "max")
        return [out.detach(), *torch.autograd.grad((out * out).sum(), (x, y))]

    return run, x
