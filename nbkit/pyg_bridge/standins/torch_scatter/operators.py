"""`torch.ops.torch_scatter`."""

from functools import partial

from nbkit.pyg_bridge.standins import reductions, sums
from nbkit.pyg_bridge.standins.operators import Operators

_OPERATORS = Operators("torch_scatter")
_SCATTER = "(Tensor src, Tensor index, int dim, Tensor(a!)? out, int? dim_size)"
_COO = "(Tensor src, Tensor index, Tensor(a!)? out, int? dim_size)"
_CSR = "(Tensor src, Tensor indptr, Tensor(a!)? out)"
_ONE, _PAIR = " -> Tensor(a!)", " -> (Tensor(a!), Tensor)"


@_OPERATORS.define("cuda_version() -> int")
def cuda_version() -> int:
    """What a build without CUDA says. Programs compare any other number with torch's."""
    return -1


_OPERATORS.define(f"scatter_sum{_SCATTER}{_ONE}")(sums.scatter_sum)
_OPERATORS.define(f"scatter_mean{_SCATTER}{_ONE}")(sums.scatter_mean)
_OPERATORS.define(f"scatter_mul{_SCATTER}{_ONE}")(reductions.product)
_OPERATORS.define(f"gather_coo(Tensor src, Tensor index, Tensor(a!)? out){_ONE}")(
    reductions.gather_coo
)
_OPERATORS.define(f"gather_csr{_CSR}{_ONE}")(reductions.gather_csr)
for _how in ("sum", "mean"):
    _OPERATORS.define(f"segment_{_how}_coo{_COO}{_ONE}")(partial(reductions.sum_coo, _how))
    _OPERATORS.define(f"segment_{_how}_csr{_CSR}{_ONE}")(partial(reductions.sum_csr, _how))
for _how in ("min", "max"):
    _OPERATORS.define(f"scatter_{_how}{_SCATTER}{_PAIR}")(partial(reductions.extreme, _how))
    _OPERATORS.define(f"segment_{_how}_coo{_COO}{_PAIR}")(partial(reductions.extreme_coo, _how))
    _OPERATORS.define(f"segment_{_how}_csr{_CSR}{_PAIR}")(partial(reductions.extreme_csr, _how))
