"""Stands in for torch_scatter: reductions by an index, by a sorted index and by offsets.

The public functions are TorchScript. Those that need Python call `operators.py` by `torch.ops`.
"""

from nbkit.install.standins import VERSIONS
from nbkit.pyg_bridge.standins import sums
from nbkit.pyg_bridge.standins.sums import scatter_mean, scatter_sum
from nbkit.pyg_bridge.standins.torch_scatter import composite, operators, segments
from nbkit.pyg_bridge.standins.torch_scatter.composite import (
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_softmax,
    scatter_std,
)
from nbkit.pyg_bridge.standins.torch_scatter.scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_min,
    scatter_mul,
)
from nbkit.pyg_bridge.standins.torch_scatter.segments import (
    gather_coo,
    gather_csr,
    segment_add_coo,
    segment_add_csr,
    segment_coo,
    segment_csr,
    segment_max_coo,
    segment_max_csr,
    segment_mean_coo,
    segment_mean_csr,
    segment_min_coo,
    segment_min_csr,
    segment_sum_coo,
    segment_sum_csr,
)

__version__ = VERSIONS["torch_scatter"]
cuda_version = operators.cuda_version()

__all__ = [
    "__version__",
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]

SUBMODULES = {
    **dict.fromkeys(["composite.logsumexp", "composite.softmax", "composite.std"], composite),
    **dict.fromkeys(["segment_coo", "segment_csr"], segments),
    "utils": sums,
}
