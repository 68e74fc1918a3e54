"""Make a primitive's rules work under autograd, forward-mode AD and `torch.func`.

The rules are a class with the static methods of an `autograd.Function`. The first two inputs are
the tensors, [rows, heads, ...] or None. `jvp` is given those, the outputs and the two tangents.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_in_torch_func = torch._C._are_functorch_transforms_active


def is_differentiated(first: Tensor, second: Tensor | None) -> bool:
    return is_transformed() or _is_tracked(first, second)


def is_transformed() -> bool:
    return _in_torch_func() or forward_ad._current_level >= 0


def _is_tracked(first: Tensor, second: Tensor | None) -> bool:
    wanted = first.requires_grad or (second is not None and second.requires_grad)
    return wanted and torch.is_grad_enabled()


def differentiable(rules: Any) -> Callable[..., Any]:
    """The primitive, by the cheapest route that gives the derivatives now in use.

    torch.func needs a Function with `setup_context`, but torch inspects the signature of such a
    Function at every call, which costs more than a small graph's kernel. So there are two.
    """

    def forward(ctx: Any, *inputs: Any) -> Any:
        outputs = rules.forward(*inputs)
        rules.setup_context(ctx, inputs, outputs)
        return outputs

    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: Any) -> None:
        rules.setup_context(ctx, inputs, outputs)
        ctx.save_for_forward(*inputs[:2], *(outputs if isinstance(outputs, tuple) else [outputs]))

    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        saved = [each if each is None else _primal(each) for each in ctx.saved_tensors]
        # torch turns forward mode off here, which would make jvp of jvp zero.
        with forward_ad._set_fwd_grad_enabled(True):
            return rules.jvp(ctx, *saved, *tangents[:2])

    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Any, Any]:
        """Heads are independent, so a batch is only more heads."""
        batch = info.batch_size
        first, second = (_batched(each, axis, batch) for each, axis in zip(inputs[:2], axes))
        assert first is not None
        second = None if second is None else second.flatten(1, 2)
        outputs, shape = run(first.flatten(1, 2), second, *inputs[2:]), (batch, first.shape[2])
        if isinstance(outputs, tuple):
            return tuple(each.unflatten(1, shape) for each in outputs), (1,) * len(outputs)
        return outputs.unflatten(1, shape), 1

    # The Python half of Function.apply serves only torch.func.
    tracked = super(torch.autograd.Function, _function(rules, forward=forward)).apply
    transformed = _function(
        rules, forward=rules.forward, setup_context=setup_context, jvp=jvp, vmap=vmap
    ).apply

    def run(first: Tensor, second: Tensor | None, *rest: object) -> Any:
        if is_transformed():
            return transformed(first, second, *rest)
        return (tracked if _is_tracked(first, second) else rules.forward)(first, second, *rest)

    return run


def _function(rules: Any, **methods: Callable[..., Any]) -> Any:
    methods["backward"] = rules.backward
    members = {name: staticmethod(method) for name, method in methods.items()}
    function: Any = type(rules.__name__, (torch.autograd.Function,), members)
    return function


def _primal(tensor: Tensor) -> Tensor:
    with forward_ad._set_fwd_grad_enabled(True):
        primal: Tensor = forward_ad.unpack_dual(tensor).primal
    return primal


def _batched(tensor: Tensor | None, axis: int | None, batch: int) -> Tensor | None:
    """As [rows, batch, heads, ...]."""
    if tensor is None:
        return None
    if axis is None:
        return tensor.unsqueeze(1).expand(-1, batch, *tensor.shape[1:])
    return tensor.movedim(axis, 1)
