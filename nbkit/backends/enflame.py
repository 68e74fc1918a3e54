"""Training on an Enflame GCU, with only the operators that torch_gcu runs on the device.

torch_gcu has no embedding_bag and no searchsorted. It would copy their operands to the host and
back at every call.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

from torch import Tensor

from nbkit.backends.families.training import Training
from nbkit.backends.operands import Batch
from nbkit.backends.reference import owners_of, slices
from nbkit.csr import Csr

_owners: WeakKeyDictionary[Csr, Tensor] = WeakKeyDictionary()  # each entry's row


class TorchGcu(Training):
    def _product(self, graph: Csr, x: Tensor) -> Tensor:
        if graph not in _owners:
            _owners[graph] = owners_of(graph.offsets[1:], len(graph.columns))
        total = x.new_zeros(graph.rows, x.shape[1])
        for part in slices(len(graph.columns), x[:, None]):
            terms = x.index_select(0, graph.columns[part]).mul_(graph.weights[part, None])
            total.index_add_(0, _owners[graph][part], terms)
        return total

    def _sum_slots(self, values: Tensor, batch: Batch, out: Tensor) -> None:
        rows = batch.samples.view(-1).long()
        out.index_fill_(0, rows, 0).index_add_(0, rows, values)
