"""Graph attention as one operator.

On a CPU or GPU, its kernels store nothing per edge. Other devices compose it from the primitives of
message passing, as do forward-mode and second derivatives everywhere.
"""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from nbkit.backends import chooser
from nbkit.backends.families.attention import SCORES, Attention, Operands
from nbkit.backends.reference import widened
from nbkit.errors import bad_argument
from nbkit.graph import Graph
from nbkit.ops.arguments import (
    described,
    expect_graph,
    expect_one_of,
    features,
    operand,
    same_dtype,
)
from nbkit.ops.primitives import Gradients, aggregate, combine, softmax
from nbkit.ops.registration import Edges, operator
from nbkit.ops.transforms import is_transformed


def attention(
    graph: Graph,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score: str = "dot",
    *,
    vector: Tensor | None = None,
    factor: Tensor | None = None,
    scale: float | None = None,
    negative_slope: float = 0.2,
) -> Tensor:
    """For each destination and head, the sum over its incoming edges of
    softmax(score)[edge] * factor[edge] * value[source].

    query is [destinations, heads, width], key is [sources, heads, width], and value is
    [sources, heads, any width]. `factor` is [edges, heads]. An edge's score is one of:

        "dot"     scale * (query * key).sum(-1), where scale is width ** -0.5 unless given
        "gat"     leaky_relu(query + key), where both have a width of 1 or no such axis
        "gatv2"   (vector * leaky_relu(query + key)).sum(-1), where vector is [heads, width]

    A node with no edge gets 0.
    """
    expect_one_of("score", score, SCORES)
    expect_graph(graph)
    x = _checked(graph, Operands(query, key, value, vector, factor), score)
    if scale is not None and score != "dot":
        raise bad_argument(f"The score {score!r} has no scale.", "Leave out scale.")
    name, constant = ("scale", scale) if score == "dot" else ("negative_slope", negative_slope)
    if score == "dot" and scale is None:
        constant = int(x.key.shape[2]) ** -0.5
    if not isinstance(constant, (float, Real)):
        raise bad_argument(f"{name} is {described(constant)}.", "Give a Python number.")
    return attend(graph, x, score, float(constant))


def attend(edges: Edges, x: Operands, score: str, constant: float) -> Tensor:
    """`attention` without its checks, for operands of one dtype in the family's shapes."""
    if x.value.device.type in ("cpu", "cuda"):
        return _attention(*x, edges, score, constant)[0]
    return _weighted_sum(edges, x.value, _times(_weights(edges, x, score, constant), x.factor))


def _checked(graph: Graph, x: Operands, score: str) -> Operands:
    query, key = operand(graph, "query", x.query, "v"), operand(graph, "key", x.key, "u")
    value, vector, factor = operand(graph, "value", x.value, "u"), x.vector, x.factor
    if value.dim() != 3:
        raise _misshapen("value", value, "[sources, heads, width]")
    heads = value.shape[1]
    if score == "gat":
        query, key = _with_unit_width("query", query, heads), _with_unit_width("key", key, heads)
    elif key.dim() != 3 or key.shape[1] != heads or not key.shape[2]:
        raise _misshapen("key", key, f"[sources, {heads}, width], with a width of at least 1")
    elif query.shape[1:] != key.shape[1:]:
        raise _misshapen("query", query, f"[destinations, {heads}, {key.shape[2]}], to match key")
    if score == "gatv2":
        vector = features("vector", vector)
        vector = vector[None] if vector.dim() == 2 else vector
        if vector.shape != (1, *key.shape[1:]) or vector.device != key.device:
            raise _misshapen("vector", x.vector, f"{list(key.shape[1:])} on {key.device}")
    elif vector is not None:
        raise bad_argument(f"The score {score!r} has no vector.", 'Leave it out, or use "gatv2".')
    if factor is not None:
        factor = operand(graph, "factor", factor, "e")
        if factor.shape[1:] != (heads,):
            factor = _with_unit_width("factor", factor, heads).squeeze(2)
    return _in_one_dtype(Operands(query, key, value, vector, factor))


def _with_unit_width(name: str, data: Tensor, heads: int) -> Tensor:
    if data.shape[1:] not in ((heads,), (heads, 1)):
        raise _misshapen(name, data, f"[{data.shape[0]}, {heads}], with one number for each head")
    return data if data.dim() == 3 else data.unsqueeze(2)


def _misshapen(name: str, data: Tensor | None, wanted: str) -> Exception:
    return bad_argument(f"{name} is {described(data)}.", f"It must be {wanted}.")


def _in_one_dtype(x: Operands) -> Operands:
    for name, each in zip(x._fields, x):
        if each is not None and each.dtype is not x.value.dtype:
            lower = same_dtype(each, x.value, (name, "value"))[1].dtype
            cast: list[Any] = [tensor if tensor is None else tensor.to(lower) for tensor in x]
            return _in_one_dtype(Operands(*cast))
    return x


class _Attention:
    @staticmethod
    def compute(*inputs: Any) -> tuple[Tensor, Tensor]:
        x, (graph, score, constant) = Operands(*inputs[:5]), inputs[5:]
        return _backend(x).attend(graph, x, score, constant)

    @staticmethod
    def shapes(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
        rows, heads = query.shape[:2]
        normalizers = value.new_empty(rows, heads, 2, dtype=widened(value.dtype))
        return value.new_empty(rows, heads, value.shape[2]), normalizers

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Tensor, Tensor]) -> None:
        ctx.edges, ctx.score, ctx.constant = inputs[5:]
        ctx.mark_non_differentiable(outputs[1])
        ctx.save_for_backward(*inputs[:5], outputs[1])  # not the result, which may be edited

    @staticmethod
    def jvp(ctx: Any, *tensors: Any) -> tuple[Tensor, None]:
        x, tangents = Operands(*tensors[:5]), Operands(*tensors[7:])
        return _tangent(ctx.edges, x, ctx.score, ctx.constant, tangents), None

    @staticmethod
    def backward(ctx: Any, g: Tensor, _: Tensor) -> Gradients:
        *tensors, normalizers = ctx.saved_tensors
        needed, call = ctx.needs_input_grad[:5], (ctx.edges, ctx.score, ctx.constant)
        if torch.is_grad_enabled() or is_transformed():  # the gradients may be differentiated
            by: Gradients = _composed_gradients(Operands(*tensors), g, *call)
        else:
            by = _gradients(*tensors, normalizers, g, *call, needed[4])
        return *(each if wanted else None for each, wanted in zip(by, needed)), None, None, None


class _Gradients:
    @staticmethod
    def compute(*inputs: Any) -> Gradients:
        x, (normalizers, g, graph, score, constant, with_factor) = Operands(*inputs[:5]), inputs[5:]
        return tuple(_backend(x).gradients(graph, x, score, constant, normalizers, g, with_factor))

    @staticmethod
    def shapes(*inputs: Any) -> Gradients:
        wanted = *inputs[:4], inputs[4] if inputs[-1] else None
        return tuple(None if each is None else each.new_empty(each.shape) for each in wanted)


def _backend(x: Operands) -> Attention:
    return chooser.backend_for(x.value.device, Attention, x.value.dtype)


# The composition. For "gatv2", it holds edges-by-features tensors.


def _weights(edges: Edges, x: Operands, score: str, constant: float) -> Tensor:
    if score == "dot":
        return softmax(_dots(edges, x.key, x.query) * constant, edges, "v")
    terms = _times(leaky_relu(_sums(edges, x), constant), x.vector)
    return softmax(terms.sum(2, dtype=terms.dtype), edges, "v")


def _tangent(edges: Edges, x: Operands, score: str, constant: float, d: Operands) -> Tensor:
    if score == "dot":
        scores = (_dots(edges, d.key, x.query) + _dots(edges, x.key, d.query)) * constant
    else:
        sums = _sums(edges, x)
        terms = _times(_through_leaky_relu(_sums(edges, d), sums, constant), x.vector)
        if d.vector is not None:
            terms = terms + leaky_relu(sums, constant) * d.vector
        scores = terms.sum(2, dtype=terms.dtype)
    weights = _weights(edges, x, score, constant)
    changes = _times(_through_softmax(edges, scores, weights), x.factor)
    if d.factor is not None:
        changes = changes + weights * d.factor
    by_value = _weighted_sum(edges, d.value, _times(weights, x.factor))
    return by_value + _weighted_sum(edges, x.value, changes)


def _composed_gradients(
    x: Operands, g: Tensor, edges: Edges, score: str, constant: float
) -> Operands:
    weights, dots = _weights(edges, x, score, constant), _dots(edges, x.value, g)
    by_score = _through_softmax(edges, _times(dots, x.factor), weights)
    by_vector = None
    if score == "dot":
        by_query = _weighted_sum(edges, x.key, by_score * constant)
        by_key = _weighted_sum(edges, x.query, by_score * constant, "u", "v")
    else:
        sums, by_score = _sums(edges, x), by_score.unsqueeze(2)
        by_sum = _through_leaky_relu(_times(by_score, x.vector), sums, constant)
        by_query, by_key = (aggregate(edges, end, "copy", "sum", by_sum, "e") for end in "vu")
        if x.vector is not None:
            by_vector = (by_score * leaky_relu(sums, constant)).sum(0, keepdim=True)
    by_value = _weighted_sum(edges, g, _times(weights, x.factor), "u", "v")
    return Operands(by_query, by_key, by_value, by_vector, weights * dots)


def _dots(edges: Edges, at_source: Tensor, at_destination: Tensor) -> Tensor:
    return combine(edges, "dot", at_source, "u", at_destination, "v").squeeze(2)


def _sums(edges: Edges, x: Operands) -> Tensor:
    return combine(edges, "add", x.key, "u", x.query, "v")


def _weighted_sum(edges: Edges, x: Tensor, w: Tensor, into: str = "v", at: str = "u") -> Tensor:
    return aggregate(edges, into, "mul", "sum", x, at, w)


def _times(data: Tensor, factor: Tensor | None) -> Tensor:
    return data if factor is None else data * factor


def _through_leaky_relu(change: Tensor, sums: Tensor, slope: float) -> Tensor:
    return torch.where(sums > 0, change, change * slope)


def _through_softmax(edges: Edges, change: Tensor, weights: Tensor) -> Tensor:
    change = change.unsqueeze(2)
    expected = _weighted_sum(edges, change, weights, at="e")
    return weights * combine(edges, "sub", change, "e", expected, "v").squeeze(2)


_TENSORS = "Tensor queries, Tensor keys, Tensor values, Tensor? vector, Tensor? factor"
_REST = "Graph graph, str score, float constant"
_attention: Callable[..., tuple[Tensor, Tensor]] = operator(
    f"attention({_TENSORS}, {_REST}) -> (Tensor, Tensor)", _Attention
)
_gradients: Callable[..., Gradients] = operator(
    f"attention_gradients({_TENSORS}, Tensor normalizers, Tensor gradient, {_REST}, "
    "bool with_factor) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _Gradients,
)
