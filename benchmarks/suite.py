"""The sparse product and the training step over several graphs, widths and sizes.

    python benchmarks/suite.py --device cpu --plot docs/spmm.png

docs/performance.md explains the columns.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch.nn.functional as F

from nbkit.backends.chooser import backend_for
from nbkit.backends.devices import choose_device
from nbkit.backends.operands import Population
from nbkit.bench import graphs
from nbkit.bench.peers import Peers, peers_on
from nbkit.bench.products import time_products
from nbkit.bench.steps import step_contenders, time_steps
from nbkit.bench.timing import clock, time_functions
from nbkit.csr import Csr
from nbkit.recsys.train.config import Settings

PARTS = ("spmm", "step", "memory", "scaling")
NO_PEERS = Peers(None, None, {})
BAG = 256  # rows summed at a time when the gather bandwidth is measured


def random_rows_per_ms(table: torch.Tensor, rounds: int) -> float:
    """The gather bandwidth: torch's embedding_bag summing uniformly random rows of this table."""
    rows = torch.randint(len(table), (4096, BAG), dtype=torch.int32, device=table.device)
    gather = {"nbkit": lambda: F.embedding_bag(rows, table, mode="sum")}
    return rows.numel() / time_functions(gather, table.device, rounds, 0.02)[0].best_ms


def alone(name: str, pairs: int, contender: str, device_name: str) -> tuple[float, float, float]:
    """In a fresh process: seconds to prepare, ms a step, and the peak GB on the device."""
    device, data, settings = choose_device(device_name), graphs.named(name, pairs), Settings()
    backend = backend_for(device)
    triples = backend.sample(Population(Csr(data.train, device)), 0, 0, settings.batch)

    def measure(peers: Peers) -> tuple[float, float]:
        start = clock(device)
        run = step_contenders(data, settings, backend, peers)[contender]().run
        prepared, times = clock(device) - start, []
        while len(times) < 3 or sum(times) < 2:
            start = clock(device)
            run(triples)
            times.append(clock(device) - start)
        return prepared, 1e3 * statistics.median(times)

    if contender in ("dgl", "pyg"):  # the others are not charged for importing these
        with peers_on(device) as peers:
            figures = measure(peers)
    else:
        figures = measure(NO_PEERS)
    if device.type == "cuda":
        return *figures, torch.cuda.max_memory_allocated(device) / 1e9
    status = Path("/proc/self/status").read_text()
    return *figures, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def report_alone(label: str, name: str, pairs: int, contender: str, device: str) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        prepared, ms, peak = pool.submit(alone, name, pairs, contender, device).result()
    print(f"  {label:>12}  prepared in {prepared:.2f} s  {ms:9.2f} ms a step  peak {peak:.2f} GB")


def plot(ratios: dict[str, dict[int, float]], peer: str, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, by_width in ratios.items():
        axes.plot(list(map(str, by_width)), list(by_width.values()), "o-", label=Path(name).name)
    axes.axhline(1, color="grey", linewidth=1)
    axes.set(xlabel="features", ylabel=f"times as fast as {peer}", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--graphs", nargs="+", default=["gowalla", "yelp2018", *graphs.KINDS])
    parser.add_argument("--pairs", type=int, default=10**6, help="of a generated graph")
    parser.add_argument("--widths", nargs="+", type=int, default=[8, 16, 32, 64, 128, 256])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()
    backend = backend_for(choose_device(options.device))
    device, rounds = backend.device, options.rounds
    peer = "cuSPARSE" if device.type == "cuda" else "torch's CSR product"

    ratios: dict[str, dict[int, float]] = {}
    for name in options.graphs if "spmm" in options.only else []:
        data, ratios[name] = graphs.named(name, options.pairs), {}
        print(f"{name}: {2 * data.train.nnz:,} edges")
        for width, (ours, theirs) in time_products(data, backend, NO_PEERS, options.widths, rounds):
            ratio = ratios[name][width] = theirs.ratio
            ms, worst, table = (
                ours.median_ms,
                ours.worst_ms,
                torch.randn(data.nodes, width, device=device),
            )
            share = 2 * data.train.nnz / ms / random_rows_per_ms(table, rounds)
            print(
                f"  width {width:3}  {ms:8.3f} ms (worst {worst:.3f})  {ratio:5.2f}x {peer}  "
                f"{share:4.0%} of the gather bandwidth"
            )
    if every := [ratio for by_width in ratios.values() for ratio in by_width.values()]:
        print(f"Geometric mean {statistics.geometric_mean(every):.2f}x, worst {min(every):.2f}x")
        if options.plot:
            plot(ratios, peer, options.plot)

    with peers_on(device) as peers:
        for name in options.graphs if "step" in options.only else []:
            timings = time_steps(
                graphs.named(name, options.pairs), Settings(), backend, peers, rounds
            )
            others = ", ".join(f"{timing.ratio:.1f}x {timing.name}" for timing in timings[1:])
            print(f"{name}: {timings[0].median_ms:.2f} ms a step; {others}")
        if "memory" in options.only:
            print(f"Each alone, on {options.graphs[0]}:")
            for each in step_contenders(graphs.named("demo", 0), Settings(), backend, peers):
                report_alone(each, options.graphs[0], options.pairs, each, options.device)
    if "scaling" in options.only:
        print("nbkit alone, on heavy-tailed graphs of so many pairs:")
        for pairs in (10**6, 10**7, 10**8)[: 3 if device.type == "cuda" else 2]:
            report_alone(f"{pairs:,}", "heavy-tailed", pairs, "nbkit", options.device)


if __name__ == "__main__":
    main()
