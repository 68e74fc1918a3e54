"""What a Dataset keeps besides its split: times, cold-start pairs and the files that were read."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError, load_dataset
from nbkit.recsys.data import published
from nbkit.recsys.data.splits import hold_out
from support import shared, write_dataset
from support.data import pairs, read, saved, zipped

PARTS = st.sampled_from(["train", "valid", "test"])
ROWS = st.tuples(st.sampled_from("abcdefg"), st.sampled_from("stuvwxyz"), st.integers(0, 30), PARTS)
SCORED = [("a", "s", 0, "train"), ("b", "t", 0, "train"), ("a", "t", 99, "test")]


def timed(data, matrix):
    found = zip(*matrix.nonzero(), data.times_of(matrix))
    return {(data.users[user], data.items[item]): time for user, item, time in found}


@given(st.lists(ROWS, max_size=30), st.sampled_from(["random", "last", "time", "given", "none"]))
def test_no_split_loses_a_pair_a_time_or_a_name(rows, split):
    rows = [row for row in rows if row[:2] != ("a", "t")] + SCORED
    first = {row[:2]: row[2] for row in sorted(rows, key=lambda row: -row[2])}
    table = dict(zip(["user", "item", "time", "split"], map(list, zip(*rows))))
    try:
        data = load_dataset({**table, "item_name": [row[1].upper() for row in rows]}, split=split)
    except NbkitError:
        assert split != "given"  # too few rows to hold any out
        return

    whole = data.for_refit()

    for matrix in (data.train, data.test, *hold_out(data.train, 0.5, 0)):
        assert timed(data, matrix).items() <= first.items()
    for every in (whole, load_dataset(data, split="none")):
        assert timed(every, every.train) == first
        assert every.item_names == [item.upper() for item in every.items]
        assert every.users[: len(data.users)] == data.users
        assert every.items[: len(data.items)] == data.items
        assert every.train.has_canonical_format
        assert (every.test.nnz, every.validation) == (0, None)
    users, items = map(set, zip(*first))
    lacking = users - set(data.users), items - set(data.items), set(first) - pairs(data, data.train)
    assert data.gained_by_refit() == tuple(map(len, lacking))


def test_a_benchmarks_test_pairs_are_never_refitted(tmp_path, monkeypatch):
    write_dataset(tmp_path, "1 1 2\n2 3\n", "0 1\n1 3 7\n")
    saved(tmp_path, "2 1 8\n5 2\n", "valid.txt")
    assert not load_dataset(tmp_path).benchmark
    monkeypatch.setitem(published.SIZES, "tiny", (4, 5, 9))
    data = load_dataset(tmp_path)

    whole = data.for_refit()

    assert (whole.users, whole.items) == (["1", "2", "5"], ["1", "2", "3", "8"])
    assert pairs(whole, whole.train) - pairs(data, data.train) == {
        ("2", "1"),
        ("2", "8"),
        ("5", "2"),
    }
    assert pairs(whole, whole.test) == pairs(data, data.test) == {("1", "3")}
    assert data.gained_by_refit() == (1, 1, 3)
    assert "4 of the 6 held-out interactions" in data.notes[0]
    assert data.times_of(data.train) is None


def test_times_that_no_split_needs_stop_nothing(tmp_path):
    text = "user,item,date\na,x,01/02/2024\nb,y,\n"
    data = read(tmp_path, text)
    assert data.times is None
    assert 'dates="day-first"' in data.notes[0]

    data = read(tmp_path, text, dates="day-first")
    np.testing.assert_equal(data.times_of(data.train), [1706745600, np.nan])


def test_repeat_purchases_are_blamed_when_they_leave_one_date(tmp_path):
    text = "user,item,date\n" + "".join(f"a,x,2024-0{n}-01\nb,y,2024-0{n}-01\n" for n in (1, 2, 3))
    for split in ("time", "last"):
        with pytest.raises(NbkitError, match=r"\(4 rows\) were merged to their first date"):
            read(tmp_path, text, split=split)


def test_the_files_that_were_read_are_known_by_their_real_paths(tmp_path, monkeypatch):
    (shop := tmp_path / "shop").mkdir()
    orders = saved(shop, "user,item\na,x\n", "orders.csv")
    products = saved(shop, "item,name\nx,Tea\n", "products.csv")
    archive = zipped(tmp_path / "a.zip", {"orders.csv": orders.read_text()})
    (tmp_path / "link").symlink_to(shop)
    monkeypatch.chdir(tmp_path)

    assert load_dataset("link").files == (orders, products)
    data = load_dataset("a.zip", names="link/products.csv")
    assert data.files == load_dataset(data, split="none").files == (archive, products)
    assert data.for_refit().files == data.files


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gowalla", "yelp2018"])
def test_a_copy_of_a_published_data_set_is_a_benchmark(name):
    assert load_dataset(shared(f"data/{name}")).benchmark
