"""Whether a method does nothing with its arguments but arithmetic in torch.

Only such a method is given deferred tensors. It cannot keep one, hand it to an `autograd.Function`
or an extension, or edit a tensor that a deferred one has yet to read. The check reads bytecode, so
it needs no source, and it refuses every instruction and name that it does not know.
"""

from __future__ import annotations

import builtins
import dis
import functools
import math
from collections.abc import Collection, Iterable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# These edit their input if a positional argument is True.
_MAY_EDIT = frozenset({"celu", "dropout", "elu", "leaky_relu", "relu", "selu", "silu"})
_NAMES = _MAY_EDIT | {
    *("abs", "add", "cat", "clamp", "cos", "div", "exp", "log", "mul", "neg", "pow", "rsqrt"),
    *("sin", "sqrt", "square", "sub", "matmul", "mm", "linear", "mean", "norm", "normalize", "sum"),
    *("gelu", "sigmoid", "softmax", "softplus", "tanh", "reshape", "squeeze", "unsqueeze", "view"),
    *("device", "dim", "dtype", "ndim", "numel", "shape", "size", "nn", "functional", "pi"),
}
_NAMESPACES = torch, nn, functional, math
_FUNCTIONS = (
    *(vars(space)[name] for space in _NAMESPACES for name in _NAMES if name in vars(space)),
    *(AssertionError, ValueError, float, int, len),
)
_MODULES = (
    *(nn.Dropout, nn.ELU, nn.GELU, nn.Identity, nn.LayerNorm, nn.LeakyReLU, nn.Linear, nn.PReLU),
    *(nn.ReLU, nn.Sequential, nn.Sigmoid, nn.SiLU, nn.Softplus, nn.Tanh),
)
_CONSTANTS = type(None), bool, int, float, str, torch.Size
_INSTRUCTIONS = (  # by their prefixes, from Python 3.9 on
    *("BINARY_", "BUILD_LIST", "BUILD_SLICE", "BUILD_TUPLE", "CALL", "COMPARE_OP", "CONTAINS_OP"),
    *("COPY", "DUP_TOP", "EXTENDED_ARG", "IS_OP", "JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_IF_"),
    *("KW_NAMES", "LIST_EXTEND", "LOAD_ASSERTION_ERROR", "LOAD_COMMON_CONSTANT", "LOAD_CONST"),
    *("LOAD_FAST", "LOAD_SMALL_INT", "NOP", "NOT_TAKEN", "POP_JUMP_", "POP_TOP", "PRECALL"),
    *("PUSH_NULL", "RAISE_VARARGS", "RESUME", "RETURN_CONST", "RETURN_VALUE", "ROT_", "STORE_FAST"),
    *("SWAP", "TO_BOOL", "UNARY_", "UNPACK_SEQUENCE"),
)
_EDITS = "it may edit a tensor in place"


class Trusted(NamedTuple):
    """What the caller vouches for, beyond torch."""

    functions: Collection[object] = ()
    modules: Collection[type] = ()  # exact types
    values: Collection[type] = ()
    stores: Collection[str] = ()  # attributes of self that may be assigned


class _Summary(NamedTuple):
    objection: str | None
    outer_names: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()  # of self
    stores: tuple[str, ...] = ()
    may_edit: bool = False


def objection(
    layer: nn.Module, method: str, arguments: Iterable[object], trusted: Trusted
) -> str | None:
    """Why `method` may do more than arithmetic on these arguments, or None if it cannot."""
    bound = getattr(layer, method)
    function = getattr(bound, "__func__", None)
    if type(function) is not FunctionType or bound.__self__ is not layer:
        return "it is not an ordinary method"
    summary = _summary(function.__code__)
    if summary.objection:
        return summary.objection
    for name in summary.stores:
        if name not in trusted.stores:
            return f"it assigns self.{name}"
    for name in summary.attributes:
        if hasattr(type(getattr(type(layer), name, None)), "__get__"):  # a method or a property
            return f"it uses self.{name}"

    given = {f"self.{name}": getattr(layer, name, None) for name in summary.attributes}
    for name, value in {**_outer_values(function, summary.outer_names), **given}.items():
        if not _is_harmless(value, trusted):
            return f"it uses {name}"
    given.pop("self.training", None)
    arguments = [*arguments, *(function.__defaults__ or ())]
    arguments += (function.__kwdefaults__ or {}).values()
    for value in arguments:
        if not _is_harmless(value, trusted):
            return f"it is given a {type(value).__name__}"
    if summary.may_edit and any(value is True for value in [*given.values(), *arguments]):
        return _EDITS
    return None


def is_plain(value: object) -> bool:
    """Whether it is the kind of tensor that torch itself makes on its device, and no subclass."""
    if type(value) in (Tensor, nn.Parameter):
        return True
    return isinstance(value, Tensor) and type(value) is type(torch.empty(0, device=value.device))


def has_hooks(module: nn.Module) -> bool:
    """Of torch's, on this module or on all."""
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    return any(
        getattr(module, kind) or getattr(nn.modules.module, f"_global{kind}") for kind in kinds
    )


@functools.lru_cache(maxsize=256)
def _summary(code: CodeType) -> _Summary:
    if not code.co_argcount:
        return _Summary("it is not an ordinary method")
    keywords = [name for names in code.co_consts if isinstance(names, tuple) for name in names]
    if "out" in keywords or "inplace" in keywords:
        return _Summary(_EDITS)
    outer, attributes, stores = [], [], []
    may_edit = passes_true = follows_self = follows_true = False
    for each in dis.get_instructions(code):
        name, value = each.opname, each.argval
        values = value if isinstance(value, tuple) else (value,)
        if follows_self and name in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.append(value)
        elif follows_self and name == "STORE_ATTR":
            stores.append(value)
        elif follows_self or ("FAST" in name and code.co_varnames[0] in values[:-1]):
            return _Summary("it passes self on")
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            if value not in _NAMES:
                return _Summary(f"it uses .{value}")
        elif name in ("LOAD_GLOBAL", "LOAD_DEREF"):
            outer.append(value)
        elif _edits(each):
            return _Summary(_EDITS)
        elif not name.startswith(_INSTRUCTIONS):
            return _Summary(f"it has the instruction {name}")
        may_edit |= name.startswith("LOAD_") and isinstance(value, str) and value in _MAY_EDIT
        passes_true |= follows_true and "CALL" in name
        follows_true = value is True
        follows_self = "FAST" in name and values[-1] == code.co_varnames[0]
    if may_edit and passes_true:
        return _Summary(_EDITS)
    return _Summary(None, tuple(outer), tuple(attributes), tuple(stores), may_edit)


def _edits(instruction: dis.Instruction) -> bool:
    if instruction.opname == "BINARY_OP":
        return instruction.argrepr.endswith("=")
    return instruction.opname.startswith(("INPLACE_", "STORE_SUBSCR", "STORE_SLICE"))


def _outer_values(function: FunctionType, names: Iterable[str]) -> dict[str, object]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    found: dict[str, object] = {}
    for name in names:
        try:
            value = cells[name].cell_contents if name in cells else function.__globals__[name]
        except (KeyError, ValueError):
            value = getattr(builtins, name, None)
        found[name] = value
    return found


def _is_harmless(value: Any, trusted: Trusted) -> bool:
    kind = type(value)
    if kind in (*_CONSTANTS, *trusted.values) or is_plain(value):
        return True
    if kind in (tuple, list):
        return all(_is_harmless(each, trusted) for each in value)
    if isinstance(value, nn.Module):
        return all(
            type(each) in (*_MODULES, *trusted.modules)
            and not (has_hooks(each) or getattr(each, "inplace", False) or "forward" in vars(each))
            for each in value.modules()
        )
    return any(value is each for each in (*_NAMESPACES, *_FUNCTIONS, *trusted.functions))
