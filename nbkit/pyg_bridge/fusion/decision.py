"""Whether a gather of PyG's may be deferred.

It may if the graph is large enough to gain, and if the result can reach only code that is known:
PyG's `propagate`, a `message` that does nothing but arithmetic, and a plain aggregation. PyG writes
a `propagate` for each class and TorchScript compiles it, so it cannot be wrapped. The facts of a
call are therefore read from its frame.
"""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch_geometric import nn
from torch_geometric.nn import MessagePassing, aggr

from nbkit.backends.family import FLOATS
from nbkit.explain import explain
from nbkit.ops.transforms import is_transformed
from nbkit.pyg_bridge.fusion import purity
from nbkit.pyg_bridge.fusion.deferred import Deferred, Edges, gather

_FEWEST_EDGES = 16_384
_LEAST_DEVICE_BYTES = 100 * 10**6
# On a CPU, sorting a new graph costs as much as this many features of each edge and node.
_EDGE_COST, _NODE_COST, _CALL_COST = 16, 16, 2**20
_TOO_SMALL = "its messages are too small for fusing to gain"

_AGGREGATIONS = aggr.SumAggregation, aggr.MeanAggregation, aggr.MaxAggregation, aggr.MinAggregation
_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for kind in ("hooks", "pre_hooks")
]
# These hold their attention weights outside `message`, and drop them unless they are asked for.
_ATTENTION = [each.forward.__code__ for each in (nn.GATConv, nn.GATv2Conv, nn.TransformerConv)]

_is_checking = False


@contextmanager
def at_any_size() -> Iterator[None]:
    """Fuse small graphs too, and under any dispatch mode, to check the results."""
    global _is_checking
    before, _is_checking = _is_checking, True
    try:
        yield
    finally:
        _is_checking = before


def deferred_gather(
    layer: Any, nodes: Tensor, index: Tensor, caller: FrameType | None, pure: Collection[object]
) -> Deferred | None:
    """`caller` is the frame that asked for the gather, and `pure` has PyG's `softmax`."""
    name = type(layer).__name__
    if index.numel() < _FEWEST_EDGES and not _is_checking:
        explain(name, "PyG's own code", _TOO_SMALL)
        return None
    frame = _pygs_call(caller)
    if frame is None:
        return None
    arguments = inspect.getargvalues(frame)
    given = {key: arguments.locals[key] for key in arguments.args[1:]}
    given.update(arguments.locals[arguments.keywords] if arguments.keywords else {})
    edge_index = given.pop("edge_index")
    why = _unfit(layer, nodes, edge_index) or _unknown_code(layer, frame, given, pure)
    if not why and not _pays(index.numel(), *_widest(layer, frame, nodes, given), nodes):
        why = _TOO_SMALL
    if why:
        explain(name, "PyG's own code", why)
        return None
    edges = Edges(name, edge_index, 0 if layer.flow == "source_to_target" else 1)
    end = edges.end_of(index)
    if end is None or not edges.has_nodes_below(end, len(nodes)):  # PyG raises its own error
        return None
    return gather(edges, nodes, end)


def _pays(edges: int, nodes: int, width: int, like: Tensor) -> bool:
    """Whether fusing gains on messages of this size, even if the graph is never used again."""
    if _is_checking:
        return True
    if not like.is_cpu:
        return edges * width * like.element_size() > _LEAST_DEVICE_BYTES
    return edges * (width - _EDGE_COST) > nodes * _NODE_COST + _CALL_COST


def _pygs_call(frame: FrameType | None) -> FrameType | None:
    """The frame of `propagate` or `edge_updater`, if only PyG's code lies between."""
    while frame and _is_pygs(frame.f_globals):
        if frame.f_code.co_name in ("propagate", "edge_updater"):
            return frame
        frame = frame.f_back
    return None


def _is_pygs(names: dict[str, Any]) -> bool:
    module = names.get("__name__", "")
    is_generated = module.endswith(("_propagate", "_edge_updater")) and "CollectArgs" in names
    return is_generated or module == MessagePassing.__module__


def _widest(layer: Any, frame: FrameType, nodes: Tensor, given: dict[str, Any]) -> tuple[int, int]:
    """The rows and width of the call's largest gather, so that all of its gathers decide alike."""
    if frame.f_code.co_name == "edge_updater":
        return len(nodes), layer.heads * layer.out_channels
    values = [given.get(name[:-2]) for name in layer._user_args if name.endswith(("_i", "_j"))]
    tensors = [x for each in values for x in (each if isinstance(each, (tuple, list)) else [each])]
    shapes = [each.shape for each in (nodes, *tensors) if isinstance(each, Tensor) and each.dim()]
    return max(shape[0] for shape in shapes), max(shape[1:].numel() for shape in shapes)


def _unfit(layer: Any, nodes: Tensor, edge_index: Any) -> str | None:
    if not purity.is_plain(edge_index) or edge_index.dtype is not torch.int64:
        return "its edge_index is not a plain tensor of int64"
    if not purity.is_plain(nodes) or nodes.layout is not torch.strided:
        return "its features are not a plain tensor"
    if nodes.dtype not in FLOATS or nodes.is_meta or nodes.device != edge_index.device:
        return f"nbkit has no kernel for {nodes.dtype} on this device"
    if layer.node_dim not in (0, -nodes.dim()):
        return "the nodes are not on the first axis"
    if not (nodes.numel() and edge_index.numel() and edge_index.stride(0)):
        return "its graph is trivial"
    modes = [type(mode).__module__ for mode in _get_current_dispatch_mode_stack()]
    if is_transformed() or not (_is_checking or all(mode.startswith("nbkit.") for mode in modes)):
        return "a transform or a dispatch mode is active"
    if nodes.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return "a CUDA graph is being captured"
    return None


def _unknown_code(
    layer: Any, frame: FrameType, given: dict[str, Any], pure: Collection[object]
) -> str | None:
    if layer.explain or any(getattr(layer, hooks) for hooks in _HOOKS):
        return "it has hooks, or is being explained"
    if getattr(layer.aggregate, "__func__", None) is not MessagePassing.aggregate:
        return "it has its own aggregate"
    reducer = layer.aggr_module
    if type(reducer) not in _AGGREGATIONS or purity.has_hooks(reducer):
        return "its aggregation is not a plain sum, mean, max or min"
    if any(name.endswith(("_i", "_j")) for name in layer.inspector.get_param_names("update")):
        return "its update reads gathered features"

    caller, methods = frame.f_back, ["message"]
    drops_weights = (
        caller is not None
        and caller.f_code in _ATTENTION
        and caller.f_locals["return_attention_weights"] is None
    )
    is_relational = getattr(layer.message, "__func__", None) is nn.RGCNConv.message
    if is_relational and given.get("edge_type_ptr") is None:
        methods = []  # it returns x_j; its other branch calls pyg_lib
    if frame.f_code.co_name == "edge_updater":
        if not drops_weights or not _is_pygs(getattr(layer.propagate, "__globals__", {})):
            return "the result of its edge_update is needed for each edge"
        if layer.inspector.get_param_names("update") != []:
            return "its update may read the attention weights"
        methods.append("edge_update")
    is_transformer = drops_weights and isinstance(layer, nn.TransformerConv)
    trusted = purity.Trusted(pure, [nn.Linear], [Deferred], ["_alpha"] if is_transformer else [])
    for method in methods:
        if objection := purity.objection(layer, method, given.values(), trusted):
            return f"its {method} may do more than arithmetic ({objection})"
    return None
