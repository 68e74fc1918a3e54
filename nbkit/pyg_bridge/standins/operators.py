"""Python functions as `torch.ops.<namespace>.<name>`, where PyG and TorchScript look for them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._subclasses.fake_tensor import FakeTensor, UnsupportedOperatorException

from nbkit.errors import ArgumentError

Function = TypeVar("Function", bound=Callable[..., Any])


class OperatorError(ArgumentError, RuntimeError):
    """A compiled operator reports a bad argument as a RuntimeError, and callers catch that."""


class Operators:
    """A share of one namespace. Keep it in a global: torch drops the operators along with it."""

    def __init__(self, namespace: str) -> None:
        self._namespace = getattr(torch.ops, namespace)
        self._library = torch.library.Library(namespace, "FRAGMENT")

    def define(self, schema: str) -> Callable[[Function], Function]:
        """Decorates the function that implements `schema`, on every device and under autograd.

        torch leaves out trailing arguments that equal the schema's defaults, so the function
        needs the same defaults. torch.compile breaks its graph at the operator, as it does at the
        compiled one.
        """
        name = schema.partition("(")[0]

        def register(function: Function) -> Function:
            @functools.cache
            def untraced() -> Any:
                return torch.compiler.disable(function)

            def kernel(*args: Any, **options: Any) -> Any:
                run: Callable[..., Any] = function
                if "torch._dynamo" in sys.modules:  # importing it takes seconds
                    if any(isinstance(arg, FakeTensor) for arg in args):
                        raise UnsupportedOperatorException(getattr(self._namespace, name).default)
                    run = untraced()
                try:
                    return run(*args, **options)
                except ArgumentError as mistake:
                    raise OperatorError(mistake.finding) from None

            self._library.define(schema)
            self._library.impl(name, kernel, "CompositeImplicitAutograd")
            return function

        return register
