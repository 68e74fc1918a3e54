"""Make a primitive into an operator that runs at once, or that a tracer can record.

    softmax = operator("edge_softmax(Tensor logits, Graph graph, str end) -> Tensor", _Softmax)

The schema is torch's, with the tensors first, and at most one argument of the type `Graph`. The
class has these static methods, which take the arguments in the schema's order:

    compute     runs the primitive on a back end. It may give None for an output that is not needed.
    shapes      gives empty outputs of the right shapes. It reads only the graph's sizes.

A differentiable operator also has the rules that `transforms.py` describes.

A compiled or traced program holds only tensors and numbers, so there a graph travels as a `Handle`,
through `torch.library`. Eager code skips that detour. Saved traces hold the operators' schemas, so
a released schema must stay.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, Union

import torch
from torch import Tensor

from nbkit.graph import Graph, graph_of, unwrapped
from nbkit.ops.graph_cache import graph_of_edges, graph_of_segments, snapshot
from nbkit.ops.transforms import differentiable, in_torch_func, is_tracing

_has_storage = torch._C._has_storage
_below_autograd = torch._C._AutoDispatchBelowAutograd
_library = torch.library.Library("nbkit", "FRAGMENT")


class Handle:
    """Stands for a graph without reading `key`, which a tracer cannot do.

    `key` is [2, edges], as `Graph.key` is, or a vector of segment lengths.
    """

    def __init__(self, key: Tensor, num_src: int, num_dst: int, num_edges: int) -> None:
        self.key, self.num_src, self.num_dst, self.num_edges = key, num_src, num_dst, num_edges

    def count(self, target: str) -> int:
        return self.num_src if target == "u" else self.num_dst if target == "v" else self.num_edges

    def graph(self) -> Graph:
        """The graph that `key` describes now."""
        key = unwrapped(self.key)
        if key.dim() == 1:
            return graph_of_segments(snapshot(key), self.num_edges, key.device)
        sizes = self.num_src, self.num_dst
        return graph_of(key, *sizes) or graph_of_edges(snapshot(key), *sizes)


Edges = Union[Graph, Handle]


def operator(schema: str, rules: Any) -> Callable[..., Any]:
    name, parameters = re.split(r"[()]", schema)[:2]
    kinds = [parameter.split()[0] for parameter in parameters.split(",")]
    tensors = sum(kind in ("Tensor", "Tensor?") for kind in kinds)
    at = kinds.index("Graph") if "Graph" in kinds else None

    def with_handle(flat: Sequence[Any]) -> Sequence[Any]:
        return flat if at is None else (*flat[:at], Handle(*flat[at : at + 4]), *flat[at + 4 :])

    def compute(*flat: Any) -> Any:
        inputs = [each.graph() if isinstance(each, Handle) else each for each in with_handle(flat)]
        return _without_none(rules.compute(*inputs))

    _define(schema, has_graph=at is not None)
    _library.impl(name, compute, "CompositeExplicitAutograd")
    _library.impl(name, lambda *flat: _without_none(rules.shapes(*with_handle(flat))), "Meta")
    registered = getattr(torch.ops.nbkit, name)

    def record(*inputs: Any) -> Any:
        if at is None:
            return registered(*inputs)
        graph = inputs[at]
        sizes = graph.num_src, graph.num_dst, graph.num_edges
        return registered(*inputs[:at], graph.key, *sizes, *inputs[at + 1 :])

    def record_below_autograd(*inputs: Any) -> Any:
        with _below_autograd():
            return record(*inputs)

    run: Callable[..., Any] = rules.compute
    if hasattr(rules, "backward"):
        run = differentiable(rules, rules.compute, tensors)
        recorded = differentiable(rules, record_below_autograd, tensors)
        for key in ("Autograd", "FuncTorchDynamicLayerFrontMode"):
            _library.impl(name, lambda *flat: recorded(*with_handle(flat)), key)

    def call(*inputs: Any) -> Any:
        """torch does not see a kernel's writes, so whatever records must see an operator."""
        if is_tracing() or (at is not None and isinstance(inputs[at], Handle)):
            return record(*inputs)
        for tensor in inputs[:tensors]:
            # The dispatcher loops over the batches of vectorize=True, and unwraps what func.vjp
            # saved.
            if tensor is not None and not _has_storage(tensor) and not in_torch_func():
                return record(*inputs)
        return run(*inputs)

    return call


def alias(schema: str, run: Callable[..., Any]) -> None:
    """An operator that only calls others. Its first argument is a graph."""
    name = schema.partition("(")[0]
    _define(schema, has_graph=True)
    _library.impl(name, lambda *a: run(Handle(*a[:4]), *a[4:]), "CompositeImplicitAutograd")


def _define(schema: str, has_graph: bool) -> None:
    # A graph keeps its sorted edges and is found by its address, so Inductor must leave its
    # operators out of CUDA graphs. torch has had the tag since 2.8.
    tag = getattr(torch.Tag, "cudagraph_unsafe", None)
    options: dict[str, Any] = {"tags": (tag,)} if has_graph and tag is not None else {}
    flat = re.sub(r"Graph \w+", "Tensor key, SymInt u, SymInt v, SymInt e", schema)
    _library.define(flat, **options)


def _without_none(outputs: Any) -> Any:
    if not isinstance(outputs, tuple):
        return outputs
    return tuple(
        outputs[0].new_empty(0, dtype=torch.int32) if each is None else each for each in outputs
    )
