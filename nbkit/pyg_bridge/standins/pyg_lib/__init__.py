"""Stands in for pyg-lib, as far as PyG cannot do without it."""

from nbkit.install.standins import VERSIONS
from nbkit.pyg_bridge.standins.pyg_lib import home, ops, partition, sampler
from nbkit.pyg_bridge.standins.pyg_lib.home import get_home_dir, set_home_dir

__version__ = VERSIONS["pyg_lib"]

__all__ = [
    "__version__",
    "cuda_version",
    "get_home_dir",
    "home",
    "ops",
    "partition",
    "sampler",
    "set_home_dir",
]


def cuda_version() -> int:
    """-1, which says that no CUDA version has to match torch's."""
    return -1
