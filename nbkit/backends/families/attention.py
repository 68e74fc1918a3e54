"""Graph attention with nothing stored per edge: the family under `ops.attention`.

The forward pass keeps two numbers for each destination and head: the highest score, and the
reciprocal of the softmax's denominator. From those, one backward pass by destination and one by
source compute the weights again, so neither adds to a row that another thread owns.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_double, c_int64, c_void_p
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from nbkit.backends.abi import ROWS, structure
from nbkit.backends.cases import Inputs
from nbkit.backends.family import Answers, Backend, Suite
from nbkit.backends.library import Library, rows_of
from nbkit.backends.reference import gather, slices, widened
from nbkit.graph import Graph, Rows

SCORES = ("dot", "gat", "gatv2")
# (heads, width). Between them, they reach every vector length of the CPU and group size of the GPU.
SHAPES = [(3, 5), (1, 3), (2, 8), (2, 16), (1, 20), (1, 37), (1, 64), (1, 132)]

AttentionArgs = structure(
    "AttentionArgs",
    ("rows", ROWS),
    ("others query key value vector factor normalizers out", c_void_p),
    ("gradient expected by_own by_value by_factor vector_shares", c_void_p),
    ("rows_per_share heads key_width value_width score", c_int64),
    ("constant", c_double),
)


class Operands(NamedTuple):
    """The tensors of one call, or their gradients."""

    query: Tensor  # [destinations, heads, key width], which is 1 for "gat"
    key: Tensor  # [sources, heads, key width]
    value: Tensor  # [sources, heads, value width]
    vector: Tensor | None  # [1, heads, key width], for "gatv2" only
    factor: Tensor | None  # [edges, heads]


class Attention(Backend):
    """`constant` is the scale of "dot", and the negative slope of the other scores."""

    family = "attention"

    def attend(
        self, graph: Graph, given: Operands, score: str, constant: float
    ) -> tuple[Tensor, Tensor]:
        """The result, and the normalizers [destinations, heads, 2] for `gradients`."""
        x = self._checked(graph, given, score)
        out = x.value.new_empty(graph.num_dst, *x.value.shape[1:])
        normalizers = out.new_empty(*out.shape[:2], 2, dtype=widened(self.dtype))
        if _is_empty(graph, x):
            return out.zero_(), normalizers.zero_()
        if library := self.library_for("attend"):
            launch = partial(_launch, library, x, score, constant, normalizers=normalizers)
            launch("nb_attend", graph.rows("v"), out=out)
        else:
            _Reference(graph, x, score, constant).attend(out, normalizers)
        return out, normalizers

    def gradients(
        self,
        graph: Graph,
        given: Operands,
        score: str,
        constant: float,
        normalizers: Tensor,
        gradient: Tensor,
        with_factor: bool,
    ) -> Operands:
        """The factor's gradient is as large as the factor, so it is None unless asked for."""
        x, wide = self._checked(graph, given, score), widened(self.dtype)
        gradient = self._features("gradient", gradient, graph.num_dst, *x.value.shape[1:])
        self._expect("normalizers", normalizers, (*gradient.shape[:2], 2), wide)
        wanted = x if with_factor else x._replace(factor=None)
        empty: list[Any] = [each if each is None else torch.empty_like(each) for each in wanted]
        by = Operands(*empty)
        if _is_empty(graph, x):
            for each in by:
                if each is not None:
                    each.zero_()
        elif library := self.library_for("attention_by_source"):
            expected = normalizers.new_empty(gradient.shape[:2])
            launch = partial(_launch, library, x, score, constant, normalizers=normalizers)
            launch = partial(launch, gradient=gradient, expected=expected)
            _launch_gradients(launch, graph, by, _rows_per_share(library))
        else:
            _Reference(graph, x, score, constant).gradients(normalizers, gradient, by)
        return by

    def _checked(self, graph: Graph, x: Operands, score: str) -> Operands:
        if score not in SCORES or (x.vector is None) == (score == "gatv2"):
            raise ValueError(f"cannot attend with the score {score}")
        self._expect_here("the graph", graph.device)
        key = self._features("key", x.key, graph.num_src, None, 1 if score == "gat" else None)
        _, heads, width = key.shape
        if heads and not width:
            raise ValueError("key must have features")
        vector, factor = x.vector, x.factor
        return Operands(
            self._features("query", x.query, graph.num_dst, heads, width),
            key,
            self._features("value", x.value, graph.num_src, heads, None),
            None if vector is None else self._features("vector", vector, 1, heads, width),
            None if factor is None else self._features("factor", factor, graph.num_edges, heads),
        )

    @staticmethod
    def suite() -> Suite:
        return Suite(Attention, [cases], SHAPES)


def _is_empty(graph: Graph, x: Operands) -> bool:
    return not graph.num_edges or not x.value.numel()


def _rows_per_share(library: Library) -> int:
    """How many rows add to one partial sum of the vector's gradient. They are one thread's task."""
    return 128 if library.is_for_cpu else 1


def _launch(
    library: Library,
    x: Operands,
    score: str,
    constant: float,
    kernel: str,
    rows: Rows,
    **tensors: Tensor | None,
) -> None:
    tensors.update(zip(x._fields, x), others=rows.index("u" if rows.end == "v" else "v"))
    args = AttentionArgs(
        rows=rows_of(library, rows),
        rows_per_share=_rows_per_share(library),
        heads=x.key.shape[1],
        key_width=x.key.shape[2],
        value_width=x.value.shape[2],
        score=SCORES.index(score),
        constant=constant,
        **{name: library.address(each) for name, each in tensors.items()},
    )
    library.call(kernel, args)


def _launch_gradients(
    launch: Callable[..., None], graph: Graph, by: Operands, rows_per_share: int
) -> None:
    def run(kernel: str, rows: Rows, **outputs: Tensor | None) -> Any:
        """Returns this end's part of the vector's gradient."""
        if by.vector is None:
            return launch(kernel, rows, **outputs)
        count = -(-rows.count // rows_per_share)
        shares = by.vector.new_empty(count, *by.vector.shape[1:], dtype=torch.float32)
        launch(kernel, rows, vector_shares=shares, **outputs)
        return shares.sum(0)

    v, u = graph.rows("v"), graph.rows("u")
    first = run("nb_attention_by_destination", v, by_own=by.query, by_factor=by.factor)
    second = run("nb_attention_by_source", u, by_own=by.key, by_value=by.value)
    if by.vector is not None:
        by.vector.copy_(first + second)


class _Reference:
    """Plain torch. While it runs, it holds a few numbers for each edge and head."""

    def __init__(self, graph: Graph, x: Operands, score: str, constant: float) -> None:
        self.x, self.score, self.constant = x, score, constant
        self.rows, (self.src, self.dst) = graph.rows("v"), graph.edges()
        self.parts = list(slices(graph.num_edges, max(x.key, x.value, key=Tensor.numel)))
        self.scores = torch.cat([self._terms(part).sum(2) for part in self.parts])

    def attend(self, out: Tensor, normalizers: Tensor) -> None:
        highest = _highest(self.rows, self.scores)
        powers = (self.scores - highest[self.dst]).exp()
        totals = torch.zeros_like(highest).index_add_(0, self.dst, powers)
        normalizers.copy_(torch.stack([highest, totals.reciprocal()], 2))
        weights, total = self._times_factor(self._weights(normalizers)), self._zeros(out)
        for part in self.parts:
            messages = weights[part, :, None] * gather(self.x.value, self.src, part)
            total.index_add_(0, self.dst[part], messages)
        out.copy_(total)

    def gradients(self, normalizers: Tensor, gradient: Tensor, by: Operands) -> None:
        x, src, dst, weights = self.x, self.src, self.dst, self._weights(normalizers)
        dots = [(gather(gradient, dst, p) * gather(x.value, src, p)).sum(2) for p in self.parts]
        by_factor = weights * torch.cat(dots)
        weighted = self._times_factor(by_factor)
        expected = self._zeros(gradient[:, :, 0]).index_add_(0, dst, weighted)
        by_score, weights = weighted - weights * expected[dst], self._times_factor(weights)
        by_query, by_key, by_value = (self._zeros(each) for each in x[:3])
        by_vector = self._zeros(x.key[:1])
        for part in self.parts:
            query, key = gather(x.query, dst, part), gather(x.key, src, part)
            each = by_score[part, :, None]
            if self.score == "dot":
                to_query, to_key = each * self.constant * key, each * self.constant * query
            else:
                to_key = torch.where(query + key > 0, each, each * self.constant)
                if x.vector is not None:
                    by_vector += (to_key * (query + key)).sum(0)
                    to_key = to_key * x.vector
                to_query = to_key
            by_query.index_add_(0, dst[part], to_query)
            by_key.index_add_(0, src[part], to_key)
            by_value.index_add_(0, src[part], weights[part, :, None] * gather(gradient, dst, part))
        for out, total in zip(by, (by_query, by_key, by_value, by_vector, by_factor)):
            if out is not None:
                out.copy_(total)

    def _terms(self, part: slice) -> Tensor:
        query, key = gather(self.x.query, self.dst, part), gather(self.x.key, self.src, part)
        if self.score == "dot":
            return query * key * self.constant
        terms = leaky_relu(query + key, self.constant)
        return terms if self.x.vector is None else terms * self.x.vector

    def _weights(self, normalizers: Tensor) -> Tensor:
        highest, reciprocal = normalizers[self.dst].unbind(2)
        return (self.scores - highest).exp() * reciprocal

    def _times_factor(self, weights: Tensor) -> Tensor:
        return weights if self.x.factor is None else weights * self.x.factor

    def _zeros(self, like: Tensor) -> Tensor:
        return self.scores.new_zeros(like.shape)


def _highest(rows: Rows, scores: Tensor) -> Tensor:
    """Of each row that has edges, by a scan. torch_npu computes scatter_reduce on the host."""
    owners, running = rows.index(rows.end)[:, None], scores.index_select(0, rows.index("e"))
    for step in (2**power for power in range((len(owners) - 1).bit_length())):
        earlier = running[:-step].masked_fill(owners[step:] != owners[:-step], -torch.inf)
        running[step:] = torch.maximum(running[step:], earlier)
    return running.index_select(0, (rows.offsets[1:] - 1).clamp(min=0))


def cases(backend: Attention, inputs: Inputs, heads: int, width: int) -> Answers:
    def drawn(target: str, *shape: int) -> Tensor:
        return inputs.features(target, heads, *shape, values=(-1, -0.5, -0.25, 0.125, 0.5, 1))

    for score in SCORES:
        key_width = 1 if score == "gat" else width
        query, key, value = drawn("v", key_width), drawn("u", key_width), drawn("u", width)
        vector = drawn("u", width)[:1] if score == "gatv2" else None
        x = Operands(query, key, value, vector, drawn("e") if heads > 1 else None)
        call = inputs.graph, x, score, 0.25
        out, normalizers = backend.attend(*call)
        yield f"{score} attention", out
        by = backend.gradients(*call, normalizers, drawn("v", width), True)
        for name, gradient in zip(by._fields, by):
            if gradient is not None:
                yield f"the gradient of {score} attention's {name}", gradient
