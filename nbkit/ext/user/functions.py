"""Call the `extern "C"` functions of the user's own library, with arguments that are checked.

Left to itself ctypes cuts an address down to 32 bits and passes any array as any other, and
either ends the notebook's process. So each function is typed from its declaration.
"""

from __future__ import annotations

import ctypes
import numbers
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from nbkit.errors import bad_argument

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
# A C type's name in numpy and torch, on 64-bit Linux.
DTYPES = {
    **{f"{name}_t": name for name in _INTEGERS},
    **{"float": "float32", "double": "float64", "bool": "bool", "signed char": "int8"},
    **{"short": "int16", "int": "int32", "long": "int64", "long long": "int64"},
    **{"unsigned char": "uint8", "unsigned short": "uint16", "unsigned": "uint32"},
    **{"unsigned long": "uint64", "unsigned long long": "uint64", "size_t": "uint64"},
    **{"ptrdiff_t": "int64", "hipError_t": "int32", "cudaError_t": "int32"},
}
_CTYPES = {
    **{name: getattr(ctypes, f"c_{name}") for name in (*_INTEGERS, "bool")},
    **{"float32": ctypes.c_float, "float64": ctypes.c_double},
}
_HALVES = {"half": "float16", "__half": "float16", "__nv_bfloat16": "bfloat16"}
_HANDLES = ("hipStream_t", "cudaStream_t")
_KEYWORDS = {word for name in DTYPES for word in name.split()} | {"char", "void"}
_NOISE = (
    r'extern\s*"C"|__attribute__\s*\(\(.*?\)\)+|\bstd::'
    r"|\b(?:__restrict(?:__)?|__host__|__device__|volatile|struct)\b"
)


@dataclass(frozen=True)
class Slot:
    """A parameter or a result."""

    text: str
    base: str
    stars: int
    const: bool

    @classmethod
    def parse(cls, text: str, named: bool) -> Slot:
        plain = re.sub(r"\[\s*\w*\s*\]$", "*", text)
        words = [word for word in re.findall(r"\w+|[^\w\s*]", plain) if word != "const"]
        if named and len(words) > 1 and words[-1].isidentifier() and words[-1] not in _KEYWORDS:
            words.pop()
        base = " ".join(words).removesuffix(" int")  # as in `unsigned int`
        stars = plain.count("*") + (base in _HANDLES)
        return cls(text, base, stars, bool(re.search(r"\bconst\b", plain.partition("*")[0])))

    @property
    def ctype(self) -> Any:
        """None for a type that cannot be passed: a structure, a reference, an unknown alias."""
        if self.stars:
            return ctypes.c_void_p if re.fullmatch(r"[\w :]+", self.base) else None
        return _CTYPES.get(DTYPES.get(self.base, ""))


@dataclass(frozen=True)
class Declaration:
    name: str
    result: Slot
    parameters: tuple[Slot, ...]

    @classmethod
    def parse(cls, text: str) -> Declaration | None:
        """None unless Python can make the call."""
        text = " ".join(re.sub(_NOISE, " ", text).split())
        found = re.fullmatch(r"([\w\s*]+?)\s*\b(\w+) ?\(([^()]*)\)", text)
        if not found or "__global__" in found[1]:
            return None
        listed = [] if found[3].strip() in ("", "void") else found[3].split(",")
        parameters = tuple(Slot.parse(part.strip(), named=True) for part in listed)
        result = Slot.parse(found[1], named=False)
        if not all(slot.ctype for slot in parameters) or not (result.ctype or found[1] == "void"):
            return None
        return cls(found[2], result, parameters)

    def __str__(self) -> str:
        return f"{self.result.text} {self.name}({', '.join(p.text for p in self.parameters)})"


def declaration_of(name: str, code: str) -> Declaration | None:
    """From the function's definition in `code`, which has no comments, if it has just one."""
    code = re.sub(r"^\s*#(?:\\\n|.)*", ";", code, flags=re.MULTILINE)
    heads = re.findall(rf"(?:^|(?<=[;{{}}]))([^;{{}}]*?\b{name}\s*\([^(){{}};]*\))[\s\w]*\{{", code)
    found = set(map(Declaration.parse, heads))
    return found.pop() if len(found) == 1 else None


class Function:
    def __init__(self, library: ctypes.CDLL, declaration: Declaration, kind: str) -> None:
        self._declaration, self._function = declaration, library[declaration.name]
        self._function.argtypes = [slot.ctype for slot in declaration.parameters]
        result = declaration.result
        is_text = (result.base, result.stars, result.const) == ("char", 1, True)
        self._function.restype = ctypes.c_char_p if is_text else result.ctype
        # A GPU library's host code may do its own copying, so it takes either kind of memory.
        self._places = ("cpu",) if kind == "cpu" else ("cpu", "cuda")
        self._flush = ctypes.CDLL(None).fflush

    def __repr__(self) -> str:
        return f"<compiled {self._declaration}>"

    def __call__(self, *arguments: Any) -> Any:
        declared, remedy = self._declaration, f"It is declared as `{self._declaration}`."
        if len(arguments) != len(declared.parameters):
            count = f"{len(declared.parameters)} argument(s), not {len(arguments)}"
            raise bad_argument(f"{declared.name} takes {count}.", remedy)
        values = []
        for slot, value in zip(declared.parameters, arguments):
            try:
                values.append(self._address(slot, value) if slot.stars else _number(slot, value))
            except TypeError as wrong:
                summary = f"{declared.name} cannot take {wrong} for `{slot.text}`."
                raise bad_argument(summary, remedy) from None
        result = self._function(*values)
        self._flush(None)  # what it printed belongs under this cell
        return result

    def _address(self, slot: Slot, value: Any) -> Any:
        if hasattr(value, "data_ptr"):
            if value.device.type not in self._places:
                raise TypeError(f"a tensor on {value.device}")
            dense = str(value.layout) == "torch.strided" and value.is_contiguous()
            _check_array(slot, str(value.dtype).removeprefix("torch."), dense, writeable=True)
            return value.data_ptr()
        if hasattr(value, "__array_interface__") and hasattr(value, "ctypes"):
            _check_array(slot, str(value.dtype), value.flags.c_contiguous, value.flags.writeable)
            return value.ctypes.data
        if slot.base in _HANDLES and hasattr(value, "cuda_stream"):
            return value.cuda_stream
        is_address = type(value) is int and value >= 0
        if value is None or is_address or (isinstance(value, bytes) and slot.const):
            return value
        raise TypeError(f"a {type(value).__name__}")


def _check_array(slot: Slot, dtype: str, dense: bool, writeable: bool) -> None:
    wanted = {**DTYPES, **_HALVES}.get(slot.base) if slot.stars == 1 else None
    if wanted not in (None, dtype):
        raise TypeError(f"{dtype} values")
    if not dense:
        raise TypeError("an array that is not contiguous")
    if not (writeable or slot.const):
        raise TypeError("a read-only array")


def _number(slot: Slot, value: Any) -> float:
    if DTYPES[slot.base].startswith("float") and isinstance(value, numbers.Real):
        return float(value)
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"a {type(value).__name__}")
    if slot.ctype(int(value)).value != value:
        raise TypeError(f"the number {value}")
    return int(value)


def load(path: str, declarations: Iterable[str], kind: str) -> dict[str, Function]:
    library = ctypes.CDLL(path)
    callable_ = filter(None, map(Declaration.parse, declarations))
    return {declared.name: Function(library, declared, kind) for declared in callable_}


def loads(path: str) -> bool:
    """For a subprocess, where a library that crashes on loading does no harm."""
    ctypes.CDLL(path)
    return True
