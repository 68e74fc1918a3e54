"""What torch and NumPy have removed, and what became of each name. restore.py applies this.

A row is used only if the installed release lacks the name. NumPy's other removed names have no
row, because its own errors name their replacements.
"""

from __future__ import annotations

import collections.abc
import copy
import importlib
import itertools
import math
from typing import Any

from nbkit.hooks.removed import Old, renamed


def _is(now: str, value: Any) -> Old:
    return Old(now, lambda _: value)


def _eager(target: Any = None, *args: Any, **options: Any) -> Any:
    """TorchScript computed what the Python that it compiled computes."""
    named = (options[name] for name in ("obj", "func", "mod", "fn") if name in options)
    return next(named, target)


def _frozen(mod: Any, *args: Any, **options: Any) -> Any:
    """Later changes to a module's weights did not reach its frozen form."""
    return copy.deepcopy(mod).requires_grad_(False)


def _asfarray(np: Any) -> Any:
    def asfarray(a: Any, dtype: Any = float) -> Any:
        return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)

    return asfarray


def _in1d(np: Any) -> Any:
    return lambda ar1, ar2, *args, **options: np.isin(ar1, ar2, *args, **options).ravel()


_EAGER = "the uncompiled function or module"

TORCH: dict[str, dict[str, Old]] = {
    "torch": {
        "_six": Old("Python's own names", lambda _: importlib.import_module("torch._six")),
        "rfft": Old("torch.fft.rfftn, and torch.view_as_real on its result"),
        "irfft": Old("torch.fft.irfftn on torch.view_as_complex of the input"),
        "ifft": Old("torch.fft.ifftn on torch.view_as_complex of the input"),
        "align_tensors": Old("permute and unsqueeze, since tensors no longer have names"),
    },
    "torch.jit": {
        **dict.fromkeys(
            ("script", "script_method", "interface", "trace", "trace_module"), _is(_EAGER, _eager)
        ),
        **dict.fromkeys(("freeze", "optimize_for_inference"), _is("a copy", _frozen)),
        "fork": Old("a plain call", lambda jit: jit._fork),
        "wait": Old("a plain call", lambda jit: jit._wait),
        "set_fusion_strategy": _is("nothing", lambda strategy: []),
        "save": Old("torch.export.save, or torch.save of the module's state_dict()"),
        "load": Old("torch.export.load; a TorchScript file needs the torch that wrote it"),
    },
    "torch._utils": {"_accumulate": _is("itertools.accumulate", itertools.accumulate)},
    "torch.distributed": {
        f"{name}_multigpu": Old(f"torch.distributed.{name}, with one process for each device")
        for name in ("all_gather", "all_reduce", "broadcast", "reduce", "reduce_scatter")
    },
}

_NUMPY_RENAMED = {
    **dict.fromkeys(("Inf", "Infinity", "PINF", "infty"), "inf"),
    **dict.fromkeys(("NaN", "NAN"), "nan"),
    **dict.fromkeys(("cfloat", "complex_"), "complex128"),
    **dict.fromkeys(("clongfloat", "longcomplex"), "clongdouble"),
    "alltrue": "all",
    "bool8": "bool_",
    "cumproduct": "cumprod",
    "float_": "float64",
    "int0": "intp",
    "longfloat": "longdouble",
    "mat": "asmatrix",
    "product": "prod",
    "round_": "round",
    "row_stack": "vstack",
    "singlecomplex": "complex64",
    "sometrue": "any",
    "string_": "bytes_",
    "trapz": "trapezoid",
    "uint0": "uintp",
    "unicode_": "str_",
}

NUMPY: dict[str, dict[str, Old]] = {
    "numpy": {
        **{kind.__name__: _is(kind.__name__, kind) for kind in (bool, complex, float, int, object)},
        **{old: renamed(now) for old, now in _NUMPY_RENAMED.items()},
        **dict.fromkeys(("str", "unicode"), _is("str", str)),
        "long": _is("int", int),
        "math": _is("Python's math", math),
        "NINF": _is("-inf", -math.inf),
        "NZERO": _is("-0.0", -0.0),
        "PZERO": _is("0.0", 0.0),
        "asfarray": Old("asarray with a dtype", _asfarray),
        "asscalar": _is("item()", lambda a: a.item()),
        "in1d": Old("isin", _in1d),
        "msort": Old("sort(axis=0)", lambda np: lambda a: np.sort(a, axis=0)),
        **{
            name: Old(f"exceptions.{name}", lambda np, name=name: getattr(np.exceptions, name))  # type: ignore[misc]
            for name in ("AxisError", "ComplexWarning", "RankWarning", "VisibleDeprecationWarning")
        },
    },
}

_SIX = {
    "PY2": False,
    "PY3": True,
    "PY37": True,
    "container_abcs": collections.abc,
    "inf": math.inf,
    "int_classes": int,
    "nan": math.nan,
    "string_classes": (str, bytes),
}

MODULES = {"torch._six": _is("Python's own names", _SIX)}
