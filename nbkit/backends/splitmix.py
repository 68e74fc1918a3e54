"""The random numbers of csrc/formulas.h, in signed arithmetic that wraps to the same bits."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

from nbkit.errors import is_out_of_memory

_LOW = 2**32 - 1


def key_of(seed: int, device: torch.device) -> Tensor:
    return _mix(torch.tensor(_signed(seed), device=device))


def draw(key: Tensor, n: Tensor, bound: Tensor | int) -> Tensor:
    """Numbers `n` of the key's sequence, each below `bound`."""
    bits = _mix(key + (n + 1) * _signed(0x9E3779B97F4A7C15))
    return (_shift(bits, 32) * bound + (((bits & _LOW) * bound) >> 32)) >> 32


@cache
def works_on(device: torch.device) -> bool:
    """Whether 64-bit products wrap round there as on the CPU. CANN does not promise it, and
    torch_gcu keeps an int64 in 32 bits."""
    if device.type in ("cpu", "cuda"):
        return True

    def drawn(where: torch.device) -> Tensor:
        n = torch.arange(2**40, 2**40 + 64).to(where)
        return draw(key_of(1, where), n, 2**31 - 1).cpu()

    try:
        return torch.equal(drawn(device), drawn(torch.device("cpu")))
    except RuntimeError as refusal:  # of a constant that does not fit
        if is_out_of_memory(refusal):
            raise
        return False


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _shift(x: Tensor, by: int) -> Tensor:
    return (x >> by) & ((1 << (64 - by)) - 1)


def _mix(x: Tensor) -> Tensor:
    """On CANN 8, `^` would go through the operator compiler."""
    x = x.bitwise_xor(_shift(x, 30)) * _signed(0xBF58476D1CE4E5B9)
    x = x.bitwise_xor(_shift(x, 27)) * _signed(0x94D049BB133111EB)
    return x.bitwise_xor(_shift(x, 31))
