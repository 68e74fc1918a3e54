"""The parts of DGL that the bridge does not cover. Each fails when it is used, by name."""

from __future__ import annotations

from nbkit.errors import NbkitError, error

_INSTEAD = {
    "DistDGL": "Train on one machine, or use DistributedDataParallel with a whole graph in each "
    "process.",
    "GraphBolt's distributed sampling": "Give each process an ItemSampler over its own share of "
    "the items.",
    "GraphBolt's layer sampling": "Use sample_neighbor, or dgl.dataloading.LaborSampler.",
    "GraphBolt's temporal sampling": "nbkit.ops.sample_neighbors samples by time.",
    "GraphBolt's internals": "docs/graphbolt.md lists the names that work.",
}


def refusal(part: str, used: str) -> NbkitError:
    summary = f"nbkit's DGL bridge does not cover {part}, so {used} cannot run."
    return error("dgl-not-covered", summary, _INSTEAD[part])
