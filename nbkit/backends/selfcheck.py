"""Try a fresh library in the build's subprocess, before anyone loads it. cases.py has the cases."""

from __future__ import annotations

import scipy.sparse as sp
import torch

from nbkit.backends.ascend import checks as ascend_checks
from nbkit.backends.cases import SUITES, compare
from nbkit.backends.devices import target_of
from nbkit.backends.library import Library
from nbkit.backends.native import Native
from nbkit.csr import Csr


def check_library(library: str, kind: str, arch: str, family: str, dtype: str) -> None:
    if kind == "npu":
        return ascend_checks.check_library(library, family)
    if kind == "cpu":
        torch.set_num_threads(2)  # enough to use OpenMP; more only spin on a busy machine
        device = torch.device("cpu")
    else:
        gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        matching = [gpu for gpu in gpus if target_of(gpu).arch == arch]
        if not matching:
            raise RuntimeError(f"torch {torch.__version__} sees no {arch} GPU")
        device = matching[0]
    compare(Native(Library(library, kind, device), getattr(torch, dtype)), SUITES[family])


def add_vectors(library: str, kind: str, place: str) -> bool:
    """x + z, as a product with the identity, on one device of several that share a library."""
    device = torch.device(place)
    x, z = torch.arange(2 * 4096.0).view(2, 1024, 4)
    out = torch.empty_like(x, device=device)
    identity = Csr(sp.identity(len(x)), device)
    Native(Library(library, kind, device)).spmm(identity, x.to(device), out, z.to(device))
    return torch.equal(out.cpu(), x + z)
