"""LightGCN as the paper writes it (He et al., SIGIR 2020): for reading, and as the test oracle."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.initialization import initial_table


class LightGCN(nn.Module):
    """One embedding for each user and item, smoothed over the graph. There is no other weight."""

    adjacency: Tensor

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
        graph = data.adjacency().tocoo()
        edges = torch.from_numpy(np.stack([graph.row, graph.col])).long()
        adjacency = torch.sparse_coo_tensor(edges, graph.data, graph.shape, check_invariants=True)
        self.register_buffer("adjacency", adjacency.coalesce(), persistent=False)

    def forward(self) -> tuple[Tensor, Tensor]:
        """The users' and the items' embeddings: the mean of layers 0 to `layer`."""
        layers: list[Tensor] = [self.table]
        for _ in range(self.layer):
            layers.append(torch.sparse.mm(self.adjacency, layers[-1]))
        users, items = torch.stack(layers, dim=1).mean(dim=1).split(self.sizes)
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
