"""Remember what integers were uploaded from, so that the host need not wait to read them back."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_sources: Any = WeakIdKeyDictionary()


def remember(uploaded: Tensor, source: Tensor) -> None:
    """Only while neither is edited, which a tensor made in inference mode would not show."""
    if source.is_cpu and not (uploaded.is_cpu or uploaded.is_inference() or source.is_inference()):
        _sources[uploaded] = source, (uploaded._version, source._version)


def known_on_host(tensor: Tensor) -> Tensor:
    """The same values on the host if it has them, and otherwise `tensor`. Do not edit them."""
    source, versions = _sources.get(tensor, (None, None))
    return (
        source if source is not None and versions == (tensor._version, source._version) else tensor
    )


def moved(tensor: Tensor, device: Any, non_blocking: bool = False) -> Tensor:
    """`tensor.to(device)`, which remembers an upload of integers."""
    result = tensor.to(device, non_blocking=non_blocking and tensor.is_cpu)
    if not tensor.is_floating_point():
        remember(result, tensor)
    return result
