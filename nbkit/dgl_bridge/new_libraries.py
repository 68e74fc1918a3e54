"""DGL beside the networkx, NumPy and SciPy that were released after it."""

from __future__ import annotations

import importlib
import inspect
from types import SimpleNamespace
from typing import Any

import dgl
import networkx as nx
import numpy as np
import scipy.sparse as sp

from nbkit.hooks.patches import Patches

PATCHES = Patches("Work with today's networkx, NumPy and SciPy.")


def _node_link_graph(data: dict[str, Any]) -> Any:
    """PPI's files call their edges "links", which was networkx's default until 3.6."""
    has_option = "edges" in inspect.signature(nx.node_link_graph).parameters
    return nx.node_link_graph(data, **({"edges": "links"} if has_option else {}))


class _Int(type):
    """NumPy 2.4 no longer lets `int` take an array of one element."""

    def __call__(cls, value: Any = 0, *base: int) -> int:
        return int(value.item() if isinstance(value, np.ndarray) else value, *base)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, int)


_ppi = importlib.import_module("dgl.data.ppi")
PATCHES.set(_ppi, "json_graph", SimpleNamespace(node_link_graph=_node_link_graph))
for _name in ("dgl.nn.pytorch.explain.subgraphx", "dgl.utils.data"):
    PATCHES.set(importlib.import_module(_name), "int", _Int("int", (), {}))


def _as_matrix(original: Any, sp_mat: Any, *args: Any, **options: Any) -> Any:
    """networkx 3 gives SciPy's sparse arrays, and DGL knows only its sparse matrices."""
    is_array = sp.issparse(sp_mat) and not isinstance(sp_mat, sp.spmatrix)
    return original(sp.coo_matrix(sp_mat) if is_array else sp_mat, *args, **options)


PATCHES.around(dgl, "from_scipy")(_as_matrix)
PATCHES.around(dgl, "bipartite_from_scipy")(_as_matrix)
