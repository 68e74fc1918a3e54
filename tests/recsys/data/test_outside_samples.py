"""Outside samples and real data sets, and the reports of the peers' users that they reproduce."""

import json
import re

import pytest

from nbkit import NbkitError, load_dataset
from support import here, shared
from support.data import pairs

# What must be said of each sample. Reports: 1 is samples 01 and 02; 2 is 05, 06 and 18; 3 is 09;
# 4 is 08 and 21; 5 and 6 are 13 and 17; 7 is 03; 8 is 14; 15 is 20; 16 is 04 and 12.
SAID = {
    3: "2 test items and 1 test user do not occur in train.*not counted as misses",
    4: "2 test interactions also in train",
    6: "gb18030.*用户",
    9: "cp1252.*Müsli",
    10: r"header on line 4.*no item in column product \(at line 10",
    12: "Merged 3 repeated",
    13: "'bot' has every item, so has no negatives",
    16: "CustomerID.*StockCode.*1 row with no user.*1 row with a negative quantity",
    17: "7 rows with zeros in column label.*not positives; --min-rating 0",
    19: "read as user, item, weight",
    21: "line 3: 4 fields where the header has 3.*'salt', ' pepper and oil'",
    22: "a header but no rows",
    23: "Git LFS pointer, not the data.*git lfs pull",
    24: "XML .*error page, not a zip.*AccessDenied.*Download it again",
    25: "No user has 2 or more items, so nothing can be held out",
}
FILTERS = {"rating_at_least_7": 7, "rating_at_least_4": 4, "quantity_positive": 1, "label_is_1": 1}


def case(number):
    cases = json.loads(shared("inputs/expected.json").read_text())["cases"]
    name = next(name for name in cases if name.startswith(f"{number:02}-"))
    assert bool(cases[name]["must_report"]) == (number in SAID or number == 15)
    return shared(f"inputs/{name}"), cases[name]


def counts(found):
    return {key: found[key] for key in ("users", "items", "interactions")}


@pytest.mark.parametrize("number", range(1, 5))
def test_folders_as_people_save_them(number):
    path, expected = case(number)

    data = load_dataset(path)

    for matrix, wanted in ((data.train, expected["train"]), (data.test, expected["test_rankable"])):
        users, items = map(set, zip(*pairs(data, matrix)))
        assert {"users": len(users), "items": len(items), "interactions": matrix.nnz} == wanted
    assert re.search(SAID.get(number, "^$"), " ".join(data.notes))


@pytest.mark.parametrize("number", [*range(5, 21), 25])
def test_tables_as_people_save_them(number, capsys):
    path, expected = case(number)
    how = expected["read_as"]

    settled = {"dates": "day-first"} if number == 15 else {}

    found = here("data", path, *(f"--dates={order}" for order in settled.values()))

    assert counts(found) == counts(expected["filtered"]["label_is_1"] if number == 17 else expected)
    assert found["rows"] == expected["rows"]
    assert re.search(SAID.get(number, ""), capsys.readouterr().out, re.DOTALL)
    encoding = how["encoding"].replace("gbk", "gb18030").removesuffix("-sig")
    assert found["read_as"]["encoding"].removesuffix("-le") == encoding
    assert found["read_as"]["separator"] == how["separator"]
    assert found["read_as"]["header_line"] == how["lines_before_data"]
    by_number = {key: how[key] + 1 for key in ("user_column", "item_column")}
    assert pairs(load_dataset(path, **settled)) == pairs(load_dataset(path, **settled, **by_number))
    for name, wanted in expected.get("filtered", {}).items():
        assert counts(here("data", path, "--min-rating", FILTERS[name])) == wanted


@pytest.mark.parametrize(
    ("number", "split", "words"),
    [
        *((number, "auto", SAID[number]) for number in range(21, 25)),
        *(
            (15, split, "could be day-first or month-first.*dates=.day")
            for split in ("auto", "time")
        ),
        (25, "random", "no user has 2 or more items, so nothing can be held out"),
    ],
)
def test_what_must_be_refused(number, split, words):
    with pytest.raises(NbkitError, match=f"(?s){words}"):
        load_dataset(case(number)[0], split=split)


def test_ids_and_names_come_back_as_typed():
    assert load_dataset(case(6)[0]).item_names == ["龙井茶", "紫砂壶", "月饼,五仁", "保温杯"]
    assert set(load_dataset(case(11)[0]).users) == {"007", "07", "7", "NA", "None"}
    assert "18446744073709551617" in load_dataset(case(14)[0]).users


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "sizes", "parts"),
    [
        ("gowalla", {}, (29858, 40981, 1027370), (810128, 0, 217242)),
        ("online-retail", {}, (4074, 3145, 264514), (188648, 24569, 51297)),
        ("movietweetings", {"core": 5, "split": "none"}, (4333, 2414, 68055), (68055, 0, 0)),
        ("lastfm", {}, (1880, 4489, 52668), (42135, 0, 10489)),
    ],
)
def test_real_sets_load_as_they_stand(name, options, sizes, parts):
    data = load_dataset(shared(f"data/{name}"), **options)

    assert tuple(counts(data.reading).values()) == sizes
    assert tuple(data.summary()[part] for part in ("train", "validation", "test")) == parts
    names = dict(zip(data.items, data.item_names))
    assert names.get("85123A", "WHITE HANGING").startswith("WHITE HANGING")
    assert names.get("0111161", "The Shawshank").startswith("The Shawshank")
