"""Allow and deny lists, baskets with unknown items, and lists as a DataFrame."""

import gzip
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError
from nbkit.recsys.serve import recommender
from support import here
from support.models import quick, shop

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
        (b"sku,left\n3,5\n17,8\n", "Two columns"),
        (b"PK\3\4\0\0\0\0\x80\x81\0", "one item id a line"),
    ],
)
def test_a_list_that_cannot_be_trusted_is_refused(model, folder, content, message):
    if content:
        (folder / "stock.txt").write_bytes(content)
    with pytest.raises(NbkitError, match=message):
        model.popular(exclude="stock.txt")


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
    with pytest.raises(NbkitError, match=r"(?s)no item '17'.*Did you mean '0017'"):
        model.popular(only=[17, 20])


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
