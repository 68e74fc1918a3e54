"""Each user's best unseen items, from the product of two sparse matrices.

Only the CPU has a kernel, and the reference runs on the host, through scipy.
"""

from __future__ import annotations

from ctypes import c_int64, c_void_p

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nbkit.backends.abi import CSR, structure
from nbkit.backends.cases import ITEMS, USERS, Inputs
from nbkit.backends.families.training.ranking import Ranking
from nbkit.backends.family import Answers
from nbkit.backends.library import Library, csr_of
from nbkit.csr import Csr

PRODUCTS_AT_ONCE = 2**22  # entries

TopSparseProductsArgs = structure(
    "TopSparseProductsArgs",
    ("left right seen", CSR),
    ("users scale best sums scratch", c_void_p),
    ("scratch_pitch threads count num_items k positive_only", c_int64),
)


class SparseRanking(Ranking):
    def top_sparse_products(
        self,
        left: Csr,
        right: Csr,
        seen: Csr,
        users: Tensor,
        k: int,
        scale: Tensor | None = None,
        positive_only: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """`top_k` of (left @ right)[users] * scale, and the unscaled scores of those columns.

        Sums are float32, in the order of left's rows, and `scale` is float64. No dense row of
        scores is made. It runs on the host, so choose the CPU's back end for it.
        """
        if (left.rows, left.cols, right.cols) != (seen.rows, right.rows, seen.cols):
            raise ValueError("left @ right must have the shape of the seen items")
        for factor in (left, right):
            self._expect_here("a factor", factor.device)
        self._expect("scale", scale, (seen.cols,), torch.float64)
        self._expect_ranking(seen, users, k)
        if library := self.library_for("top_sparse_products"):
            return _launch_top_sparse_products(
                library, left, right, seen, users, k, scale, positive_only
            )
        return _with_scipy(left, right, seen, users, k, scale, positive_only)


def _with_scipy(
    left: Csr,
    right: Csr,
    seen: Csr,
    users: Tensor,
    k: int,
    scale: Tensor | None,
    positive_only: bool,
) -> tuple[Tensor, Tensor]:
    rows, factor = (matrix.to_scipy() for matrix in (left, right))
    rows, hidden = rows[users.cpu().numpy()], seen.to_scipy()[users.cpu().numpy()]
    weights = np.ones(seen.cols) if scale is None else scale.cpu().numpy()
    best, values = np.full((len(users), k), -1, np.int32), np.zeros((len(users), k), np.float32)
    work = np.minimum(rows.astype(bool) @ np.diff(factor.indptr).astype(float), seen.cols).cumsum()
    cuts = np.flatnonzero(np.diff(work // PRODUCTS_AT_ONCE, prepend=-1)).tolist()
    for begin, end in zip(cuts, [*cuts[1:], len(users)]):
        block = rows[begin:end] @ factor
        for row, low, high in zip(range(begin, end), block.indptr, block.indptr[1:]):
            columns, sums = block.indices[low:high], block.data[low:high]
            taken = hidden.indices[hidden.indptr[row] : hidden.indptr[row + 1]]
            if not positive_only:  # the other columns score 0, and among so many there are k
                early = np.arange(min(k + len(columns) + len(taken), seen.cols))
                columns = np.r_[columns, np.setdiff1d(early, columns, assume_unique=True)]
                sums = np.pad(sums, (0, len(columns) - len(sums)))
            keys = sums * weights[columns]
            keep = (keys > (0 if positive_only else -np.inf)) & ~np.isin(columns, taken)
            if keep.sum() > k:
                keep &= keys >= np.partition(keys[keep], -k)[-k]
            order = np.flatnonzero(keep)[np.lexsort((columns[keep], -keys[keep]))[:k]]
            best[row, : len(order)], values[row, : len(order)] = columns[order], sums[order]
    return torch.from_numpy(best).to(seen.device), torch.from_numpy(values).to(seen.device)


def _launch_top_sparse_products(
    library: Library,
    left: Csr,
    right: Csr,
    seen: Csr,
    users: Tensor,
    k: int,
    scale: Tensor | None,
    positive_only: bool,
) -> tuple[Tensor, Tensor]:
    p, best = library.address, users.new_empty(len(users), k)
    sums = torch.empty_like(best, dtype=torch.float32)
    pitch = (25 * seen.cols // 64 + 2) * 64  # a candidate, a sum, a column and a mark for each
    scratch = users.new_zeros((torch.get_num_threads(), pitch), dtype=torch.uint8)
    args = TopSparseProductsArgs(
        left=csr_of(library, left),
        right=csr_of(library, right),
        seen=csr_of(library, seen),
        users=p(users),
        scale=p(scale),
        best=p(best),
        sums=p(sums),
        scratch=p(scratch),
        scratch_pitch=pitch,
        threads=len(scratch),
        count=len(users),
        num_items=seen.cols,
        k=k,
        positive_only=positive_only,
    )
    library.call("nb_top_sparse_products", args)
    return best, sums


def sparse_ranking_cases(backend: SparseRanking, inputs: Inputs, heads: int, width: int) -> Answers:
    left, right = (
        Csr(
            sp.csr_matrix(inputs.rng.integers(-1, 3, size) * (inputs.rng.random(size) < 0.2)),
            inputs.device,
        )
        for size in ((USERS, width), (width, ITEMS))
    )
    best, scores = backend.top_sparse_products(
        left, right, inputs.matrix, inputs.integers([0, 2, 3]), 20
    )
    yield "top_sparse_products", best
    yield "the scores of top_sparse_products", scores
