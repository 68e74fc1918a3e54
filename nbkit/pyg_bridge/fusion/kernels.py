"""Recognise deferred messages that one of nbkit's operators reduces directly."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nbkit.backends.family import FLOATS
from nbkit.explain import explain
from nbkit.ops.attention import attention
from nbkit.ops.message_passing import gspmm
from nbkit.pyg_bridge.fusion.deferred import (
    Deferred,
    autocast_keeps,
    both_ends,
    is_finite,
    is_op,
    private,
    real,
)
from nbkit.pyg_bridge.fusion.extremes import extreme_of_neighbors


class _Scores(NamedTuple):
    """Arguments of `attention`."""

    score: str
    key: Tensor
    query: Tensor
    options: dict[str, Any]


def softmax(scores: Deferred, index: object, compute: Callable[[Tensor], Tensor]) -> Any:
    """The softmax over each destination's edges, deferred if `attention` has these scores."""
    if scores.edges.end_of(index) != "v" or not autocast_keeps(scores.dtype) or not _match(scores):
        return compute(scores.tensor())
    return Deferred(
        scores.edges, "softmax", (scores,), lambda a: compute(real(a)), scores.shape, scores.dtype
    )


def reduced(messages: Deferred, index: object, count: int, reduce: str) -> Tensor | None:
    """PyG's `scatter` along the edges, or None if no operator computes it."""
    edges, factors = messages.edges, _factors(messages)
    values = [
        place
        for place, each in enumerate(factors)
        if is_op(each, "gather") and each.operands[1] == "u" and each.shape == messages.shape
    ]
    if not values or messages.dtype not in FLOATS or edges.end_of(index) != "v":
        return None
    if not edges.has_nodes_below("v", count):  # PyG raises its own error
        return None
    messages.expect_unedited()
    nodes = factors.pop(values[0]).operands[0].to(messages.dtype)
    if reduce in ("max", "min"):
        if factors:
            return None
        explain(edges.layer, "ops.gspmm", f"it takes the {reduce} of its neighbours")
        return extreme_of_neighbors(edges.graph(len(nodes), count), private(nodes), reduce)
    out = _attended(messages, nodes, factors, count) if reduce == "sum" else None
    return _summed(messages, nodes, factors, count, reduce) if out is None else out


def _summed(
    messages: Deferred, x: Tensor, factors: list[Any], count: int, reduce: str
) -> Tensor | None:
    by_edge = [each for each in factors if _is_by_edge(each, messages)]
    if shared := [each for each in factors if not _is_by_edge(each, messages)]:
        x = functools.reduce(operator.mul, shared, private(x))
        if not is_finite(x):
            return None
    graph = messages.edges.graph(len(x), count)
    explain(messages.edges.layer, "ops.gspmm", f"it takes a {reduce} over its neighbours")
    if not by_edge:
        return gspmm(graph, "copy_lhs", reduce, x)
    weights = _multiplied(by_edge, messages.dtype)
    return gspmm(graph, "mul", reduce, private(x) if weights.requires_grad else x, weights)


def _attended(messages: Deferred, value: Tensor, factors: list[Any], count: int) -> Tensor | None:
    if messages.ndim != 3:
        return None
    shape = messages.shape[:2]
    by_head = [
        part
        for each in factors
        if is_op(each, "view") and each.shape == (*shape, 1)
        for part in _factors(each.operands[0])
        if each.operands[0].shape == shape
    ]
    weights = [each for each in by_head if is_op(each, "softmax") and each.shape == shape]
    others = [each for each in by_head if not any(each is found for found in weights)]
    if len(factors) != 1 or len(weights) != 1 or weights[0].dtype != value.dtype:
        return None
    scores = _match(weights[0].operands[0])
    if not scores or (len(scores.key), len(scores.query)) != (len(value), count):
        return None
    if not all(getattr(each, "shape", None) == shape for each in others):
        return None
    explain(messages.edges.layer, "ops.attention", f"its scores are {scores.score!r}")
    tensors = scores.query, scores.key, value
    copies = {id(each): each for each in tensors}  # the key is often the value
    copies = {name: private(each.to(value.dtype)) for name, each in copies.items()}
    query, key, value = (copies[id(each)] for each in tensors)
    factor = _multiplied(others, value.dtype) if others else None
    graph = messages.edges.graph(len(value), count)
    return attention(graph, query, key, value, scores.score, factor=factor, **scores.options)


def _match(scores: Any) -> _Scores | None:
    if not isinstance(scores, Deferred) or scores.ndim != 2:
        return None
    if is_op(scores, "leaky_relu"):
        total, slope = scores.operands
        ends = both_ends(total, "add")
        return ends and _Scores("gat", *ends, {"negative_slope": slope})

    factors = _factors(scores)
    numbers = [each for each in factors if isinstance(each, (int, float))]
    sums = [each for each in factors if is_op(each, "sum")]
    if len(sums) != 1 or len(numbers) != len(factors) - 1:
        return None
    product = sums[0].operands[0]
    if ends := both_ends(product, "mul"):
        return _Scores("dot", *ends, {"scale": float(math.prod(numbers))})
    if numbers or not is_op(product, "mul"):
        return None
    for terms, vector in (product.operands, product.operands[::-1]):
        if is_op(terms, "leaky_relu") and isinstance(vector, Tensor):
            total, slope = terms.operands
            ends, one_edge = both_ends(total, "add"), terms.shape[1:]
            if ends and vector.shape in (one_edge, (1, *one_edge)):
                options = {"vector": vector.to(scores.dtype), "negative_slope": slope}
                return _Scores("gatv2", *ends, options)
    return None


def _factors(value: Any) -> list[Any]:
    if not is_op(value, "mul"):
        return [value]
    return [factor for each in value.operands for factor in _factors(each)]


def _is_by_edge(factor: Any, messages: Deferred) -> bool:
    return getattr(factor, "ndim", 0) == messages.ndim and len(factor) == len(messages)


def _multiplied(factors: list[Any], dtype: torch.dtype) -> Tensor:
    product: Tensor = functools.reduce(operator.mul, [real(each).to(dtype) for each in factors])
    return product
