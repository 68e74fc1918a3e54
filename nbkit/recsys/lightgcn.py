"""LightGCN (He et al., SIGIR 2020) as a torch module, to read, subclass and train by hand."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nbkit import ops
from nbkit.graph import Graph
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.initialization import initial_table


class LightGCN(nn.Module):
    """One embedding for each user and item, propagated over the graph, and no other weight."""

    _entries: Tensor  # the adjacency's rows and columns. Dense, as not every device has sparse
    _weights: Tensor

    def __init__(
        self,
        data: Dataset,
        *,
        recdim: int = Settings.recdim,
        layer: int = Settings.layer,
        seed: int = Settings.seed,
    ) -> None:
        super().__init__()
        settings = Settings(recdim=recdim, layer=layer, seed=seed)
        self.sizes = [len(data.users), len(data.items)]
        self.layer = settings.layer
        self.table = nn.Parameter(initial_table(data, settings))
        matrix = data.adjacency().sorted_indices().tocoo()
        entries = torch.from_numpy(np.stack([matrix.row, matrix.col])).long()
        self.register_buffer("_entries", entries, persistent=False)
        self.register_buffer("_weights", torch.from_numpy(matrix.data), persistent=False)
        self._graph: tuple[Tensor, Graph] | None = None  # and the entries that it was made from

    def propagate(self, x: Tensor) -> Tensor:
        """One layer: adjacency @ x."""
        if self._graph is None or self._graph[0] is not self._entries:  # `to` replaces buffers
            rows, columns = self._entries
            self._graph = self._entries, Graph(columns, rows, sum(self.sizes))
        return ops.gspmm(self._graph[1], "mul", "sum", x, self._weights[:, None])

    def forward(self) -> tuple[Tensor, Tensor]:
        """The users' and the items' embeddings: the mean of layers 0 to `layer`."""
        total: Tensor = self.table
        for _ in range(self.layer):
            total = self.table + self.propagate(total)
        users, items = (total / (self.layer + 1)).split(self.sizes)
        return users, items

    def loss(
        self, user: Tensor, positive: Tensor, negative: Tensor, decay: float = Settings.decay
    ) -> Tensor:
        """BPR: each user should score an item they have above one they lack."""
        users, items = self()
        margin = (users[user] * (items[negative] - items[positive])).sum(dim=1)
        first_users, first_items = self.table.split(self.sizes)  # the penalty is on layer 0
        used = torch.cat([first_users[user], first_items[positive], first_items[negative]])
        loss: Tensor = F.softplus(margin).mean() + decay * used.square().sum() / (2 * len(user))
        return loss


class TorchLightGCN(LightGCN):
    """As its authors wrote it, in plain torch: the tests' oracle and the benchmark's contender."""

    def forward(self) -> tuple[Tensor, Tensor]:
        adjacency = torch.sparse_coo_tensor(
            self._entries,
            self._weights,
            [sum(self.sizes)] * 2,
            device=self._weights.device,
            check_invariants=False,
            is_coalesced=True,
        )
        layers: list[Tensor] = [self.table]
        for _ in range(self.layer):
            layers.append(torch.sparse.mm(adjacency, layers[-1]))
        users, items = torch.stack(layers, dim=1).mean(dim=1).split(self.sizes)
        return users, items
