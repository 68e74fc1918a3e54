"""Make a primitive's derivatives work under autograd, forward-mode AD and `torch.func`.

A primitive's first inputs are its tensors, any of which may be None. It gives a tensor or a tuple.
Its rules are a class with these members:

    setup_context, backward   as in an `autograd.Function`.
    jvp(ctx, *tensors, *outputs, *tangents)   with one tangent for each tensor.
    vmap(run, batch, axes, *inputs)   gives the outputs and their batch axes, by calling `run`.
        Without it, every tensor and output must be [rows, heads, ...].
    is_told_of_derivatives = True   if the last input is a switch for outputs that only the
        derivatives need. Callers give False, and it becomes True when the call is differentiated.

Write `backward` and `jvp` in operators and plain torch, and they can be differentiated in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

in_torch_func = torch._C._are_functorch_transforms_active
_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
_jit_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack


def is_transformed() -> bool:
    """Under `torch.func` or forward-mode AD."""
    return in_torch_func() or forward_ad._current_level >= 0


def is_tracing() -> bool:
    return _compiling() or is_recording()


def is_recording() -> bool:
    """Under `torch.jit.trace` or `make_fx`, which run the program to record it."""
    if _jit_tracing():
        return True
    if not _dispatch_modes():
        return False
    return any(hasattr(mode, "tracer") for mode in _get_current_dispatch_mode_stack())


def differentiable(rules: Any, compute: Callable[..., Any], tensors: int) -> Callable[..., Any]:
    """`compute`, by the cheapest route that gives the derivatives now in use.

    torch.func needs a Function with `setup_context`, but torch inspects the signature of such a
    Function at every call, which costs more than a small graph's kernel. So there are two.
    """
    is_told = getattr(rules, "is_told_of_derivatives", False)

    def forward_and_save(ctx: Any, *inputs: Any) -> Any:
        outputs = compute(*inputs)
        rules.setup_context(ctx, inputs, outputs)
        return outputs

    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: Any) -> None:
        rules.setup_context(ctx, inputs, outputs)
        results = outputs if isinstance(outputs, tuple) else [outputs]
        ctx.save_for_forward(*inputs[:tensors], *results)

    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        saved = [each if each is None else _primal(each) for each in ctx.saved_tensors]
        # torch turns forward mode off here, which would make jvp of jvp zero.
        with forward_ad._set_fwd_grad_enabled(True):
            return rules.jvp(ctx, *saved, *tangents[:tensors])

    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> Any:
        rule = getattr(rules, "vmap", as_more_heads)
        return rule(run, info.batch_size, axes[:tensors], *inputs)

    # The Python half of Function.apply serves only torch.func.
    tracked = super(torch.autograd.Function, _function(rules, forward=forward_and_save)).apply
    transformed = _function(
        rules, forward=compute, setup_context=setup_context, jvp=jvp, vmap=vmap
    ).apply

    def run(*inputs: Any) -> Any:
        if in_torch_func() or forward_ad._current_level >= 0:  # is_transformed, less one call
            return transformed(*inputs[:-1], True) if is_told else transformed(*inputs)
        for tensor in inputs[:tensors]:
            if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
                return tracked(*inputs[:-1], True) if is_told else tracked(*inputs)
        return compute(*inputs)

    return run


def with_batch_axis(tensor: Tensor, axis: int | None, batch: int, to: int) -> Tensor:
    """For a `vmap` rule: the tensor with its batch on axis `to`, repeated if it had no batch."""
    if axis is None:
        return tensor.unsqueeze(to).expand(*tensor.shape[:to], batch, *tensor.shape[to:])
    return tensor.movedim(axis, to)


def as_more_heads(
    run: Callable[..., Any], batch: int, axes: Sequence[int | None], *inputs: Any
) -> tuple[Any, Any]:
    """The `vmap` rule for independent heads. It batches as many inputs as there are `axes`."""
    tensors = [
        None if each is None else with_batch_axis(each, axis, batch, 1).flatten(1, 2)
        for each, axis in zip(inputs, axes)
    ]
    outputs = run(*tensors, *inputs[len(axes) :])

    def split(out: Tensor) -> Tensor:
        return torch.unflatten(out, 1, (batch, out.shape[1] // max(batch, 1)))

    if not isinstance(outputs, tuple):
        return split(outputs), 1
    results = tuple(None if each is None else split(each) for each in outputs)
    return results, tuple(None if each is None else 1 for each in outputs)


def _function(rules: Any, **methods: Callable[..., Any]) -> Any:
    methods["backward"] = rules.backward
    members = {name: staticmethod(method) for name, method in methods.items()}
    function: Any = type(rules.__name__, (torch.autograd.Function,), members)
    return function


def _primal(tensor: Tensor) -> Tensor:
    with forward_ad._set_fwd_grad_enabled(True):
        primal: Tensor = forward_ad.unpack_dual(tensor).primal
    return primal
