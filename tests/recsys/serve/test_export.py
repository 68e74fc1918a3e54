"""An export destroys no input, stays small, and runs nothing in a spreadsheet."""

import csv
import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import nbkit
from nbkit import FallbackWarning, NbkitError, Recommender
from support import here
from support.models import dataset

ORDERS = "user,item\n" + "".join(f"u{u},i{(u + k) % 9}\n" for u in range(9) for k in range(3))
NAMES = "item,name\n" + "".join(f"i{item},Tea {item}\n" for item in range(9))
NUMBER = re.compile(r"-[0-9.]+($|[,\t])")  # perhaps with the rest of its row


def untrained(data):
    tables = (np.linspace(-1, 1, 2 * len(ids)).reshape(-1, 2) for ids in (data.users, data.items))
    return Recommender.from_embeddings(data, *tables)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder))
    (folder / "orders.csv").write_text(ORDERS)
    (folder / "names.csv").write_text(NAMES)
    untrained(nbkit.load_dataset("orders.csv", names="names.csv", progress=False)).save("m.nbkit")
    return folder


def test_no_spelling_of_the_datas_path_is_written_to(project):
    model = nbkit.load_model("m.nbkit")
    os.symlink("orders.csv", "soft.csv")
    os.link("orders.csv", "hard.csv")
    os.symlink(project, "here")
    spellings = ["orders.csv", "names.csv", "~/orders.csv", project / "orders.csv", "soft.csv"]

    for path in [*spellings, "hard.csv", "here/orders.csv", "absent/../orders.csv"]:
        for write in (model.export_lists, model.export_vectors, model.save):
            with pytest.raises(NbkitError, match="data that the model was trained on"):
                write(path)
    os.chdir("..")
    for words in ("--all --out", "--user u1 --out", "--all --out new.csv --vectors"):
        with pytest.raises(NbkitError, match="data that the model was trained on"):
            here("recommend", "project/m.nbkit", *words.split(), "project/orders.csv")

    assert [(project / name).read_text() for name in ("orders.csv", "names.csv")] == [ORDERS, NAMES]
    assert os.listdir() == ["project"]


def test_the_data_is_safe_after_a_move_and_with_a_file_that_lists_none(project):
    os.chdir(shutil.move(project, project.with_name("moved")))
    model = nbkit.load_model("m.nbkit")

    for loaded in (model, replace(model, data=replace(model.data, files=()))):
        with pytest.raises(NbkitError, match="data that the model was trained on"):
            loaded.export_lists("orders.csv")
        loaded.export_lists("lists.csv")


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "npz"])
def test_an_export_replaces_only_an_earlier_export_of_its_kind(project, ending):
    model, path = nbkit.load_model("m.nbkit"), project / f"out.{ending}"
    writers = [model.export_vectors] + ([] if ending == "npz" else [model.export_lists])
    for write in writers:
        for theirs in (b"user,rank\n", b"7\n", b"\xff\xfe", (project / "m.nbkit").read_bytes()):
            path.write_bytes(theirs)
            with pytest.raises(NbkitError, match="no earlier export"):
                write(path)
            assert path.read_bytes() == theirs
        path.write_bytes(b"")
        write(path)
        first = path.stat().st_ino
        write(path)
        assert path.stat().st_ino != first
    if ending != "npz":
        with pytest.raises(NbkitError, match="no earlier export of embeddings"):
            here("recommend", "m.nbkit", "--all", "--out", "new.csv", "--vectors", path)
        assert not (project / "new.csv").exists()


def test_odd_paths_get_a_message(project):
    os.symlink("loop.csv", "loop.csv")
    os.link("m.nbkit", "model.csv")
    with pytest.raises(NbkitError, match="cannot be written"):
        here("recommend", "m.nbkit", "--all", "--out", "loop.csv/lists.csv")
    with pytest.raises(NbkitError, match="cannot be written"):
        here("recommend", "m.nbkit", "--all", "--out", "x" * 300 + ".csv")
    with pytest.raises(NbkitError, match="different files"):
        here("recommend", "m.nbkit", "--all", "--out", "model.csv")
    with pytest.raises(NbkitError, match="cannot be read"):
        here("recommend", "loop.csv", "--all", "--out", "lists.csv")


@given(st.lists(st.text('=+-@;,\t\r\n" a1', max_size=6), min_size=2, max_size=2, unique=True))
@example(["tea;=1+1;", 'a;"@b\n-c'])
@pytest.mark.parametrize("ending", ["csv", "tsv"])
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits(tmp_path, ending, ids):
    texts = {"users": ids, "items": ids, "item_names": ids[::-1]}
    model = untrained(dataset(np.eye(2), np.zeros((2, 2)), **texts))
    path = tmp_path / f"out.{ending}"

    for write in (model.export_lists, model.export_vectors):
        path.unlink(missing_ok=True)
        write(path)
        for separator in {";", "\t", ","}:
            with open(path, newline="") as file:
                cells = [
                    cell.strip() for row in csv.reader(file, delimiter=separator) for cell in row
                ]
            signed = [cell for cell in cells if cell[:1] in ("=", "+", "-", "@")]
            assert [cell for cell in signed if not NUMBER.match(cell)] == []


def test_one_long_name_does_not_multiply_an_npz(tmp_path):
    names = ["茶" * 5000, *["tea"] * 999]
    model = untrained(dataset(np.eye(2, 1000), np.zeros((2, 1000)), item_names=names))

    with pytest.warns(FallbackWarning, match="item_names_json"):
        model.export_vectors(tmp_path / "v.npz")

    arrays = np.load(tmp_path / "v.npz", allow_pickle=False)
    assert json.loads(arrays["item_names_json"].item()) == names
    assert arrays["items"].tolist() == model.data.items
    assert (tmp_path / "v.npz").stat().st_size < 10**5
