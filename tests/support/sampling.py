"""Small graphs as the samplers of PyG's companions take them."""

import torch

SIZES = {"a": 20, "b": 9}
EDGE_TYPES = [("b", "s", "a"), ("a", "r", "a"), ("a", "t", "b")]


def random_rows(seed, rows=20, columns=20, entries=80):
    """rowptr and col. Columns rise within a row, so they can serve as times too."""
    places = torch.randperm(rows * columns, generator=torch.manual_seed(seed))[:entries].sort()[0]
    return torch.searchsorted(places // columns, torch.arange(rows + 1)), places % columns


def typed_graph(seed, csc=True):
    """The same two, each by edge type."""
    pointers, indices = {}, {}
    for i, kind in enumerate(EDGE_TYPES):
        owner, _, neighbor = kind[::-1] if csc else kind
        pointers[kind], indices[kind] = random_rows(3 * seed + i, SIZES[owner], SIZES[neighbor], 40)
    return pointers, indices
