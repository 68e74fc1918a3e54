"""Stands in for torch_sparse: SparseTensor, and functions on a matrix's bare indices and values.

The classes and most functions are TorchScript, which torch compiles when a script first uses them.
They call `operators.py` by `torch.ops` for the work that `nbkit.sparse` and `nbkit.ops` do.
"""

from collections.abc import Callable
from functools import partialmethod

from nbkit.install.standins import VERSIONS
from nbkit.pyg_bridge.standins.torch_sparse import (
    arithmetic,
    functional,
    graphs,
    methods,
    operators,
    sampling,
    slicing,
)
from nbkit.pyg_bridge.standins.torch_sparse.arithmetic import (
    add,
    add_,
    add_nnz,
    add_nnz_,
    mul,
    mul_,
    mul_nnz,
    mul_nnz_,
)
from nbkit.pyg_bridge.standins.torch_sparse.cat import cat
from nbkit.pyg_bridge.standins.torch_sparse.diag import fill_diag, get_diag, remove_diag, set_diag
from nbkit.pyg_bridge.standins.torch_sparse.functional import (
    coalesce,
    eye,
    from_scipy,
    from_torch_sparse,
    spadd,
    spmm,
    spspmm,
    to_scipy,
    to_torch_sparse,
)
from nbkit.pyg_bridge.standins.torch_sparse.graphs import (
    partition,
    random_walk,
    reverse_cuthill_mckee,
)
from nbkit.pyg_bridge.standins.torch_sparse.matmul import matmul
from nbkit.pyg_bridge.standins.torch_sparse.matmul import spmm as _spmm
from nbkit.pyg_bridge.standins.torch_sparse.matmul import spspmm as _spspmm
from nbkit.pyg_bridge.standins.torch_sparse.reduce import max, mean, min, sum
from nbkit.pyg_bridge.standins.torch_sparse.sampling import saint_subgraph, sample, sample_adj
from nbkit.pyg_bridge.standins.torch_sparse.slicing import (
    __narrow_diag__,
    index_select,
    index_select_nnz,
    masked_select,
    masked_select_nnz,
    narrow,
    permute,
    select,
)
from nbkit.pyg_bridge.standins.torch_sparse.storage import SparseStorage
from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor
from nbkit.pyg_bridge.standins.torch_sparse.transpose import t, transpose

__version__ = VERSIONS["torch_sparse"]
cuda_version = operators.cuda_version()

__all__ = [
    "SparseStorage",
    "SparseTensor",
    "__narrow_diag__",
    "__version__",
    "add",
    "add_",
    "add_nnz",
    "add_nnz_",
    "cat",
    "coalesce",
    "eye",
    "fill_diag",
    "from_scipy",
    "from_torch_sparse",
    "get_diag",
    "index_select",
    "index_select_nnz",
    "masked_select",
    "masked_select_nnz",
    "matmul",
    "max",
    "mean",
    "min",
    "mul",
    "mul_",
    "mul_nnz",
    "mul_nnz_",
    "narrow",
    "partition",
    "permute",
    "random_walk",
    "remove_diag",
    "reverse_cuthill_mckee",
    "saint_subgraph",
    "sample",
    "sample_adj",
    "select",
    "set_diag",
    "spadd",
    "spmm",
    "spspmm",
    "sum",
    "t",
    "to_scipy",
    "to_torch_sparse",
    "transpose",
]

SUBMODULES = {
    **dict.fromkeys(["add", "mul"], arithmetic),
    **dict.fromkeys(["bandwidth", "metis", "rw"], graphs),
    **dict.fromkeys(["coalesce", "convert", "eye", "spadd", "spmm", "spspmm"], functional),
    **dict.fromkeys(["index_select", "masked_select", "narrow", "permute", "select"], slicing),
    **dict.fromkeys(["saint", "sample"], sampling),
}

_METHODS: list[Callable[..., object]] = [
    *(add, add_, add_nnz, add_nnz_, mul, mul_, mul_nnz, mul_nnz_, sum, mean, min, max),
    *(matmul, _spmm, _spspmm, fill_diag, get_diag, remove_diag, set_diag, t, permute),
    *(narrow, __narrow_diag__, select, index_select, index_select_nnz),
    *(masked_select, masked_select_nnz, partition, random_walk, reverse_cuthill_mckee),
    *(saint_subgraph, sample, sample_adj),
    *(methods.to, methods.cuda, methods.share_memory_, methods.is_shared, methods.to_scipy),
    *(methods.__eq__, methods.__getitem__, methods.__repr__),
]
_OPERATORS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(["__add__", "__radd__"], add),
    **dict.fromkeys(["__mul__", "__rmul__"], mul),
    "__iadd__": add_,
    "__imul__": mul_,
    "__matmul__": matmul,
}
# TorchScript would compile a plain function as a method of the class, but skips a partialmethod.
for _name, _function in ({each.__name__: each for each in _METHODS} | _OPERATORS).items():
    setattr(SparseTensor, _name, partialmethod(_function))
SparseTensor.from_scipy = staticmethod(methods.from_scipy)  # type: ignore[attr-defined]
SparseTensor.__hash__ = None  # type: ignore[assignment, method-assign]
