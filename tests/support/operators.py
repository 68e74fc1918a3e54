"""The graph operators written the obvious way, edge by edge, and the back ends to hold to it."""

import functools

import torch

from nbkit.backends.library import Library
from nbkit.ext.recipe import Variant
from nbkit.ext.sources import variants_in
from support.libraries import CPU, compile_cpu, compile_emulated

ARITHMETIC = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "copy_lhs": lambda a, b: a,
    "copy_rhs": lambda a, b: b,
    "dot": lambda a, b: (a * b).sum(-1, keepdim=True) if a.dim() > 1 else a * b,
}


def on_edges(graph, op, lhs, rhs, lhs_target="u", rhs_target="v"):
    src, dst = (ends.cpu() for ends in graph.edges())
    index = {"u": src, "v": dst, "e": torch.arange(len(src))}
    a, b = lhs[index[lhs_target]], rhs[index[rhs_target]]
    if not op.startswith("copy"):
        while a.dim() != b.dim():
            a, b = (a[:, None], b) if a.dim() < b.dim() else (a, b[:, None])
    return ARITHMETIC[op](a, b)


def reduced(messages, reduce, empty=None):
    if reduce in ("sum", "mean"):
        return messages.sum(0) / (max(len(messages), 1) if reduce == "mean" else 1)
    if len(messages) == 0:
        return messages.sum(0) + ({"max": -1, "min": 1}[reduce] * torch.inf if empty is None else 0)
    return getattr(messages, reduce)(0).values  # on the CPU, the first of equals


def stacked(rows, like):
    return torch.stack(rows) if rows else like[:0]


def gspmm(graph, op, reduce, lhs, rhs):
    messages, dst = on_edges(graph, op, lhs, rhs, "u", "e"), graph.edges()[1].cpu()
    empty = 0 if graph.num_edges == 0 else None
    return stacked(
        [reduced(messages[dst == v], reduce, empty) for v in range(graph.num_dst)], messages
    )


def edge_softmax(graph, logits, norm_by="dst"):
    nodes, out = graph.edges()[norm_by == "dst"].cpu(), logits.clone()
    for node in nodes.unique():
        out[nodes == node] = logits[nodes == node].softmax(0)
    return out


def segment_reduce(lengths, values, reduce):
    parts = values.split([int(n) for n in lengths]) if len(lengths) else []
    return stacked([reduced(part, reduce, 0) for part in parts], values)


def variant_of(family, dtype):
    return Variant(family.family, str(dtype).removeprefix("torch."))


@functools.cache
def compiled(folder, how, family, dtype):
    """`how` is "cuda", a number of lanes for HIP, or a flag that names a processor."""
    variant, path = variant_of(family, dtype), folder / f"{how}-{family.family}-{dtype}.so"
    if variant not in variants_in("gpu" if how in ("cuda", 32, 64) else "cpu"):
        return family(CPU, dtype)
    if how in ("cuda", 32, 64):
        lanes = None if how == "cuda" else how
        library = Library(compile_emulated(path, variant=variant, lanes=lanes), "cuda", CPU)
    else:
        library = Library(
            compile_cpu(path, "-shared", "-fPIC", "-O1", how, variant=variant), "cpu", CPU
        )
    return family.on(library, dtype)
