import sys

import pytest

from support import shell
from support.dgl_cases import need_dgl

PROGRAM = """
import nbkit
nbkit.enable_dgl()
import dgl
from dgl import heterograph_index

graphs = [dgl.graph(([0], [size - 1])) for size in (2, 3)]
dgl.batch(graphs)
graphs[0].add_edges([1], [4])
asked, ask = [], heterograph_index._CAPI_DGLHeteroNumEdges
heterograph_index._CAPI_DGLHeteroNumEdges = lambda index, n: asked.append(index) or ask(index, n)
batch = dgl.batch(graphs)
print(batch.batch_num_nodes().tolist(), batch.batch_num_edges().tolist())
print(any(index is graphs[1]._graph for index in asked))
"""


@pytest.mark.slow
def test_sizes_are_asked_for_once_and_follow_an_edit():
    need_dgl()

    done = shell(sys.executable, "-c", PROGRAM, DGL_FFI="ctypes")

    assert done.stdout == "[5, 3] [2, 1]\nFalse\n"
