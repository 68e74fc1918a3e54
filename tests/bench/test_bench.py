"""The benchmarks run, and refuse contenders that disagree. No time is asserted on."""

import sys
from importlib.util import find_spec

import pytest
import torch

from nbkit import NbkitError
from nbkit.bench.peers import Peers
from nbkit.bench.results import chart_of, table_of
from nbkit.bench.timing import Timing, time_functions
from support import ROOT, here, shell, write_dataset
from support.dgl_cases import need_dgl


@pytest.mark.slow
def test_bench_times_contenders_that_agree(native):
    need_dgl()

    parts = "step", "operators", "layers", "sampling"  # notebook 09's test runs "pyg"
    result = here("bench", "--rounds", 1, "--recdim", 8, "--device", "cpu", "--only", *parts)

    names = [entry["name"] for entry in result["step"]]
    assert names == [
        "nbkit",
        "tuned-torch",
        "authors-coo",
        *["pyg"] * bool(find_spec("torch_geometric")),
        "dgl",
    ]
    assert all(entry["error"] < 1e-4 and entry["median_ms"] > 0 for entry in result["step"])
    assert len(result["operators"]) == 5
    assert "GATConv" in result["layers"]
    sampled = result["sampling"]["DGL's NeighborSampler"]
    for timings in (*result["operators"].values(), *result["layers"].values(), sampled):
        assert [entry["name"] for entry in timings[:2]] == ["nbkit", "dgl"]
        assert all(entry["error"] < 1e-4 for entry in timings)


def test_a_step_on_a_data_set_smaller_than_a_batch(native, tmp_path):
    folder = write_dataset(tmp_path, "0 1 2\n1 2 3\n2 4\n", "0 3\n")

    step = here("bench", "--dataset", folder, "--rounds", 1, "--batch", 8, "--only", "step")["step"]

    assert {entry["name"] for entry in step} >= {"nbkit", "tuned-torch", "authors-coo"}
    assert all(entry["error"] < 1e-4 and entry["median_ms"] > 0 for entry in step)


def test_the_table_reads_plainly_and_has_a_chart():
    timings = [Timing("nbkit", 0.5, 0.25, 1, 1, 0), Timing("dgl", 1250, 1200, 1300, 2500, 1e-7)]

    lines = table_of("Step", {"": timings}).text().splitlines()

    assert lines[2].split() == ["nbkit", "0.500", "0.250", "to", "1.00"]
    assert lines[3].split() == ["dgl", "1,250", "1,200", "to", "1,300", "2500.0x"]
    assert "<img" in chart_of("Step", {"": timings}).html()


def test_a_missing_peer_is_named(native, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_geometric", None)
    absent = here("bench", "--rounds", 1, "--only", "operators")["absent"]
    assert absent["pyg"] == "not installed"


@pytest.mark.parametrize("wrong", [1.01, torch.nan])
def test_contenders_that_disagree_are_not_timed(wrong):
    contenders = {"nbkit": lambda: torch.ones(3), "other": lambda: torch.full((3,), wrong)}
    with pytest.raises(NbkitError, match="do not give the same answer"):
        time_functions(contenders, torch.device("cpu"), 1)


@pytest.mark.slow
def test_the_suite_covers_generated_graphs_and_draws_its_plot(native, tmp_path):
    words = "--graphs uniform heavy-tailed clustered --pairs 3000 --widths 8 --rounds 1 --only spmm"
    script, plot = ROOT / "benchmarks/suite.py", tmp_path / "plot.svg"

    done = shell(sys.executable, script, *words.split(), "--plot", plot)

    assert done.stdout.count("of the gather bandwidth") == 3, done.stderr
    assert "heavy-tailed" in plot.read_text()


def test_a_peer_that_lacks_an_operator_is_left_out_with_the_reason():
    def refuse():
        raise NotImplementedError("Could not run addmm. This could be for many reasons.")

    peers = Peers(None, None, {})

    assert list(peers.running({"nbkit": list, "a": refuse, "b": list}, "sum")) == ["nbkit", "b"]
    assert peers.absent == {"a in sum": "Could not run addmm"}
    with pytest.raises(NotImplementedError):
        peers.running({"nbkit": refuse})
