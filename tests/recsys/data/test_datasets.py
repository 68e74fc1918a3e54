"""The papers' lists in folders and zips, and the demo."""

import hashlib
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nbkit import NbkitError, load_dataset
from nbkit.recsys.data.readers import limits
from support import write_dataset
from support.data import pairs, zipped

TRAIN, TEST = "0 1 2\n1 2 3 4\n2 1\n", "0 3\n2 4\n"


ids = (st.integers(0, 6) | st.just(2**70)).map(str) | st.just("007")
lists = st.dictionaries(ids, st.lists(ids, max_size=5), max_size=6)


@given(
    train=lists,
    test=lists,
    blank=st.sampled_from([" ", "\t", "  ", "\u00a0"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", " \n\n", "\r\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_way_of_saving_gives_the_same_pairs(tmp_path, train, test, blank, newline, encoding):
    train, test = {**train, "90": ["91"], "92": ["93"]}, {**test, "90": ["93"]}
    wanted, held = ({(u, i) for u in part for i in part[u]} for part in (train, test))
    users, items = map(set, zip(*wanted))

    def saved(part):
        return newline.join(blank.join([u, *part[u]]) for u in part).encode(encoding)

    data = load_dataset(write_dataset(tmp_path, saved(train), saved(test)))

    assert pairs(data, data.train) == wanted
    assert pairs(data, data.test) == {(u, i) for u, i in held - wanted if u in users and i in items}
    assert set(data.train.data) == set(data.test.data) == {1}


@given(st.binary(max_size=30) | st.text("01 \n,-.x\0²٣", max_size=30).map(str.encode))
def test_any_bytes_are_read_or_refused_clearly(tmp_path, content):
    assume(not set(content) <= set(b"0123456789 \n\t\r\x0b\x0c\x1c\x1d\x1e\x1f"))
    with pytest.raises(NbkitError, match=r"train.txt(, line \d+|: its encoding)"):
        load_dataset(write_dataset(tmp_path, b"0 1 2\n" + content, "0 3"))


@pytest.mark.parametrize(
    ("train", "words"),
    [
        ("0 1 2\n\n1 2 x3\n", r"train.txt, line 3: 'x3' is not an integer.\nCorrect"),
        ("0 1\r\n1 -2\r\n", "line 2: '-2'"),
        ("0 1.0\n", "line 1: '1.0'"),
        ("0 1\n0,1,2\n", "Replace each ',' by a space"),
        ("0 1\n".encode("utf-16-le"), "plain UTF-8"),
        ("\n0\n", "holds no"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        ("<!DOCTYPE html><title>Sign in</title>", "(?s)error page.*Sign in"),
        ("7 8\n", "no test interaction can be scored"),
    ],
)
def test_a_malformed_file_is_refused_with_cause_line_and_way_out(tmp_path, train, words):
    with pytest.raises(NbkitError, match=words):
        load_dataset(write_dataset(tmp_path, train, TEST))


def test_what_is_merged_or_dropped_is_said(tmp_path):
    data = load_dataset(write_dataset(tmp_path, "0 1 1\n1 2\n0 3\n", "0 1 2 9\n5 1\n"))

    assert pairs(data, data.test) == {("0", "2")}
    for fact in (
        "1 repeated interaction",
        "1 test item and 1 test user",
        "1 test interaction also in train",
    ):
        assert fact in repr(data)


def test_ids_are_numbered_in_numeric_order(tmp_path):
    data = load_dataset(write_dataset(tmp_path, "10 100 9\n2 20\n", "2 9\n"))
    assert (data.users, data.items) == (["2", "10"], ["9", "20", "100"])


@pytest.mark.parametrize("folder", ["", "gowalla/", "../../outside/", "windows\\"])
def test_a_zip_reads_like_its_folder_and_unpacks_nothing(tmp_path, folder):
    expected = load_dataset(write_dataset(tmp_path / "plain", TRAIN, TEST))
    members = {f"{folder}train.txt": TRAIN, f"{folder}test.txt": TEST, "__MACOSX/._train.txt": "?"}
    path = zipped(tmp_path / "data.zip", members)
    before = set(tmp_path.rglob("*"))

    data = load_dataset(path)

    assert pairs(data, data.train) == pairs(expected, expected.train)
    assert set(tmp_path.rglob("*")) == before


def test_a_zip_damaged_anywhere_is_refused_or_read_right(tmp_path):
    path = zipped(tmp_path / "data.zip", {"train.txt": TRAIN, "test.txt": TEST})
    good, content, refused = load_dataset(path), path.read_bytes(), 0
    for at in range(len(content)):
        flipped = content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :]
        for damaged in (content[:at], flipped):
            path.write_bytes(damaged)
            try:
                data = load_dataset(path)
            except NbkitError:
                refused += 1
            else:
                assert pairs(data, data.train) == pairs(good, good.train)
    assert refused > len(content)


def test_a_zip_that_is_ambiguous_or_too_large_is_refused(tmp_path, monkeypatch):
    two = {f"{folder}/{name}": TRAIN for folder in "ab" for name in ("train.txt", "test.txt")}
    with pytest.raises(NbkitError, match=r"(?s)not 2.*a, b"):
        load_dataset(zipped(tmp_path / "two.zip", two))
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10)
    with pytest.raises(NbkitError, match="unpacks to 26 bytes"):
        load_dataset(zipped(tmp_path / "big.zip", {"train.txt": TRAIN, "test.txt": TEST}))


def test_a_wrong_path_names_the_choices(tmp_path):
    (tmp_path / "train.txt").write_text(TRAIN)
    with pytest.raises(NbkitError, match=r"(?s)no data set or path 'gowala'.*gowalla"):
        load_dataset("gowala")
    with pytest.raises(NbkitError, match=r"has no test\.txt"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path / "train.txt").reading["interactions"] == 6


def test_a_folder_of_the_users_wins_over_a_download(tmp_path, monkeypatch):
    write_dataset(tmp_path / "gowalla", TRAIN, TEST)
    monkeypatch.chdir(tmp_path)
    assert load_dataset("gowalla").train.nnz == 6


def test_the_demo_is_the_same_everywhere_and_says_that_it_is_synthetic(demo):
    listing = repr(sorted(pairs(demo, demo.train))).encode()

    assert hashlib.sha256(listing).hexdigest()[:12] == "a4b52d9a94f6"
    assert demo.train.multiply(demo.test).nnz == 0
    assert len(set(demo.item_names)) == len(demo.items)
    assert "synthetic" in demo.name


def test_a_valid_txt_becomes_validation_and_changes_neither_train_nor_test(tmp_path):
    before = load_dataset(write_dataset(tmp_path, TRAIN, TEST))
    (tmp_path / "valid.txt").write_text("0 3 4\n1 2\n")
    (tmp_path / "item_list.txt").write_text("org_id remap_id\n4 1\n3 2\n")

    data = load_dataset(tmp_path)

    assert pairs(data, data.validation) == {("0", "4")}
    assert (data.train != before.train).nnz == (data.test != before.test).nnz == 0
    assert data.item_names == data.items
    assert not data.benchmark


def test_a_train_txt_of_triples_is_read_as_a_table(tmp_path):
    data = load_dataset(write_dataset(tmp_path, "0 5 1\n0 6 1\n1 5 1\n", "1 6 1\n"))
    assert (data.items, pairs(data, data.test)) == (["5", "6"], {("1", "6")})

    with pytest.raises(NbkitError, match="a file beside it is a table"):
        load_dataset(write_dataset(tmp_path, TRAIN, "0 3 1\n0 4 1\n"))


def test_lists_need_no_pyarrow_and_tables_say_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("user,item\na,x\n")
    monkeypatch.setitem(sys.modules, "pyarrow", None)

    assert load_dataset(write_dataset(tmp_path, TRAIN, TEST)).train.nnz == 6
    with pytest.raises(NbkitError, match="pip install pyarrow"):
        load_dataset(tmp_path / "a.csv")
