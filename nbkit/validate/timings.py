"""The product, the operators, sampling, a step and an epoch, on graphs that fit in memory."""

from __future__ import annotations

import statistics

import torch

from nbkit.backends.chooser import backend_for
from nbkit.backends.families.training import Training
from nbkit.bench import graphs
from nbkit.bench.parts import benchmark
from nbkit.bench.peers import Peers
from nbkit.bench.products import time_products
from nbkit.bench.results import table_of
from nbkit.bench.timing import Timing, clock
from nbkit.display.console import SILENT
from nbkit.display.report import Table
from nbkit.host import Host
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.losses import trainer_for
from nbkit.validate.stage import PASSED, Job, Verdict

WIDTHS = (8, 32, 64, 128, 256)
TABLES = 10  # of nodes by width floats, that the product's contenders and their check hold at once
BYTES_A_PAIR = 4000  # at the widest, with room for the peers' temporaries
MOST_PAIRS = {"cpu": 10**5}  # elsewhere a million, a little more than Gowalla has


def beside_the_peers(device: torch.device, job: Job) -> Verdict:
    backend, free = backend_for(device), free_memory(device)
    pairs = 1000 if job.small else min(MOST_PAIRS.get(device.type, 10**6), free // BYTES_A_PAIR)
    settings, rounds = (Settings(recdim=8, batch=512), 1) if job.small else (Settings(), 3)
    sets = [graphs.named(name, pairs) for name in ([job.dataset] if job.dataset else graphs.KINDS)]

    peers, notes = Peers(None, None, {}), []
    products: dict[str, list[Timing]] = {}
    for data in sets:
        wanted = WIDTHS[:1] if job.small else WIDTHS
        widths = [width for width in wanted if 4 * TABLES * data.nodes * width < free]
        notes += [f"Too little memory for {n} features." for n in wanted if n not in widths]
        for width, timings in time_products(data, backend, peers, widths, rounds):
            products[f"{data.name}, {width} features"] = timings

    data = sets[-1]
    parts = "step", "operators", "sampling"
    summary, report = benchmark(data, settings, backend, parts, rounds, SILENT)
    tables = [table_of("The sparse product", products)]
    tables += [block for block in report.blocks if isinstance(block, Table) and block.header]
    notes += [f"Not timed: {name}, {why}" for name, why in summary["absent"].items()]
    detail = (
        f"a paper epoch on {data.train.nnz:,} pairs takes {_epoch(data, settings, backend):.3g} s"
    )
    if ratios := [timing.ratio for timings in products.values() for timing in timings[1:]]:
        detail += (
            f"; the product is {statistics.geometric_mean(ratios):.2f} times as fast as torch's"
        )
    return Verdict(PASSED, detail, tables, notes)


def free_memory(device: torch.device) -> int:
    """The host builds the graphs, so its memory counts too."""
    free = [Host().free_memory() or 2**32]
    if ask := getattr(getattr(torch, device.type), "mem_get_info", None):
        free.append(ask(device)[0])
    return min(free)


def _epoch(data: Dataset, settings: Settings, backend: Training) -> float:
    trainer = trainer_for(data, settings, backend)
    trainer.epoch()  # to warm up
    start = clock(backend.device)
    trainer.epoch()
    return clock(backend.device) - start
