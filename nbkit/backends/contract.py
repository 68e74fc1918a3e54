"""The primitives of training and of the graph operators, which every back end provides.

A wrong pointer would kill the notebook's kernel, so the arguments are checked here, once for all
back ends. A subclass implements the method of the same name with an underscore before it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from nbkit.backends.operands import NO_MASKS, Adam, Batch, Contrast, Masks, Population
from nbkit.csr import Csr
from nbkit.graph import Graph, Rows

OPS = ("copy", "add", "sub", "mul", "div", "dot")  # these two are in the order of csrc/operators.h
REDUCERS = ("sum", "mean", "max", "min")
SCORES_ON_CPU, SCORES_ON_ACCELERATOR = 2**23, 2**26  # held at once


def block_rows(items: int, device: torch.device) -> int:
    """How many users' scores may be held at once."""
    scores = SCORES_ON_CPU if device.type == "cpu" else SCORES_ON_ACCELERATOR
    return max(1, scores // max(items, 1))


class Backend(ABC):
    """Training takes contiguous float32 matrices. The graph operators take [rows, heads, width]
    features of `dtype`, and add and compare in float32 or wider."""

    name: str
    prefers_float_keys = False  # whether the device sorts floats much faster than integers

    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self.device, self.dtype = device, dtype

    def spmm(
        self,
        graph: Csr,
        x: Tensor,
        out: Tensor,
        z: Tensor | None = None,
        masks: Masks = NO_MASKS,
        adam: Adam | None = None,
    ) -> None:
        """out = graph @ x + z. With `adam`, that sum is the gradient and `out` takes the step."""
        self._expect_here("the graph", graph.device)
        width = self._expect_matrix("x", x, graph.cols)
        shape = (graph.rows, width)
        self._expect("out", out, shape)
        self._expect("z", z, shape)
        self._expect("the mask of x", masks.x, (graph.cols,), torch.int32)
        self._expect("the mask of z", masks.z, (graph.rows,), torch.int32)
        self._expect("the mask of out", masks.out, (graph.rows,), torch.int32)
        if adam:
            self._expect("Adam's mean", adam.mean, shape)
            self._expect("Adam's variance", adam.variance, shape)
            self._expect("Adam's uses", adam.uses, (graph.rows,), torch.int32)
        _expect_apart("out", out, "x", x)
        self._spmm(graph, x, out, z, masks, adam)

    def bpr_loss(
        self,
        output: Tensor,
        table: Tensor,
        batch: Batch,
        scale: float,
        margin: Tensor,
        squares: Tensor,
    ) -> None:
        """Set the two terms of each triple's loss, softplus(margin) + decay / 2 * squares.

        margin = scale * <user, negative - positive>, with the rows of `output`
        squares = the sum of squares of the triple's three rows of `table`
        """
        width = self._expect_batch(output, batch, 3)
        self._expect("table", table, (batch.nodes, width))
        self._expect("margin", margin, (batch.samples.shape[0],))
        self._expect("squares", squares, margin.shape)
        self._bpr_loss(output, table, batch, scale, margin, squares)

    def bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None:
        """Set the batch's rows of `out` to the gradient of the loss by `output`.

        That is scale * sum(sigmoid(margin) * d<user, negative - positive>). Other rows stay.
        """
        width = self._expect_batch(output, batch, 3)
        self._expect("margin", margin, (batch.samples.shape[0],))
        self._expect("out", out, (batch.nodes, width))
        _expect_apart("out", out, "output", output)
        self._bpr_gradient(output, batch, margin, scale, out)

    def softmax_loss(
        self, output: Tensor, batch: Batch, contrast: Contrast, losses: Tensor, gradients: Tensor
    ) -> None:
        """Each user must pick their item out of their group's. For pairs i and j of one group,

        logit[i, j] = cosine(user i, item j) / temperature + bias[j] (+ own_bias if i == j)
        losses[i] = -log softmax(logit[i])[i]

        and `gradients` are those of the batch's mean loss by each pair's two rows of `output`.
        """
        width, count = self._expect_batch(output, batch, 2), len(batch.samples)
        self._expect("the bias", contrast.bias, (count,))
        self._expect("losses", losses, (count,))
        self._expect("gradients", gradients, (count, 2, width))
        if contrast.group < 1 or not 0 <= contrast.pairs.start <= contrast.pairs.stop <= count:
            raise ValueError(f"cannot take groups of {contrast.group} from {contrast.pairs}")
        self._softmax_loss(output, batch, contrast, losses, gradients)

    def sum_slots(self, values: Tensor, batch: Batch, out: Tensor) -> None:
        """Set each of the batch's rows of `out` to the sum of its slots' values, in their order."""
        width = self._expect_batch(out, batch, batch.samples.shape[1])
        self._expect("values", values, (batch.samples.numel(), width))
        _expect_apart("out", out, "values", values)
        self._sum_slots(values, batch, out)

    def sample(self, population: Population, seed: int, first: int, count: int) -> Tensor:
        """Triples first .. first + count - 1 of the seed's sequence, the same on any back end.

        Each is a uniform user, one of their items and one that they lack, as rows of a table
        that holds the users and then the items.
        """
        self._expect_searchable(population.seen)
        if first < 0 or count < 0 or first + count >= 2**61:
            raise ValueError(f"cannot draw {count} triples from position {first}")
        return self._sample(population, seed % 2**64, first, count)

    def top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        """For row i of `scores`, the k best columns that row users[i] of `seen` lacks.

        Ties go to the lower column. NaN and -inf are never chosen, and a short list is padded
        with -1. `scores` may be one row, expanded.
        """
        self._expect_ranking(seen, users, k)
        if scores.shape != (len(users), seen.cols):
            raise ValueError(f"scores must be {[len(users), seen.cols]}, not {list(scores.shape)}")
        if scores.numel() == 0:
            return torch.full((len(users), k), -1, dtype=torch.int32, device=self.device)
        self._expect("a row of scores", scores[0], (seen.cols,))
        return self._top_k(scores, seen, users, k)

    def top_products(self, left: Tensor, right: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        """`top_k` of left[users] @ right.T, in bounded memory."""
        self._expect("right", right, (seen.cols, self._expect_matrix("left", left, seen.rows)))
        self._expect_ranking(seen, users, k)
        if len(users) == 0 or seen.cols == 0:
            return torch.full((len(users), k), -1, dtype=torch.int32, device=self.device)
        return self._top_products(left, right, seen, users, k)

    def top_sparse_products(
        self,
        left: Csr,
        right: Csr,
        seen: Csr,
        users: Tensor,
        k: int,
        scale: Tensor | None = None,
        positive_only: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """`top_k` of (left @ right)[users] * scale, and the unscaled scores of those columns.

        Sums are float32, in the order of left's rows, and `scale` is float64. No dense row of
        scores is made. It runs on the host, so choose the CPU's back end for it.
        """
        if (left.rows, left.cols, right.cols) != (seen.rows, right.rows, seen.cols):
            raise ValueError("left @ right must have the shape of the seen items")
        for factor in (left, right):
            self._expect_here("a factor", factor.device)
        self._expect("scale", scale, (seen.cols,), torch.float64)
        self._expect_ranking(seen, users, k)
        return self._top_sparse_products(left, right, seen, users, k, scale, positive_only)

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
        self._expect_here("the graph", rows.device)
        x = self._features("x", x, rows.counts[at], None, None)
        if w is not None:
            w = self._features("w", w, rows.counts["e"], x.shape[1])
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
        self._expect_here("the graph", graph.device)
        a = self._features("a", a, graph.count(a_at), None, None)
        if b is not None:
            b = self._features("b", b, graph.count(b_at), *a.shape[1:])
        out = a.new_empty(graph.num_edges, a.shape[1], 1 if op == "dot" else a.shape[2])
        if out.numel() and a.numel():
            self._combine(graph, op, a, a_at, b, b_at, out)
        else:
            out.zero_()
        return out

    def softmax(self, rows: Rows, logits: Tensor) -> Tensor:
        """The softmax of [edges, heads] over each row's edges."""
        self._expect_here("the graph", rows.device)
        logits = self._features("logits", logits, rows.counts["e"], None)
        out = torch.empty_like(logits)
        if out.numel():
            self._softmax(rows, logits, out)
        return out

    @abstractmethod
    def _spmm(
        self,
        graph: Csr,
        x: Tensor,
        out: Tensor,
        z: Tensor | None,
        masks: Masks,
        adam: Adam | None,
    ) -> None: ...

    @abstractmethod
    def _bpr_loss(
        self,
        output: Tensor,
        table: Tensor,
        batch: Batch,
        scale: float,
        margin: Tensor,
        squares: Tensor,
    ) -> None: ...

    @abstractmethod
    def _bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None: ...

    @abstractmethod
    def _sample(self, population: Population, seed: int, first: int, count: int) -> Tensor: ...

    @abstractmethod
    def _top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor: ...

    @abstractmethod
    def _top_products(
        self, left: Tensor, right: Tensor, seen: Csr, users: Tensor, k: int
    ) -> Tensor: ...

    @abstractmethod
    def _top_sparse_products(
        self,
        left: Csr,
        right: Csr,
        seen: Csr,
        users: Tensor,
        k: int,
        scale: Tensor | None,
        positive_only: bool,
    ) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def _softmax_loss(
        self, output: Tensor, batch: Batch, contrast: Contrast, losses: Tensor, gradients: Tensor
    ) -> None: ...

    @abstractmethod
    def _sum_slots(self, values: Tensor, batch: Batch, out: Tensor) -> None: ...

    # These three get contiguous tensors, at least one edge, and a result that is not empty.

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

    def _expect(
        self,
        name: str,
        tensor: Tensor | None,
        shape: tuple[int | None, ...],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """None in `shape` stands for any length."""
        if tensor is None:
            return
        actual = tensor.shape
        fits = len(actual) == len(shape)
        for length, wanted in zip(actual, shape):  # a loop is quickest, and every call comes here
            fits &= wanted is None or wanted == length
        if not fits or tensor.dtype is not dtype or tensor.device != self.device:
            raise ValueError(
                f"{name} must be {dtype} {list(shape)} on {self.device}, "
                f"not {tensor.dtype} {list(actual)} on {tensor.device}"
            )
        if tensor.layout is not torch.strided or not tensor.is_contiguous():
            raise ValueError(f"{name} must be dense and contiguous")

    def _features(self, name: str, tensor: Tensor, *shape: int | None) -> Tensor:
        if tensor.layout is torch.strided and (tensor.is_neg() or not tensor.is_contiguous()):
            tensor = tensor.resolve_neg().contiguous()
        self._expect(name, tensor, shape, self.dtype)
        return tensor

    def _expect_matrix(self, name: str, tensor: Tensor, rows: int) -> int:
        width = tensor.shape[-1] if tensor.dim() else 0
        self._expect(name, tensor, (rows, width))
        return width

    def _expect_here(self, name: str, device: torch.device) -> None:
        if device != self.device:
            raise ValueError(f"{name} must be on {self.device}, not {device}")

    def _expect_searchable(self, seen: Csr) -> None:
        if not seen.columns_rise:
            raise ValueError("a renumbered graph cannot be searched for seen items")
        self._expect_here("the graph", seen.device)

    def _expect_ranking(self, seen: Csr, users: Tensor, k: int) -> None:
        self._expect_searchable(seen)
        self._expect("users", users, (users.numel(),), torch.int32)
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        if bool(((users < 0) | (users >= seen.rows)).any()):
            raise ValueError(f"users must be 0 to {seen.rows - 1}")

    def _expect_batch(self, output: Tensor, batch: Batch, columns: int) -> int:
        self._expect("the batch", batch.samples, (None, columns), torch.int32)
        return self._expect_matrix("output", output, batch.nodes)


def _expect_apart(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    gap = other.data_ptr() - tensor.data_ptr()
    if -other.nbytes < gap < tensor.nbytes:
        raise ValueError(f"{name} must not overlap {other_name}")
