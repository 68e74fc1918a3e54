import importlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from nbkit.errors import NbkitError

PAGE = Path(__file__).parents[3] / "docs/graphbolt.md"
TYPED = """
graph:
  nodes: [{type: user, num: 2}, {type: item, num: 3}]
  edges:
    - {type: "user:buys:item", format: csv, path: buys.csv}
    - {type: "item:like:item", format: csv, path: like.csv}
  feature_data:
    - {domain: edge, type: "user:buys:item", name: p, format: numpy, path: buys.npy}
    - {domain: edge, type: "item:like:item", name: p, format: numpy, path: like.npy}
feature_data: [{domain: edge, type: "user:buys:item", name: p, format: numpy, path: buys.npy}]
"""


def example(language):
    return re.search(f"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


@pytest.fixture
def gb(dgl):
    return importlib.import_module("dgl.graphbolt")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "ring-seeds"
    folder.mkdir()
    (folder / "metadata.yaml").write_text(example("yaml"))
    (folder / "edges.csv").write_text("3,0\n0,1\n1,2\n2,3\n")
    np.save(folder / "feat.npy", np.arange(4, dtype="f"))
    np.save(folder / "train.npy", [2, 0])
    np.save(folder / "labels.npy", [1, 0])
    return folder


def test_the_pages_program_runs(dgl):
    names = {}

    exec(example("python").replace('"cuda"', '"cpu"'), names)

    assert names["out"].shape == (len(names["batch"].seeds), 4)


def test_a_data_set_is_sampled_and_its_files_stay_as_they_are(gb, folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    data = gb.OnDiskDataset(folder).load()
    pipe = gb.ItemSampler(data.tasks[0].train_set, 2).sample_neighbor(data.graph, [1])

    (batch,) = pipe.fetch_feature(data.feature, ["feat"])
    data.feature.update("node", None, "feat", batch.node_features["feat"] + 9, batch.input_nodes)

    assert batch.node_features["feat"].tolist() == [[2], [0], [1], [3]]
    assert (batch.labels.tolist(), data.tasks[0].metadata["num_classes"]) == ([1, 0], 2)
    assert data.feature.read("node", None, "feat").tolist() == [[9], [10], [11], [12]]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_weights_and_features_follow_their_edges(gb, tmp_path):
    (tmp_path / "metadata.yaml").write_text(TYPED)
    (tmp_path / "buys.csv").write_text("0,2\n1,0\n0,1\n")
    (tmp_path / "like.csv").write_text("2,1\n")
    np.save(tmp_path / "buys.npy", [7.0, 5.0, 0.0])
    np.save(tmp_path / "like.npy", [1.0])
    data = gb.OnDiskDataset(tmp_path).load()
    pipe = gb.ItemSampler(data.all_nodes_set, 5).sample_neighbor(data.graph, [9], prob_name="p")

    (batch,) = pipe.fetch_feature(data.feature, None, {"user:buys:item": ["p"]})

    assert data.graph.num_edges == {"item:like:item": 1, "user:buys:item": 3}
    assert [ends.tolist() for ends in batch.blocks[0].edges(etype="buys")] == [[1, 0], [0, 2]]
    assert batch.blocks[0].dsttypes == batch.blocks[0].srctypes == ["item", "user"]
    assert batch.edge_features[0]["user:buys:item", "p"].tolist() == [[5], [7]]


def test_a_builtin_data_set_is_downloaded_once(dgl, gb, folder, tmp_path, monkeypatch):
    archives = [shutil.make_archive(str(folder), "zip", tmp_path, folder.name)]
    monkeypatch.setattr(dgl.data.utils, "download", lambda url, path: archives.pop())

    for _ in range(2):
        assert gb.BuiltinDataset("ring", tmp_path / "root").load().graph.num_edges == 4
    assert [path.name for path in (tmp_path / "root").iterdir()] == ["ring-seeds"]


@pytest.mark.parametrize("text", ["3;0\n0;1\n", "3\t0\n \n0\t1", '\ufeff"3","0",\r\n,\r\n0, 1\r\n'])
def test_edges_are_read_as_spreadsheets_save_them(gb, folder, text):
    (folder / "edges.csv").write_bytes(text.encode())

    graph = gb.OnDiskDataset(folder).load().graph

    assert (graph.csc_indptr.tolist(), graph.indices.tolist()) == ([0, 1, 2, 2, 2], [3, 0])


def replace(folder, old, new):
    (folder / "metadata.yaml").write_text(example("yaml").replace(old, new))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: np.save(folder / "train.npy", [{}]), "train.npy cannot be read"),
        (lambda folder: replace(folder, "numpy", "torch"), "is a pickle"),
        (lambda folder: replace(folder, "num:", "count:"), "lacks 'num'"),
        (lambda folder: (folder / "feat.npy").unlink(), "feat.npy cannot be read"),
        (lambda folder: (folder / "metadata.yaml").unlink(), "metadata.yaml cannot be read"),
        (lambda folder: (folder / "edges.csv").write_text("src,dst\n0,1\n"), "no header"),
        (lambda folder: (folder / "edges.csv").write_text("#N/A,1\n0,1\n"), "'#N/A'"),
        (lambda folder: (folder / "edges.csv").write_text("0,4\n"), "list of edges"),
    ],
)
def test_a_bad_file_is_named(gb, folder, spoil, cause):
    spoil(folder)

    with pytest.raises(NbkitError, match=cause):
        gb.OnDiskDataset(folder).load()
