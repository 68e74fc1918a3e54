"""Files that are easy to misread: each is read rightly, or names an option that then works."""

import json

import pandas as pd
import pytest

from nbkit import NbkitError, load_dataset
from support import here, shared
from support.data import pairs, read, saved

BASKETS = {("u1", "A1"), ("u1", "B2"), ("u2", "B2"), ("u2", "C3"), ("u3", "A1")}
ROWS = "1,7,5\n1,8,4\n2,7,3\n"
PAIRS = {("1", "7"), ("1", "8"), ("2", "7")}


def said(data):
    return " ".join(data.notes)


@pytest.mark.parametrize(
    ("header", "rows", "why"),
    [
        ("name", "1,a,Ann 1,b,Ann 2,c,Bo 2,d,Bo 3,e,Cy 3,a,Cy", "varies within an item"),
        ("name", "1,a,Ann 1,b,Ann 1,b,Ann 2,c,Bo 2,d,Bo", "goes with the user"),
        ("title", "1,a,Great 2,a,Broke 1,b,Fine 3,c,Great 4,d,Meh", "varies within an item"),
    ],
)
def test_customers_names_and_headlines_are_not_item_names(tmp_path, header, rows, why):
    text = "\n".join([f"user,item,{header}", *rows.split()])

    data = read(tmp_path, text)

    assert data.item_names == data.items
    assert why in said(data)
    assert f'name_column="{header}"' in said(data)
    assert read(tmp_path, text, name_column=header).item_names != data.items


def test_names_that_nothing_confirms_are_taken_with_a_note(tmp_path):
    text = "user,item,title\n1,a,Tea\n1,b,Jam\n3,c,Egg\n"
    data = read(tmp_path, text)
    assert data.item_names == ["Tea", "Jam", "Egg"]
    assert "Took column title" in said(data)
    assert not read(tmp_path, text + "2,a,Tea\n").notes
    assert not read(tmp_path, text.replace("title", "item_name")).notes


def test_amazons_product_is_the_item_and_not_its_variant(tmp_path):
    assert read(tmp_path, "user_id,asin,parent_asin\n1,red,P\n2,blue,P\n").items == ["P"]


@pytest.mark.parametrize("kind", ["jsonl", "frame", "parquet"])
def test_a_real_list_is_several_items(tmp_path, kind):
    lists = [["A1", "B2"], [], ["B2", "C3"], ["A1"]]
    frame = pd.DataFrame({"user": ["u1", "u0", "u2", "u3"], "items": lists, "time": [1, 2, 3, 4]})
    frame.to_json(tmp_path / "jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "parquet")

    data = load_dataset(frame if kind == "frame" else tmp_path / kind, split="none")

    assert pairs(data) == BASKETS
    assert list(data.times_of(data.train)) == [1, 1, 3, 3, 4]
    assert " 2)" in said(data)  # the line or row of the empty list


def test_one_list_far_down_among_single_items(tmp_path):
    text = '{"user":"u3","item":"A1"}\n' * 2**14 + '{"user":"u2","item":["B2","C3"]}\n'
    assert pairs(read(tmp_path, text)) == {pair for pair in BASKETS if pair[0] != "u1"}


@pytest.mark.parametrize(
    ("form", "mark"),
    [
        ("{} {}", "space"),
        ("{}|{}", "|"),
        ("{}; {}", ";"),
        ('"{},{}"', ","),
        ("\"['{}', '{}']\"", ","),
    ],
)
def test_text_that_looks_like_a_list_names_the_option_that_splits_it(tmp_path, form, mark):
    text = f"user,item\nu1,{form.format('A1', 'B2')}\nu2,{form.format('B2', 'C3')}\nu3,A1\n"

    assert f'item_separator="{mark}"' in said(read(tmp_path, text))
    data = read(tmp_path, text, item_separator=mark)
    assert (pairs(data), data.notes) == (BASKETS, [])


def test_titles_are_not_taken_for_lists(tmp_path):
    assert not read(tmp_path, 'user,item\na,"Matrix, The"\nb,Toy Story 2\n').notes


def test_numbered_sessions_with_lists_are_refused_until_the_columns_are_named(tmp_path):
    text = "1\tu1\tA1 B2\n2\tu2\tB2 C3\n3\tu3\tA1\n"
    with pytest.raises(NbkitError, match='item_column=3 and item_separator="space"'):
        read(tmp_path, text)
    options = {"user_column": 2, "item_column": 3, "item_separator": "space"}
    assert pairs(read(tmp_path, text, **options)) == BASKETS


def test_a_colon_after_the_user_loses_no_item(tmp_path):
    for options in ({}, {"layout": "lists"}):
        assert pairs(read(tmp_path, "1:7 8\n2: 7\n", **options)) == PAIRS
    assert pairs(read(tmp_path, "u1:A1 B2\nu2:B2 C3\nu3:A1\n", layout="lists")) == BASKETS
    assert read(tmp_path, "u:1 7 8\nu:2 7\n", layout="lists").users == ["u:1", "u:2"]


@pytest.mark.parametrize("header", ["user,item,shelf,event_type\n", ""])
def test_types_of_event_are_counted_and_can_be_chosen(tmp_path, header):
    text = header + "1,7,9001,view\n1,8,9002,View\n2,7,9001,buy\n3,7,9001,cart\n"

    data = read(tmp_path, text)

    assert "2 'view', 1 'buy', 1 'cart'. events= keeps" in said(data)
    assert "rating" not in data.reading["read_as"]["columns"]
    for events in ("buy, Cart", ["buy", "cart"]):
        assert read(tmp_path, text, events=events).users == ["2", "3"]
    with pytest.raises(NbkitError, match=r"(?s)no event 'sale'.*'buy'"):
        read(tmp_path, text, events="sale")


def test_an_event_column_can_be_named_and_may_be_the_item(tmp_path):
    text = "user,item,kind\n1,7,1\n2,7,4\n"
    with pytest.raises(NbkitError, match="event_column="):
        read(tmp_path, text, events=4)
    assert read(tmp_path, text, events=4, event_column="kind").users == ["2"]
    assert read(tmp_path, "user,event\n1,opera\n").items == ["opera"]


def test_with_no_header_a_missing_rating_or_a_spelled_date_hides_no_column(tmp_path):
    text = "1,7,4e0,31 Jan 2024\n1,8,n/a,2-Feb-24\n2,7,1,3 March 2024\n"
    data = read(tmp_path, text, min_rating=2)
    assert (pairs(data), list(data.times_of(data.train))) == ({("1", "7")}, [1706659200])


def test_with_no_header_the_other_order_is_offered(tmp_path):
    assert "user_column=2 and item_column=1" in said(read(tmp_path, ROWS))
    assert read(tmp_path, ROWS, user_column=2, item_column=1).users == ["7", "8"]


@pytest.mark.parametrize("header", ["", "user,item,rating\n", "user,item,rating,\n"])
@pytest.mark.parametrize("ends", ["100", "010", "001", "110", "011", "020", "121"])
def test_some_rows_may_end_in_a_separator(tmp_path, header, ends):
    lines = (line + "," * int(count) + "\r\n" for line, count in zip(ROWS.split(), ends))
    assert pairs(read(tmp_path, header + "".join(lines), min_rating=3)) == PAIRS


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize(
    "above",
    [
        "# Directed graph, 2 users, 2 items\n# Nodes: 4 Edges: 3\n# FromNodeId\tToNodeId\n",
        "% bip weighted\n% 3 2 2\n",
        "# user,item,rating\n",
        "#\n" * 60,
    ],
)
def test_comments_above_the_data_are_skipped(tmp_path, above, separator):
    assert pairs(read(tmp_path, (above + ROWS).replace(",", separator))) == PAIRS


def test_a_header_in_a_comment_counts(tmp_path):
    assert read(tmp_path, "# Export\n# item user rating\n" + ROWS.replace(",", " ")).items == [
        "1",
        "2",
    ]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("2,2\n" + ROWS, "a.csv"),
        ('Export\n{"user":1,"item":[7,8]}\n{"user":2,"item":7}\n', "a.jsonl"),
    ],
)
def test_other_lines_above_the_data_can_be_skipped(tmp_path, text, name):
    with pytest.raises(NbkitError, match="skip_lines="):
        read(tmp_path, text, name)
    assert pairs(read(tmp_path, text, name, skip_lines=1)) == PAIRS


@pytest.mark.parametrize(
    ("train", "test"),
    [("u1.base", "u1.test"), ("a.train", "a.test"), ("a.train.rating", "a.test.rating")],
)
def test_a_fold_is_a_given_split(tmp_path, train, test):
    saved(tmp_path, ROWS, train)
    saved(tmp_path, "2,8,5\n", test)
    saved(tmp_path, "7|Tea|x\n8|Jam|y\n", "u.item")

    data = load_dataset(tmp_path)

    assert (pairs(data, data.train), pairs(data, data.test)) == (PAIRS, {("2", "8")})
    assert data.item_names == ["Tea", "Jam"]


def test_the_latest_rating_of_a_pair_counts(tmp_path):
    text = "user,item,rating,t_dat\na,x,1,9\na,x,5,2\na,y,1,3\na,y,5,4\nb,x,5,1\nb,x,1,1\n"
    assert pairs(read(tmp_path, text, min_rating=4)) == {("a", "y"), ("b", "x")}

    undated = text.replace("t_dat", "when")
    assert "Kept 3 interactions rated both above and below" in said(
        read(tmp_path, undated, min_rating=4)
    )
    assert len(pairs(read(tmp_path, undated, min_rating=4, time_column="when"))) == 2


@pytest.mark.parametrize(
    ("days", "words"),
    [("01/02/2024 03/02/2024", "could be day-first"), ("2024-01-31 soon", "'soon' .* not a date")],
)
def test_doubtful_dates_do_not_turn_the_default_split_into_a_random_one(tmp_path, days, words):
    path = saved(
        tmp_path, "user,item,date\na,x,{}\na,y,{}\nb,x,\nb,z,\nc,y,\nc,z,\n".format(*days.split())
    )
    with pytest.raises(NbkitError, match=f'(?s){words}.*split="random"'):
        load_dataset(path)
    assert "Read no times" in said(load_dataset(path, split="random"))
    assert "Read no times" in said(load_dataset(saved(tmp_path, "user,item,time\na,x,10:30\n")))


@pytest.mark.parametrize("title", ['The "Lost" Map', 'Say "No"; Say C:\\'])
def test_quotes_after_a_backslash_are_refused_until_the_option_is_given(tmp_path, title):
    escaped = title.replace("\\", "\\\\").replace('"', '\\"')
    saved(tmp_path, "user;item\n1;7\n1;8\n", "ratings.csv")
    names = saved(tmp_path, f'"item";"title"\n"7";"Tea"\n"8";"{escaped}"\n', "books.csv")

    assert "backslash_escapes=True" in said(load_dataset(tmp_path))
    with pytest.raises(NbkitError, match=r"(?s)line 3.*backslash_escapes=True"):
        load_dataset(tmp_path, names=names)
    assert load_dataset(tmp_path, backslash_escapes=True).item_names == ["Tea", title]


def test_a_backslash_in_an_ordinary_csv_is_text(tmp_path):
    data = read(tmp_path, 'user,item\na,"C:\\"\nb,"\\""x"\n')
    assert data.items == ["C:\\", '\\"x']


def test_counts_above_the_data_name_the_lines_to_skip(tmp_path):
    text = "2\n3\n" + ROWS.replace(",", "\t")
    with pytest.raises(NbkitError, match="skip_lines=2"):
        read(tmp_path, text)
    assert pairs(read(tmp_path, text, skip_lines=2)) == PAIRS


def test_data_in_several_files_says_how_to_bring_them_together(tmp_path):
    with pytest.raises(NbkitError, match=r"join the two tables.*order_id"):
        read(tmp_path, "order_id,user_id,hour\n1,7,9\n", "a.part1.inter")
    saved(tmp_path, ROWS, "a.part2.inter")
    with pytest.raises(NbkitError, match="rename them: train, valid and test"):
        load_dataset(tmp_path)


def test_plays_are_a_type_of_event(tmp_path):
    text = "1,Go,purchase,1.0\n1,Go,play,14.0\n2,Go,purchase,1.0\n"
    assert read(tmp_path, text, events="play").users == ["1"]


def test_outside_samples_give_their_counts_and_columns():
    cases = json.loads(shared("faults/expected.json").read_text())["files"]
    cases["mind-behaviors.tsv"] = cases["mind-behaviors.tsv"]["history_only"]
    suggested = {
        "mind-behaviors.tsv": "--user-column 2 --item-column 4 --item-separator space",
        "amazon2018-ratings-only.csv": "--user-column 2 --item-column 1",
    }
    for name, case in cases.items():
        found = here("data", shared(f"faults/files/{name}"), *suggested.get(name, "").split())
        columns = found["read_as"].get("columns", {})
        assert "name" not in columns, name
        if "pairs" in case:
            counts = [found[key] for key in ("users", "items", "interactions")]
            assert counts == [case[key] for key in ("users", "items", "pairs")], name
        for role in ("user", "item", "rating", "time"):
            if columns and role in case.get("columns", {}):
                assert str(columns.get(role)) == str(case["columns"][role]), name
