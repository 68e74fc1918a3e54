"""Everything that nbkit computes, on one device, against float64 on the CPU.

`nbkit check --full` runs this in a subprocess. A group that fails does not stop the others, so
one report says all that is wrong.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nbkit import ops
from nbkit.backends import cases, chooser
from nbkit.backends.cases import TOLERANCES
from nbkit.errors import FallbackWarning
from nbkit.ext.sources import OPERATOR_FAMILIES
from nbkit.graph import Graph

Verdict = tuple[str, float, str]  # the back end, the largest error and the case that had it


def run_all(place: str, plugin: str | None) -> dict[str, Any]:
    if plugin:
        importlib.import_module(plugin)
    device = torch.empty(0, device=place).device
    groups: list[tuple[str, torch.dtype, Callable[[], Verdict]]] = [
        ("training", torch.float32, partial(_family, device, torch.float32, "training"))
    ]
    for dtype in TOLERANCES:
        groups += [
            (name, dtype, partial(_family, device, dtype, name)) for name in OPERATOR_FAMILIES
        ]
    groups.append(("gradients", torch.float32, partial(_gradients, device)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [_judged(*group) for group in groups]
    notes = [str(w.message) for w in caught if issubclass(w.category, FallbackWarning)]
    return {"results": results, "notes": notes}


def _judged(name: str, dtype: torch.dtype, run: Callable[[], Verdict]) -> dict[str, Any]:
    result = {"group": name, "dtype": str(dtype).removeprefix("torch."), "backend": ""}
    try:
        result["backend"], largest, case = run()
    except Exception as failure:
        return {**result, "passed": False, "detail": f"{type(failure).__name__}: {failure}"[:400]}
    passed = largest <= TOLERANCES[dtype]
    detail = f"off by {largest:.0e} at most" + ("" if passed else f", in {case}")
    return {**result, "passed": passed, "detail": detail}


def _family(device: torch.device, dtype: torch.dtype, family: str) -> Verdict:
    backend = chooser.backend_for(device, family, dtype)
    case, largest = max(cases.errors(backend, cases.SUITES[family]), key=lambda pair: pair[1])
    return backend.name, largest, case


def _gradients(device: torch.device) -> Verdict:
    answers = zip(_layer(device, torch.float32), _layer(torch.device("cpu"), torch.float64))
    errors = [cases.largest_error(actual, expected) for actual, expected in answers]
    name = chooser.backend_for(device, "sum", torch.float32).name
    return name, max(errors), "a layer made of all four operators"


def _layer(device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    src, dst = (torch.rand(2, 900, generator=generator) ** 3 * 40).long()
    graph = Graph(src, dst, 40, device=device)
    x, y = (
        t.to(device, dtype).requires_grad_() for t in torch.randn(2, 40, 2, 8, generator=generator)
    )
    weights = ops.edge_softmax(graph, ops.gsddmm(graph, "dot", x, y))
    out = ops.gspmm(graph, "mul", "sum", x, weights) + ops.gspmm(graph, "copy_lhs", "mean", y)
    out = ops.segment_reduce(torch.tensor([15, 0, 25], device=device), out, "max")
    return [out.detach(), *torch.autograd.grad((out * out).sum(), (x, y))]
