"""TorchScript under the names that it has on every torch: 2.16 took these out of `torch.jit`."""

from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["load", "save", "script", "trace"]
