"""Tensors with one row for each edge that are computed only if their values are needed.

A `Deferred` records gathers, and the few operations on them that kernels.py can fuse. Any other
operation gets the real tensor, computed as the program wrote it. It is no subclass of `Tensor`, so
no compiled code can take it for one and read memory that it does not have.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map

from nbkit.errors import bad_argument
from nbkit.explain import explain
from nbkit.graph import Graph
from nbkit.ops.graph_cache import graph_of_edges, snapshot
from nbkit.ops.primitives import combine


class Edges:
    """The `edge_index` of one call of `layer`. Messages go from end "u" to end "v"."""

    def __init__(self, layer: str, edge_index: Tensor, source_row: int) -> None:
        self.layer, self.edge_index, self._source_row = layer, edge_index, source_row

    def index(self, end: str) -> Tensor:
        return self.edge_index[self._source_row if end == "u" else 1 - self._source_row]

    def end_of(self, index: object) -> str | None:
        """The end whose row of `edge_index` this is, by memory and not by value."""
        if not isinstance(index, Tensor):
            return None
        return next((end for end in "uv" if _memory(index) == _memory(self.index(end))), None)

    def has_nodes_below(self, end: str, count: int) -> bool:
        index = self.index(end)
        return bool((index.min() >= 0) & (index.max() < count))

    def graph(self, num_src: int, num_dst: int) -> Graph:
        return graph_of_edges(snapshot(self.index("u"), self.index("v")), num_src, num_dst)

    def is_same(self, other: Edges) -> bool:
        return self.edge_index is other.edge_index and self._source_row == other._source_row


class Deferred:
    """The result of `op` on `operands`, which `compute(*operands)` gives."""

    def __init__(
        self,
        edges: Edges,
        op: str,
        operands: Sequence[Any],
        compute: Callable[..., Tensor],
        shape: Sequence[int],
        dtype: torch.dtype,
    ) -> None:
        self.edges, self.op, self.operands = edges, op, tuple(operands)
        self.shape, self.ndim, self.dtype = torch.Size(shape), len(shape), dtype
        self.device = edges.edge_index.device
        self._compute, self._versions = compute, _versions(operands)
        self._value: Tensor | None = None

    def tensor(self) -> Tensor:
        if self._value is None:
            self.expect_unedited()
            self._value = self._compute(*self.operands)
            if self.op == "gather":
                why = "its message needs their values on each edge"
                explain(f"{self.edges.layer}'s gather of features", "PyG's own code", why)
            else:  # free what only this needed
                self.op, self.operands, self._versions = "computed", (), []
        return self._value

    def expect_unedited(self) -> None:
        """purity.py refuses the usual spellings of an edit. This catches the rest."""
        if self._versions != _versions(self.operands):
            raise _edited(self.edges)
        for each in self.operands:
            if isinstance(each, Deferred):
                each.expect_unedited()

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.shape.numel()

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        if name in _RULES and hasattr(Tensor, name):
            return functools.partial(_call, name, getattr(Tensor, name), self)
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.tensor(), name)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _call(function.__name__, function, *args, **(kwargs or {}))


def gather(edges: Edges, nodes: Tensor, end: str) -> Deferred:
    """nodes[edges.index(end)], where that index is known to be in range."""
    shape = edges.edge_index.shape[1], *nodes.shape[1:]

    def compute(nodes: Tensor, end: str) -> Tensor:
        return nodes.index_select(0, edges.index(end))

    return Deferred(edges, "gather", (nodes, end), compute, shape, nodes.dtype)


def real(value: Any) -> Any:
    return value.tensor() if isinstance(value, Deferred) else value


def is_op(value: object, op: str) -> bool:
    return isinstance(value, Deferred) and value.op == op


def both_ends(value: Any, op: str) -> tuple[Tensor, Tensor] | None:
    """If `value` is op(a[source], b[destination]) in either order, a and b."""
    if not is_op(value, op) or not all(is_op(each, "gather") for each in value.operands):
        return None
    a, b = value.operands
    nodes = {each.operands[1]: each.operands[0] for each in (a, b)}
    if len(nodes) < 2 or a.shape != b.shape or a.dtype != b.dtype:
        return None
    return nodes["u"], nodes["v"]


def private(tensor: Tensor) -> Tensor:
    """For an operator to save. PyG saves a gathered copy, so a program may edit the original."""
    return tensor.clone() if torch.is_grad_enabled() else tensor


def is_finite(nodes: Tensor) -> bool:
    """Arithmetic may move from the edges to the nodes only if this holds. A node without edges has
    a gradient of 0, and that times an infinity would put NaN in a parameter's gradient."""
    return bool(nodes.detach().sum(dtype=torch.float32).isfinite())


def _call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("inplace"):
        raise _edited(args[0].edges)
    recorded = _RULES[name](function, *args, **kwargs) if name in _RULES else None
    if recorded is not None:
        return recorded
    args, kwargs = tree_map(real, (args, kwargs))
    return function(*args, **kwargs)


def _record(op: str, function: Any, operands: Any, shape: Any, dtype: torch.dtype) -> Deferred:
    edges = next(each.edges for each in operands if isinstance(each, Deferred))
    return Deferred(edges, op, operands, lambda *all: function(*map(real, all)), shape, dtype)


# The rules. Each takes the function and its arguments, and gives None for what it cannot record.


def _binary(op: str, function: Any, *pair: Any, **options: Any) -> Deferred | None:
    if options or len(pair) != 2 or not all(isinstance(each, (Tensor, Deferred)) for each in pair):
        return None
    a, b = pair
    if isinstance(a, Deferred) and isinstance(b, Deferred) and not a.edges.is_same(b.edges):
        return None
    if not (a.ndim and b.ndim) or a.device != b.device:
        return None
    if any(isinstance(each, Tensor) and each.layout is not torch.strided for each in pair):
        return None
    axes = max(a.ndim, b.ndim)
    sizes = list(zip(*((1,) * (axes - each.ndim) + tuple(each.shape) for each in pair)))
    if any(m != n and 1 not in (m, n) for m, n in sizes):
        return None
    shape = [n if m == 1 else m for m, n in sizes]
    if any(isinstance(each, Deferred) and each.ndim < axes for each in pair):
        return None
    return _record(op, function, pair, shape, torch.promote_types(a.dtype, b.dtype))


def _product(function: Any, *pair: Any, **options: Any) -> Deferred | None:
    if len(pair) == 2 and not options and any(type(each) in (int, float) for each in pair):
        a = next(each for each in pair if isinstance(each, Deferred))
        return _record("mul", function, pair, a.shape, a.dtype)
    return _binary("mul", function, *pair, **options)


def _quotient(function: Any, *pair: Any, **options: Any) -> Deferred | None:
    if len(pair) != 2 or options or type(pair[1]) not in (int, float) or not pair[1]:
        return None
    a, number = pair
    return _record("mul", lambda a, _: function(a, number), (a, 1 / number), a.shape, a.dtype)


def _addition(function: Any, *pair: Any, **options: Any) -> Deferred | None:
    is_of_gathers = all(is_op(each, "gather") for each in pair)
    return _binary("add", function, *pair, **options) if is_of_gathers else None


def _sum(function: Any, a: Any = None, dim: Any = None, *rest: Any, **options: Any) -> Any:
    if not is_op(a, "mul") or rest or options or a.ndim != 3 or dim not in (-1, 2):
        return None
    if not autocast_keeps(a.dtype):
        return None

    def compute(product: Deferred) -> Any:
        if not (ends := both_ends(product, "mul")):
            return function(product.tensor(), dim)
        at_source, at_destination = map(private, ends)
        graph = a.edges.graph(len(at_source), len(at_destination))
        return combine(graph, "dot", at_source, "u", at_destination, "v").squeeze(2).clone()

    return Deferred(a.edges, "sum", (a,), compute, a.shape[:2], a.dtype)


def _view(function: Any, a: Any = None, *args: Any, **options: Any) -> Deferred | None:
    if not isinstance(a, Deferred) or any(isinstance(each, torch.dtype) for each in args):
        return None
    shape = function(torch.empty((), device="cpu").expand(a.shape), *args, **options).shape
    if len(shape) < 2 or shape[0] != a.shape[0]:
        return None
    if a.op == "gather":
        nodes, end = a.operands
        a.expect_unedited()
        return gather(a.edges, nodes.reshape(len(nodes), *shape[1:]), end)
    return _record("view", lambda a: function(a, *args, **options), (a,), shape, a.dtype)


def _on_nodes(function: Any, a: Any = None, *args: Any, **options: Any) -> Deferred | None:
    """f(x[index]) is f(x)[index] for an f that treats each row alone."""
    if not is_op(a, "gather") or any(isinstance(x, Deferred) for x in (*args, *options.values())):
        return None
    nodes, end = a.operands
    a.expect_unedited()
    if not is_finite(nodes):
        return None
    out = function(private(nodes), *args, **options)
    return gather(a.edges, out, end) if out.dim() == nodes.dim() and is_finite(out) else None


def _matmul(function: Any, *pair: Any, **options: Any) -> Deferred | None:
    is_by_matrix = len(pair) == 2 and pair[1].ndim == 2 and not options
    return _on_nodes(function, *pair) if is_by_matrix else None


def _leaky_relu(function: Any, a: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Any:
    if a.op != "add" or type(negative_slope) not in (int, float):
        return _on_nodes(function, a, negative_slope)
    return _record("leaky_relu", function, (a, negative_slope), a.shape, a.dtype)


def _dropout(function: Any, a: Any, p: float = 0.5, training: bool = True, **_: Any) -> Any:
    if function is not functional.dropout or not 0 <= p <= 1:
        return None
    if not training or p == 0:
        return a
    if a.op != "softmax":
        return None
    # The same shape and dtype draw the same random numbers.
    mask = function(torch.ones(a.shape, dtype=a.dtype, device=a.device), p)
    return _record("mul", torch.mul, (a, mask), a.shape, a.dtype)


_RULES: dict[str, Callable[..., Any]] = {
    "add": _addition,
    "div": _quotient,
    "dropout": lambda f, *args, **options: _dropout(f, *args, **options) if len(args) < 4 else None,
    "leaky_relu": _leaky_relu,
    "matmul": _matmul,
    "mm": _matmul,
    "mul": _product,
    "sum": _sum,
    **dict.fromkeys(["reshape", "squeeze", "unsqueeze", "view"], _view),
    **dict.fromkeys(["elu", "gelu", "linear", "relu", "sigmoid", "silu", "tanh"], _on_nodes),
}


def _add_operators() -> None:
    def method(name: str, is_reflected: bool = False) -> Callable[..., Any]:
        function, rule = getattr(operator, f"__{name}__"), "div" if name == "truediv" else name
        return lambda *args: _call(rule, function, *(args[::-1] if is_reflected else args))

    for name in ("add", "floordiv", "matmul", "mod", "mul", "pow", "sub", "truediv"):
        setattr(Deferred, f"__{name}__", method(name))
        setattr(Deferred, f"__r{name}__", method(name, is_reflected=True))
    for name in ("contains", "eq", "ge", "getitem", "gt", "le", "lt", "ne", "neg", "pos"):
        setattr(Deferred, f"__{name}__", method(name))
    setattr(Deferred, "__bool__", lambda a: bool(a.tensor()))  # noqa: B010


_add_operators()


def autocast_keeps(dtype: torch.dtype) -> bool:
    """Whether sums and exponentials keep this dtype. Autocast may widen a narrower one."""
    return dtype is torch.float32 or not torch._C._is_any_autocast_enabled()


def _memory(index: Tensor) -> tuple[object, ...]:
    return index.data_ptr(), index.shape, index.stride(), index.dtype


def _versions(operands: Sequence[Any]) -> list[int]:
    return [x._version for x in operands if isinstance(x, Tensor) and not x.is_inference()]


def _edited(edges: Edges) -> Exception:
    return bad_argument(
        f"{edges.layer} edits a tensor in place while its messages are being fused.",
        "Spell the edit `inplace=True`, which nbkit leaves unfused, or call nbkit.disable_pyg().",
    )
