"""`TopK` on a back end. Only the factors of the scores go to the device, and those once."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit.backends.chooser import backend_for
from nbkit.backends.families.training import Training
from nbkit.csr import Csr
from nbkit.recsys.evaluate.scores import Floats, Rows, Scores, Votes
from nbkit.recsys.evaluate.top_k import TopK

ROWS_OF_PRODUCTS = 2**14  # the back end bounds the memory of their scores by itself


class DeviceTopK(TopK):
    def __init__(self, backend: Training, allowed: NDArray[np.bool_] | None = None) -> None:
        super().__init__(allowed)
        self._backend, self._device = backend, backend.device
        self._items: tuple[Floats, Tensor] | None = None
        self._neighbours: tuple[csr_matrix, Csr] | None = None

    def __call__(self, scores: Scores, hidden: csr_matrix, k: int) -> Rows:
        if isinstance(scores, Votes):
            return self._votes(scores, hidden, k)
        seen = Csr(hidden, self._device)
        rows = torch.arange(seen.rows, dtype=torch.int32, device=self._device)
        left, right = self._upload(scores.left), self._item_factor(scores.right)
        if scores.plus is None:
            return self._backend.top_products(left, right, seen, rows, k).cpu().numpy()
        # With `out` given, a notebook's autocast leaves the product in float32.
        dense = torch.mm(left, right.T, out=left.new_empty(seen.rows, seen.cols))
        entries = scores.plus.tocoo()
        places = self._upload(entries.row.astype(np.int64) * seen.cols + entries.col)
        dense.view(-1).index_add_(0, places, self._upload(entries.data))
        return self._backend.top_k(dense, seen, rows, k).cpu().numpy()

    def rows_at_once(self, items: int, is_dot_product: bool) -> int:
        return ROWS_OF_PRODUCTS if is_dot_product else super().rows_at_once(items, is_dot_product)

    def _votes(self, votes: Votes, hidden: csr_matrix, k: int) -> Rows:
        if self.allowed is not None:
            return super().__call__(votes, hidden, k)
        if self._neighbours is None or self._neighbours[0] is not votes.neighbours:
            self._neighbours = votes.neighbours, Csr(votes.neighbours, sort=False)
        history, rows = Csr(votes.history), every_row(hidden)
        best, _ = self._host.top_sparse_products(history, self._neighbours[1], Csr(hidden), rows, k)
        return best.numpy()

    @cached_property
    def _host(self) -> Training:
        return host_backend(self._backend)

    def _item_factor(self, right: Floats) -> Tensor:
        """Every block of users has the same one. An item that is not allowed scores NaN."""
        if self._items is None or self._items[0] is not right:
            allowed = self.allowed
            masked = right if allowed is None else np.where(allowed[:, None], right, np.nan)
            self._items = right, self._upload(masked)
        return self._items[1]

    def _upload(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self._device)


def host_backend(backend: Training) -> Training:
    """Sparse products are ranked on the CPU, which is quicker than uploading them."""
    return backend if backend.device.type == "cpu" else backend_for(torch.device("cpu"))


def every_row(matrix: csr_matrix) -> Tensor:
    return torch.from_numpy(np.arange(matrix.shape[0], dtype=np.int32))
