"""The paper's training step in each library, from the same table and the same triples."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit.backends.families.training import Training
from nbkit.backends.operands import Population
from nbkit.bench.peers import Peers, csr_tensor
from nbkit.bench.timing import Timing, difference, time_in_turns
from nbkit.csr import Csr
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.lightgcn import TorchLightGCN
from nbkit.recsys.train.bpr import BprTrainer
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.initialization import initial_table

CHECKED_STEPS = 3
TURN_SECONDS = 0.5

Layer = Callable[[Tensor], Tensor]


class Contender(NamedTuple):
    table: Callable[[], Tensor]
    run: Callable[[Tensor], object]  # takes a step for each batch of these triples


def step_contenders(
    data: Dataset, settings: Settings, backend: Training, peers: Peers
) -> dict[str, Callable[[], Contender]]:
    """How to make each contender that can run on this device."""
    device = backend.device

    def around(make: Callable[[csr_matrix], Layer], captured: bool = False) -> Contender:
        start = initial_table(data, settings).to(device)
        return _on(make(data.adjacency()), start, settings, captured)

    def ours() -> Contender:
        trainer = BprTrainer(data, settings, backend)
        return Contender(trainer.table, trainer.run)

    makers = {"nbkit": ours}
    if device.type in ("cpu", "cuda"):  # the others have no sparse products
        makers["tuned-torch"] = partial(around, partial(_symmetric, device), device.type == "cuda")
        makers["authors-coo"] = partial(_authors, data, settings, device)
        if peers.pyg:
            makers["pyg"] = partial(around, partial(_lg_conv, peers.pyg, device))
    if peers.dgl:
        makers["dgl"] = partial(around, partial(_graph_conv, peers.dgl, device))
    return makers


def time_steps(
    data: Dataset, settings: Settings, backend: Training, peers: Peers, rounds: int
) -> list[Timing]:
    """Only nbkit needs its batches sorted, so the sort is timed with it. Sampling is not timed."""
    device, population = backend.device, Population(Csr(data.train, backend.device))

    def turn(run: Callable[[Tensor], object], steps: int) -> Callable[[], object]:
        return partial(run, backend.sample(population, settings.seed, 0, steps * settings.batch))

    def warmed_up(make: Callable[[], Contender]) -> Contender:
        contender = make()
        turn(contender.run, CHECKED_STEPS)()
        return contender

    makers = step_contenders(data, settings, backend, peers)
    contenders = peers.working({name: partial(warmed_up, make) for name, make in makers.items()})
    turns = {name: partial(turn, contender.run) for name, contender in contenders.items()}
    ours = contenders["nbkit"].table()
    update = ours - initial_table(data, settings).to(device)
    errors = {name: difference(each.table(), ours, update) for name, each in contenders.items()}
    return time_in_turns(turns, errors, device, rounds, TURN_SECONDS)


def _symmetric(device: torch.device, adjacency: csr_matrix) -> Layer:
    """A CSR product in both passes."""
    matrix = csr_tensor(adjacency, device)

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            return matrix @ x

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> Tensor:
            return matrix @ gradients[0]

    return Product.apply


def _lg_conv(pyg: Any, device: torch.device, adjacency: csr_matrix) -> Layer:
    return partial(pyg.nn.LGConv(normalize=False), edge_index=csr_tensor(adjacency, device))


def _graph_conv(dgl: Any, device: torch.device, adjacency: csr_matrix) -> Layer:
    graph = dgl.from_scipy(adjacency, idtype=torch.int32).to(device)
    layer = dgl.nn.GraphConv(1, 1, weight=False, bias=False, allow_zero_in_degree=True)
    return partial(layer, graph)


def _on(layer: Layer, start: Tensor, settings: Settings, captured: bool) -> Contender:
    """Around a library's layer, the best that torch has: no stack of layers, and fused Adam."""
    table = start.clone().requires_grad_()

    def loss(triples: Tensor) -> Tensor:
        total = table
        for _ in range(settings.layer):
            total = table + layer(total)
        user, positive, negative = (total[triples] / (settings.layer + 1)).unbind(1)
        ranking: Tensor = F.softplus((user * (negative - positive)).sum(1)).mean()
        return ranking + settings.decay * table[triples].square().sum() / (2 * len(triples))

    try:
        optimiser = torch.optim.Adam([table], settings.lr, fused=True, capturable=captured)
    except RuntimeError:  # torch before 2.4 fuses it on CUDA only
        optimiser = torch.optim.Adam([table], settings.lr, foreach=True)
    step = _optimiser_step(loss, optimiser)
    return Contender(table.detach, _in_batches(_Captured(step) if captured else step, settings))


def _authors(data: Dataset, settings: Settings, device: torch.device) -> Contender:
    """COO products under autograd, stacked layers, plain Adam."""
    model = TorchLightGCN(data, recdim=settings.recdim, layer=settings.layer, seed=settings.seed)
    model.to(device)

    def loss(triples: Tensor) -> Tensor:
        user, *items = triples.unbind(1)
        positive, negative = (rows - len(data.users) for rows in items)
        return model.loss(user, positive, negative, settings.decay)

    step = _optimiser_step(loss, torch.optim.Adam(model.parameters(), settings.lr))
    return Contender(model.table.detach, _in_batches(step, settings))


def _optimiser_step(
    loss: Callable[[Tensor], Tensor], optimiser: torch.optim.Optimizer
) -> Callable[[Tensor], None]:
    def step(triples: Tensor) -> None:
        optimiser.zero_grad()
        loss(triples).backward()
        optimiser.step()

    return step


def _in_batches(step: Callable[[Tensor], None], settings: Settings) -> Callable[[Tensor], None]:
    def run(triples: Tensor) -> None:
        for part in triples.long().split(settings.batch):
            step(part)

    return run


class _Captured:
    """A step replayed from a CUDA graph. The first runs plainly, as capture needs a warm-up."""

    def __init__(self, step: Callable[[Tensor], None]) -> None:
        self._step, self._graph = step, torch.cuda.CUDAGraph()
        self._triples: Tensor | None = None

    def __call__(self, triples: Tensor) -> None:
        with torch.cuda.device(triples.device):
            if self._triples is not None:
                self._triples.copy_(triples)
                return self._graph.replay()
            self._triples, stream = triples.clone(), torch.cuda.Stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                self._step(self._triples)
            with torch.cuda.graph(self._graph, stream=stream):
                self._step(self._triples)
