"""Allow and deny lists, baskets with unknown items, and lists as a DataFrame."""

import gzip
import sys
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError, Recommender
from nbkit.recsys.serve import recommender
from support import here
from support.models import dataset, quick, shop

STOCK = ["0003", "0017", "0020", "0041"]
ITEMS = st.sets(st.integers(0, 89).map("{:04}".format))


@pytest.fixture(scope="module")
def model(native):
    return quick(shop(), knn=False)


@pytest.fixture
def folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m.nbkit")
    return tmp_path


def items_of(found):
    return [entry.item for entry in found]


@given(only=st.none() | ITEMS, exclude=st.none() | ITEMS)
def test_a_filtered_list_is_the_top_of_what_remains(model, only, exclude):
    def remains(item):
        return (only is None or item in only) and item not in (exclude or ())

    for ask, *question in [
        (model.recommend, "u001"),
        (model.recommend, "u000"),
        (model.recommend_for_basket, ["0001", "0005"]),
        (model.similar, "0002"),
        (model.popular,),
    ]:
        expected = [entry for entry in ask(*question, k=90) if remains(entry.item)][:5]
        assert items_of(ask(*question, k=5, only=only, exclude=exclude)) == items_of(expected)


@pytest.mark.parametrize("many", [0, 2**26])
def test_everyones_lists_stay_full(model, monkeypatch, many):
    monkeypatch.setattr(recommender, "MANY_SCORES", many)
    lists = model.recommend_all(3, keep_seen=True, only=STOCK, exclude="0020")
    assert {tuple(sorted(items_of(found))) for found in lists.values()} == {
        ("0003", "0017", "0041")
    }


@pytest.mark.parametrize(
    "content",
    [
        b"0003\n0017\n0020\n0041",
        b"\xef\xbb\xbf 0003 \r\n\r\n0017\r\n0020\r\n0041\r\n0041\r\n",
        "sku\n0003\n0017\n0020\n0041\n".encode("utf-16"),
        b"In stock today\n\nitem\n3\n17\n'0020\n41.0\n",
        b'name,sku\n"Tea, green",0003\nCup,0017\nPot,"0020"\nJug,0041\n',
        b"sku;left\n0003;500\n0017;1\n0020;900\n0041;1\n;\n",
        b"0003\tTea\n0017\tCup\n0020\tPot\n0041\tJug\n",
        b"Product,\nstock,item_id\n1,3\n2,17\n5,20\n6,41\n",
        b"stock,item_id\n1,3\n2,17\n5,20\n6,41\n",
        b",Product ID\n0,3.0\n1,17.0\n2,\n3,20.0\n4,41.0\n",
        b'Recalled, March\nid;sku\n1;3,0\n2;"17"\n3;20\n4;41\n',
        b'# In stock\n"0003"\n"0017"\n"0020"\n"0041"\n',
        b"0003, 0017, 0020, 0041\n",
        gzip.compress(b"0003\n0017\n0020\n0041\n", mtime=0),
    ],
)
def test_a_file_as_people_save_it_gives_its_ids(model, folder, content):
    (folder / "stock").write_bytes(content)

    for given_as in ("stock", folder / "stock", [folder / "stock"]):
        found = model.popular(only=given_as)
        assert (sorted(items_of(found)), found.notes) == (STOCK, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "stock.txt cannot be read"),
        (b"tea\ncup\n", "no item of the model"),
        (b"code,left\n3,5\n17,8\n", "More than one column"),
        (b"901,5\n902,8\n", "More than one column"),
        (b",code\n0,901\n1,902\n", "More than one column"),
        (b"item_id,left\n901,5\n902,8\n", "no item of the model"),
        (b"sku,product_id\n3,5\n", "the item may be column"),
        (b"name,sku\nTea, 5,17\n", "line 2: the header has 2 fields"),
        (b'3\n"17\n20\n', "line 2: a quote is opened"),
        (b"3\n9.78E+12\n", "rounded"),
        (b'[{"item": 3}]', "cannot be JSON"),
        (b"PK\3\4\0\0\0\0\x80\x81\0", "one item ID a line"),
    ],
)
def test_a_list_that_cannot_be_trusted_is_refused(model, folder, content, message):
    if content:
        (folder / "stock.txt").write_bytes(content)
    with pytest.raises(NbkitError, match=message):
        model.popular(exclude="stock.txt")


@pytest.mark.parametrize(
    "collection", [list, np.array, pd.Series, torch.tensor, pa.array, partial(map, str)]
)
@pytest.mark.parametrize("numbers", [[3, 17, 20, 41], [3.0, 17.0, 20.0, 41.0]])
def test_numbers_in_any_collection_are_the_ids_that_they_can_only_mean(model, collection, numbers):
    found = model.popular(90, exclude=collection(numbers))
    assert (found, found.notes) == (model.popular(90, exclude=STOCK), [])


def test_an_entry_that_may_be_two_items_is_refused_and_odd_ids_are_read_whole(tmp_path):
    ids = ["017", "0017", "Matrix, The", "Toy Story 2", "book", "5"]
    data = dataset(np.eye(2, 6), np.zeros((2, 6)), items=ids, item_names=ids)
    model = Recommender.from_embeddings(data, np.ones((2, 1)), np.ones((6, 1)))
    (path := tmp_path / "list.txt").write_text("\n".join(ids[:0:-1]))

    assert items_of(model.popular(exclude=path)) == ["017"]
    for entries, words in [
        ([17], "may be item '017' or '0017'"),
        (pd.DataFrame({"item": ids}), "Give its column"),
        (pd.Series(ids) == "5", "cannot be a mask"),
    ]:
        with pytest.raises(NbkitError, match=words):
            model.popular(exclude=entries)


def test_a_workbook_is_a_list_too(model, folder):
    pd.DataFrame({"sku": [3, 17, 20, 41], "left": [1, 2, 5, 6]}).to_excel("stock.xlsx")
    book = openpyxl.load_workbook("stock.xlsx")
    book.create_sheet("empty")
    book.save("stock.xlsx")
    assert sorted(items_of(model.popular(only="stock.xlsx"))) == STOCK


def test_an_export_denies_and_reports_every_entry_that_matches_nothing(model, folder):
    (folder / "recalled.csv").write_text("901\n17\n")
    with pytest.warns(UserWarning, match="1 unknown item of the deny list: '901'"):
        model.export_lists("all.csv", 90, exclude=[folder / "recalled.csv", 3.0, np.nan, None])

    offered = set(pd.read_csv("all.csv", dtype=str)["item"])
    assert set(model.data.items) - offered == {"0003", "0017"}
    with pytest.raises(NbkitError, match="a list of items to read"):
        model.export_lists("all.csv", exclude="all.csv")


def test_an_id_wins_over_a_file_and_a_collection_opens_none(model, folder):
    for name in ("0003", "stock.txt"):
        (folder / name).write_text("0017")
    (folder / "none.txt").touch()

    assert items_of(model.popular(only="0003")) == ["0003"]
    assert items_of(model.popular(only=["0003", "stock.txt"])) == ["0003"]
    assert model.popular(exclude="none.txt") == model.popular()


def test_unknown_items_are_skipped_with_a_note(model):
    basket = model.recommend_for_basket(["0001", "thing 33", "new"], only=[*STOCK, "next"])

    assert basket == model.recommend_for_basket(["0001"], only=STOCK)
    assert basket.notes == [
        "Skipped 2 unknown items of the basket: 'thing 33', 'new'. "
        "Did you mean '0033' ('Thing 33')?",
        "Skipped 1 unknown item of the allow list: 'next'.",
    ]
    assert "Skipped 2 unknown" in basket._repr_html_()
    assert model.explain(["0001", "new"], "0002").notes
    assert model.recommend_for_basket(["new"]).kind == "popular"
    with pytest.raises(NbkitError, match=r"(?s)no item 'Thing 17'.*Did you mean '0017'"):
        model.popular(only=["Thing 17", "new"])


def test_the_command_takes_ids_and_files(model, folder, capsys):
    (folder / "stock.txt").write_text("\n".join([*STOCK, "new"]))
    words = "recommend m.nbkit --keep-seen --only stock.txt 0050 --exclude 0003 0017"

    answer = here(*words.split(), "--user", "u001")
    here(*words.split(), "--all", "--out", "all.csv")

    assert sorted(entry["item"] for entry in answer["lists"][0]["items"]) == [*STOCK[2:], "0050"]
    assert answer["notes"] == ["Skipped 1 unknown item of the allow list: 'new'."]
    assert capsys.readouterr().out.count(answer["notes"][0]) == 2
    assert set(pd.read_csv("all.csv", dtype=str)["item"]) == {"0020", "0041", "0050"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--only 0003", "no recommendations to filter"),
        ("--user u001 --why 0001 --exclude 0003", "without --why"),
        ("--all --only stock.csv --out ./stock.csv", "a list of items to read"),
    ],
)
def test_a_muddled_filter_is_refused(folder, words, message):
    (folder / "stock.csv").write_text("0003")
    with pytest.raises(NbkitError, match=message):
        here("recommend", "m.nbkit", *words.split())
    assert (folder / "stock.csv").read_text() == "0003"


def test_lists_come_as_a_data_frame(model, monkeypatch):
    with pytest.warns(UserWarning, match="1 unknown item of the deny list: 'new'"):
        frame = model.recommend_frame(pd.Series(["u002", "u000"]), 3, exclude=["0003", "new"])

    assert list(frame.columns) == ["user", "rank", "item", "name", "score", "kind"]
    assert list(frame.itertuples(index=False)) == [
        (user, rank, *entry, kind)
        for user, kind in (("u002", "personal"), ("u000", "popular"))
        for rank, entry in enumerate(model.recommend(user, 3, exclude="0003"), 1)
    ]
    assert "'new'" in frame.attrs["notes"][0]
    assert [len(model.recommend_frame(users)) for users in (None, "u001", [])] == [600, 10, 0]
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(NbkitError, match="pip install pandas"):
        model.recommend_frame()
