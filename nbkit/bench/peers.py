"""The other libraries, as far as they are installed and work on the device."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit import dgl_bridge
from nbkit.errors import NbkitError
from nbkit.hooks.notices import ANNOUNCED

Made = TypeVar("Made")
Run = Callable[[], Tensor]


@dataclass(frozen=True)
class Peers:
    dgl: Any  # the module, running on its own kernels, or None
    pyg: Any
    absent: dict[str, str]  # why each contender that is not timed was left out

    def working(self, makers: Mapping[str, Callable[[], Made]], job: str = "") -> dict[str, Made]:
        """Make each contender. A peer that this device cannot run is left out, with the reason."""
        made = {}
        for name, make in makers.items():
            try:
                made[name] = make()
            except Exception as failure:  # each library has errors of its own
                if name == "nbkit":
                    raise
                self.absent[f"{name} in {job}" if job else name] = _first_sentence(failure)
        return made

    def running(self, contenders: Mapping[str, Run], job: str = "") -> dict[str, Run]:
        """Those that run once. A device may hold a peer's operands and still lack its operator."""
        return {name: contenders[name] for name in self.working(contenders, job)}


@contextmanager
def peers_on(device: torch.device) -> Iterator[Peers]:
    found: dict[str, Any] = {}
    absent = {}
    with ExitStack() as stack:
        for name, load in (("dgl", lambda: _dgl(device, stack)), ("pyg", _pyg)):
            try:
                found[name] = load()
            except (ImportError, OSError, NbkitError) as failure:
                is_missing = getattr(failure, "name", None) in ("dgl", "torch_geometric")
                absent[name] = "not installed" if is_missing else _first_sentence(failure)
        yield Peers(found.get("dgl"), found.get("pyg"), absent)


def _first_sentence(failure: Exception) -> str:
    return str(failure).strip().split("\n")[0].split(". ")[0][:200]


def _dgl(device: torch.device, stack: ExitStack) -> Any:
    # DGL is timed on its own kernels, so the notice that it runs through the bridge would mislead.
    os.environ[ANNOUNCED] = " ".join({*os.environ.get(ANNOUNCED, "").split(), "bridge"})
    with suppress(NbkitError):  # a vendor's own DGL is refused, and imports without the bridge
        stack.enter_context(dgl_bridge.enabled())
    dgl = importlib.import_module("dgl")
    stack.enter_context(dgl_bridge.unbridged())
    try:
        dgl.graph(([0], [0])).to(device)
    except (dgl.DGLError, KeyError):
        raise ImportError(f"DGL {dgl.__version__} has no kernels of its own for {device}") from None
    return dgl


def _pyg() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return importlib.import_module("torch_geometric")


def csr_peer(device: torch.device) -> str:
    return "cusparse" if device.type == "cuda" else "torch-csr"


def csr_tensor(matrix: csr_matrix, device: torch.device) -> Tensor:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that CSR support is in beta
        offsets, columns, weights = map(
            torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data)
        )
        return torch.sparse_csr_tensor(offsets, columns, weights, matrix.shape).to(device)


def csr_product(matrix: Tensor, x: Tensor) -> Run:
    """matrix @ x into a reused result: MKL on an x86 CPU, and cuSPARSE on an NVIDIA GPU."""
    out = x.new_zeros(matrix.shape[0], x.shape[1])
    return lambda: torch.addmm(out, matrix, x, beta=0, out=out)
