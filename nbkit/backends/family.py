"""What every family in families/ builds on: the argument checks, and the choice of a kernel.

A wrong pointer would kill the notebook's kernel, so a primitive checks its arguments before it
launches anything.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor

from nbkit.backends.library import Library
from nbkit.explain import explain, is_explaining

CPU = torch.device("cpu")
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
REFERENCE = "reference"

Answers = Iterator[tuple[str, Tensor]]  # the name and the result of each call that a case makes
Family = TypeVar("Family", bound="Backend")


class Suite(NamedTuple):
    """A family's self-check. Its reference, in float64 on the CPU, gives the right answers."""

    family: type[Backend]
    cases: Sequence[Callable[..., Answers]]  # each takes (backend, cases.Inputs, heads, width)
    shapes: Sequence[tuple[int, int]]  # (heads, width); each case runs at each
    light_rows: int = 0  # added to the graph of the inputs


class Backend:
    """One family's primitives on one device, for one dtype. Each family is a subclass.

    A primitive runs on its kernel if `library` has one, and otherwise on its reference, which is
    plain torch. `why` is the chooser's reason for giving it a library or none, which NBKIT_EXPLAIN
    prints. Without one, as in a self-check, nothing is printed.
    """

    family: ClassVar[str]  # its kernels are csrc/cpu/FAMILY.cpp and csrc/gpu/FAMILY.cu
    # What its kernels and its self-check take; empty for a family that has only integers.
    dtypes: ClassVar[tuple[torch.dtype, ...]] = FLOATS
    reference_name: ClassVar[str] = REFERENCE

    def __init__(
        self,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        library: Library | None = None,
        why: str | None = None,
    ) -> None:
        self.device, self.dtype, self.library, self.why = device, dtype, library, why
        self._used = {library.name if library else self.reference_name}

    @classmethod
    def on(cls: type[Family], library: Library, dtype: torch.dtype = torch.float32) -> Family:
        return cls(library.device, dtype, library)

    @staticmethod
    def suite() -> Suite:
        raise NotImplementedError("every family has self-check cases")

    @property
    def name(self) -> str:
        """Whose kernels do the work: `native-cuda`, or `native-cuda+reference` once a primitive
        has run in plain torch."""
        return "+".join(sorted(self._used))

    def will_run(self, primitive: str) -> None:
        """Let `name` count a primitive that has not run yet."""
        self.library_for(primitive)

    def library_for(self, primitive: str) -> Library | None:
        """The library, if it exports the kernel `nb_PRIMITIVE`."""
        library = self.library
        if library and library.exports(primitive):
            if is_explaining():
                self._explain(primitive, library.name, self.why)
            return library
        self._used.add(self.reference_name)
        if is_explaining():
            why = "it has no kernel for this device" if library else self.why
            self._explain(primitive, f"{self.reference_name} (plain torch)", why)
        return None

    def _explain(self, primitive: str, kernel: str, why: str | None) -> None:
        if why and self.why:
            kind = f"{str(self.dtype).removeprefix('torch.')}, " if self.dtypes else ""
            explain(f"{primitive} ({kind}{self.device})", kernel, why)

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
        self._expect_kind(name, tensor, shape, dtype)
        if tensor.layout is not torch.strided or not tensor.is_contiguous():
            raise ValueError(f"{name} must be dense and contiguous")

    def _features(self, name: str, tensor: Tensor, *shape: int | None) -> Tensor:
        """`tensor`, made contiguous. It must have this back end's dtype."""
        self._expect_kind(name, tensor, shape, self.dtype)
        if tensor.layout is not torch.strided:
            raise ValueError(f"{name} must be dense and contiguous")
        if tensor.is_neg() or not tensor.is_contiguous():
            return tensor.resolve_neg().contiguous()
        return tensor

    def _expect_kind(
        self, name: str, tensor: Tensor, shape: tuple[int | None, ...], dtype: torch.dtype
    ) -> None:
        actual = tensor.shape
        fits = len(actual) == len(shape)
        if actual != shape:
            for length, wanted in zip(actual, shape):  # a loop is quickest
                if wanted is not None and wanted != length:
                    fits = False
        if not fits or tensor.dtype is not dtype or tensor.device != self.device:
            raise ValueError(
                f"{name} must be {dtype} {list(shape)} on {self.device}, "
                f"not {tensor.dtype} {list(actual)} on {tensor.device}"
            )

    def _expect_matrix(self, name: str, tensor: Tensor, rows: int) -> int:
        width = tensor.shape[-1] if tensor.dim() else 0
        self._expect(name, tensor, (rows, width))
        return width

    def _expect_here(self, name: str, device: torch.device) -> None:
        if device != self.device:
            raise ValueError(f"{name} must be on {self.device}, not {device}")

    @staticmethod
    def _expect_apart(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
        gap = other.data_ptr() - tensor.data_ptr()
        if -other.nbytes < gap < tensor.nbytes:
            raise ValueError(f"{name} must not overlap {other_name}")
