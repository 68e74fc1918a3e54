"""The three primitives under the graph operators. Their arguments are checked here, once for
every back end, because a wrong pointer would kill the notebook's kernel.

Features are [rows, heads, width]. Sums and comparisons are made in float32 or wider.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from nbkit.graph import Graph, Rows

# In the order of csrc/operators.h.
OPS = ("copy", "add", "sub", "mul", "div", "dot")
REDUCERS = ("sum", "mean", "max", "min")


class Operators(ABC):
    """A back end for one device and one dtype. The abstract methods get contiguous tensors, at
    least one edge, and results that are not empty."""

    name: str

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    def aggregate(
        self,
        rows: Rows,
        op: str,
        reduce: str,
        x: Tensor,
        at: str,
        w: Tensor | None = None,
        with_winners: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """out[r, h, f] = reduce over row r's edges e of op(x[e's row at `at`, h, f], w[e, h]).

        An empty row gives 0 for sum and mean, -inf for max and inf for min, which pass over NaN.
        The winners are, for max and min, the int32 id of the first edge that gave each result,
        or -1.
        """
        extreme = reduce in ("max", "min")
        if op not in OPS[:-1] or reduce not in REDUCERS or (w is None) != (op == "copy"):
            raise ValueError(f"cannot aggregate with {op} and {reduce}")
        x = self._checked("x", x, rows.device, rows.counts[at], None, None)
        if w is not None:
            w = self._checked("w", w, rows.device, rows.counts["e"], x.shape[1])
        out = x.new_empty(rows.count, *x.shape[1:])
        winners = torch.empty_like(out, dtype=torch.int32) if with_winners and extreme else None
        if out.numel() and rows.counts["e"]:
            self._aggregate(rows, op, reduce, x, at, w, out, winners)
        else:
            out.fill_({"max": -torch.inf, "min": torch.inf}.get(reduce, 0))
            if winners is not None:
                winners.fill_(-1)
        return out, winners

    def combine(
        self, graph: Graph, op: str, a: Tensor, a_at: str, b: Tensor | None = None, b_at: str = "e"
    ) -> Tensor:
        """out[e] = op(a[e's row at `a_at`], b[e's row at `b_at`]); dot leaves a width of 1."""
        if op not in OPS or (b is None) != (op == "copy"):
            raise ValueError(f"cannot combine with {op}")
        a = self._checked("a", a, graph.device, graph.count(a_at), None, None)
        if b is not None:
            b = self._checked("b", b, graph.device, graph.count(b_at), *a.shape[1:])
        out = a.new_empty(graph.num_edges, a.shape[1], 1 if op == "dot" else a.shape[2])
        if out.numel() and a.numel():
            self._combine(graph, op, a, a_at, b, b_at, out)
        else:
            out.zero_()
        return out

    def softmax(self, rows: Rows, logits: Tensor) -> Tensor:
        """The softmax of [edges, heads] over each row's edges."""
        logits = self._checked("logits", logits, rows.device, rows.counts["e"], None)
        out = torch.empty_like(logits)
        if out.numel():
            self._softmax(rows, logits, out)
        return out

    @abstractmethod
    def _aggregate(
        self,
        rows: Rows,
        op: str,
        reduce: str,
        x: Tensor,
        at: str,
        w: Tensor | None,
        out: Tensor,
        winners: Tensor | None,
    ) -> None: ...

    @abstractmethod
    def _combine(
        self, graph: Graph, op: str, a: Tensor, a_at: str, b: Tensor | None, b_at: str, out: Tensor
    ) -> None: ...

    @abstractmethod
    def _softmax(self, rows: Rows, logits: Tensor, out: Tensor) -> None: ...

    def _checked(
        self, name: str, tensor: Tensor, graph_device: torch.device, *shape: int | None
    ) -> Tensor:
        actual = tensor.shape
        fits = len(actual) == len(shape) and all(n in (None, m) for n, m in zip(shape, actual))
        here = tensor.device == self.device == graph_device
        if not (fits and here and tensor.dtype is self.dtype and tensor.layout is torch.strided):
            raise ValueError(
                f"{name} must be a dense {self.dtype} {list(shape)} on {self.device} with the "
                f"graph, not {tensor.dtype} {list(actual)} on {tensor.device}"
            )
        return tensor.resolve_neg().contiguous()
