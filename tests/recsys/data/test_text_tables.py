"""Text tables as people save them: the same pairs, or a message that names cause and fix."""

import csv
import io
from datetime import datetime, timedelta, timezone

import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nbkit import NbkitError, load_dataset
from nbkit.recsys.data.tables import dates, values
from support.data import pairs, read, saved

CLEAN = "user,item,rating\nann,tea,5\nann,007,2\nbo,tea,4\n"
PAIRS = {("ann", "tea"), ("ann", "007"), ("bo", "tea")}

ids = st.text("ab07 ,;:|\t\n\"'.é茶=", min_size=1, max_size=10).filter(lambda s: s == s.strip())


@given(
    rows=st.lists(st.tuples(ids, ids, st.integers(2, 5), ids), min_size=1, max_size=8),
    order=st.permutations(range(4)),
    header=st.sampled_from(
        ["user item rating x", "用户ID 商品编号 评分 备注", "UserId SKU Stars x"]
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n", "\n \n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Orders, March\n\n", "Report\nUser: admin\n"]),
)
def test_any_way_of_saving_a_table_gives_its_pairs(
    tmp_path, rows, order, header, separator, quoting, newline, encoding, title
):
    text = title
    for row in [header.split(), *rows, ("u", "i", 5, "")]:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow([row[n] for n in order])
        text += line.getvalue().removesuffix("\r\n") + newline

    data = read(tmp_path, text.encode(encoding), min_rating=3)

    assert pairs(data) == {("u", "i")} | {row[:2] for row in rows if row[2] >= 3}


@given(
    start=st.sampled_from(["", "user,item\n", "user,item,rating,date,title\n", "1 2 3\n", '{"']),
    pieces=st.lists(
        st.sampled_from([*'ab01,,,;\t "\n\n\r\0{}[]é', "::", "1/2/03", "4.5", "user"]).map(
            str.encode
        )
        | st.binary(max_size=2),
        max_size=40,
    ),
    options=st.sampled_from([{}, {"split": "last"}, {"min_rating": 1}, {"header_line": 0}]),
)
def test_any_bytes_are_read_or_refused(tmp_path, start, pieces, options):
    try:
        data = load_dataset(saved(tmp_path, start.encode() + b"".join(pieces)), **options)
    except NbkitError:
        return
    assert data.train.getnnz(axis=0).all()
    assert data.train.getnnz(axis=1).all()
    assert all(text and text == text.strip() for text in [*data.users, *data.items])


@given(st.lists(st.sampled_from(["a,x\n", "b,y\n", '"c",z\n', *'ab,," \n', "\r\n"]), max_size=14))
def test_what_is_read_from_a_mangled_file_is_what_the_csv_module_reads(tmp_path, pieces):
    body = "u,i\n" * 20 + "".join(pieces)
    assume(', "' not in body)  # we skip those blanks
    rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(body, newline=""))]
    rows = [row if any(row[2:]) else row[:2] for row in rows]  # separators may end a row
    try:
        data = read(tmp_path, "user,item\n" + body)
    except NbkitError:
        assert '"' in body or any(len(row) > 2 for row in rows)
    else:
        assert pairs(data) == {tuple(row) for row in rows if len(row) == 2 and all(row)}
        assert data.notes[1:] or all(len(row) == 2 and all(row) for row in rows if any(row))


@given(st.lists(st.lists(st.text("a0é\0", max_size=5), max_size=6), min_size=1, max_size=3))
def test_short_texts_packed_into_integers_come_back_whole(chunks):
    cells = pa.chunked_array([pa.array(["skipped", *chunk])[1:] for chunk in chunks])
    codes, distinct = values.encoded(cells)
    assert distinct.take(codes).to_pylist() == cells.to_pylist()
    assert len(distinct) == len(set(cells.to_pylist()))


def shopping(words):
    return "user,item\n" + "".join(f"u{n},{word}\n" for n in range(8) for word in words.split())


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Müsli Léon £5 it\u2019s señor Ärger"),
        ("cp1252", "Müsli Käse Brötchen"),  # each accent and the next letter are valid GBK too
        ("gbk", "绿茶 紫砂壶 张三 苹果iPhone 朱镕基"),
        ("gb18030", "绿茶 紫砂壶 张三 苹果🍎"),
        ("big5", "綠茶 紫砂壺 運動鞋"),
        ("shift_jis", "緑茶 りんご 東京タワー"),
        ("euc_kr", "사과 우유 커피 바나나"),
        ("cp1251", "Чашка Яблоко Молоко"),
    ],
)
def test_legacy_encodings_are_told_apart(tmp_path, encoding, words):
    data = read(tmp_path, shopping(words).encode(encoding))

    assert set(data.items) == set(words.split())
    assert f"{words.split()[0]}'. If not, give encoding=" in data.notes[0]


def test_one_foreign_word_far_down_decides_and_a_stray_line_garbles_nothing(tmp_path):
    plain = "user,item\n" + "a,x\n" * 50_000
    assert read(tmp_path, (plain + "b,Crème\n").encode("cp1252")).items == ["x", "Crème"]
    mixed = ("user,item\n" + "a,Crème\n" * 1000).encode() + "b,Thé\n".encode("cp1252")
    with pytest.raises(NbkitError, match="line 1002: this is not utf-8"):
        read(tmp_path, mixed)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-32", "绿茶 Müsli"),
        ("cp874", "สวัสดีครับ ยินดีต้อนรับ"),
    ],
)
def test_other_encodings_are_refused_until_they_are_named(tmp_path, encoding, words):
    content = shopping(words).encode(encoding)
    with pytest.raises(NbkitError, match="Give encoding="):
        read(tmp_path, content)
    assert set(read(tmp_path, content, encoding=encoding).items) == set(words.split())


def test_utf8_is_read_as_such_however_unlike_prose_it_is(tmp_path):
    rows = {("hG7b0Mt-nEbXx5QzbzE6", "苹果iPhone"), ("qVc8ODYU5SZjKXVBgXdI", "绿茶"), ("0", "★é")}
    data = read(tmp_path, "user,item\n" + "".join(f"{user},{item}\n" for user, item in rows))
    assert (pairs(data), data.notes) == (rows, [])


@pytest.mark.parametrize("encoding", ["big5", "utf-8"])
def test_a_names_file_may_share_the_named_encoding_or_not(tmp_path, encoding):
    names = saved(tmp_path, "item,name\n綠茶,龍井茶\n".encode(encoding), "names.csv")
    data = read(tmp_path, "user,item\na,綠茶\n".encode("big5"), encoding="big5", names=names)
    assert data.item_names == ["龍井茶"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.replace("\n", "\r\r\n"), ""),
        (CLEAN.replace(",", "::"), ""),
        (CLEAN.replace(",", "\uff0c"), ""),
        (CLEAN.replace(",", "  \t"), ""),
        (CLEAN.replace(",", " , "), ""),
        (CLEAN.replace(",tea", ', "tea"'), ""),
        (CLEAN.replace("\n", ",\n").replace("rating,", "rating"), ""),
        (CLEAN.replace("rating", "rating,"), ""),
        (CLEAN + ",,\n,\n  \n", ""),
        ("sep=;\n" + CLEAN.replace(",", ";"), "header on line 2"),
        (f"```csv\n{CLEAN}```\n", "Skipped 1 line of one field, such as '```'"),
        (CLEAN + "Total,3,11\n", "1 row of totals (at line 5)"),
        (CLEAN + "\ufeff" + CLEAN, "repeating the header (at line 5)"),
        (CLEAN.replace("bo", "bo\0"), "1 NUL"),
        (CLEAN.partition("\n")[2], "no header"),
        ("My ratings\n" + CLEAN.partition("\n")[2], "begins on line 2"),
        (CLEAN.replace("user,item", "wer,was"), "Took column wer as the user"),
        (CLEAN.replace("item", "title"), "Took column title as the item"),
        (CLEAN.replace(",5", ',"5\n"') + "\n \ncy,,1\n", "no item in column item (at line 8)"),
    ],
)
def test_an_untidy_file_gives_the_clean_pairs_and_says_what_it_did(tmp_path, text, said):
    data = read(tmp_path, text)
    assert pairs(data) == PAIRS
    assert said in " ".join(data.notes)


@pytest.mark.parametrize(
    ("text", "words", "fix"),
    [
        ("ann,tea\nbo,jam\n", "line 1 may be a header", {"header_line": 0}),
        ("1 2 3\n4 5 6\n", "may be all items", {"layout": "table"}),
        ("1 2 3\n1 4\n1 5 6\n", "line 2: 2 fields", {"layout": "lists"}),
        ("user#item\na#x\nb#y\n", "one column", {"separator": "#"}),
        ("client,buyer,item\na,b,x\nc,d,y\n", "'client' or 'buyer'", {"user_column": "Buyer"}),
        ("user,p,q\na,x,y\nb,y,x\n", "no column known as the item", {"item_column": 3}),
        ("user,1,2\n7,5,3\n8,4,3\n", "no column known as the item", {"item_column": "2"}),
        ("1,2010-01-02,7\n2,2010-01-03,8\n", "has no header", {"item_column": 3}),
        ("user,item\na,x\nb,y".encode("utf-16-le"), "not plain", {"encoding": "utf-16-le"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, text, words, fix):
    (option,) = fix
    with pytest.raises(NbkitError, match=f"(?s){words}.*{option}="):
        read(tmp_path, text)
    assert len(read(tmp_path, text, **fix).users) == (1 if fix.get("layout") == "lists" else 2)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", {}, "is empty"),
        (CLEAN + "cy,te", {}, "line 5: 2 fields where the header has 3"),
        (CLEAN + "(more)\n" * 11, {"separator": ","}, "line 5: 1 field"),
        (CLEAN + "cy;tea;5\n", {}, "line 5: 1 field"),
        (CLEAN + "cy,9.78E+12,5\n", {}, "line 5: .* in column item is an ID that a spreadsheet"),
        (CLEAN + "1E+15,tea,5\n", {}, "line 5: .* in column user is an ID that a spreadsheet"),
        ('user,item\na,"x\nb,y\nc,z\n', {}, "line 2: a quote is opened"),
        ('user,item\na,"7 plate\nb,y\nc,"z"\n', {}, "line 2: a quote is opened"),
        ("user,item\na,x,\nb,y,z\nc,x,\n", {}, "line 3: 3 fields where the header has 2"),
        (
            "user,item\na,绿茶\nb,茶".encode()[:-1],
            {"encoding": "utf-8"},
            "line 3: this is not utf-8",
        ),
        (CLEAN + "cy,tea,good\n", {"min_rating": 1}, "line 5: 'good' in column rating"),
        (CLEAN, {"min_rating": 6}, "No interaction is left.*3 rows below 6"),
        ("user,item\na,x\n", {"min_rating": 1}, "rating_column="),
        (CLEAN, {"split": "time"}, "time_column="),
        (CLEAN, {"split": "given"}, "split_column="),
        (CLEAN, {"user_column": "who"}, "(?s)no column 'who'.*'user', 'item', 'rating'"),
        (CLEAN, {"user_column": 2, "item_column": 2}, "both the user and the item"),
        (CLEAN, {"core": 3}, "Lower core="),
        (CLEAN, {"core": 0}, "core cannot be 0"),
        (CLEAN, {"encoding": "hex"}, "encoding cannot be"),
        (CLEAN, {"test_share": 0.5}, "no effect"),
        (CLEAN, {"user_col": "x"}, "Did you mean user_column"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, options, words):
    with pytest.raises(NbkitError, match=words):
        read(tmp_path, text, **options)


def test_quotes_in_a_tab_file_that_does_not_quote_are_text(tmp_path):
    data = read(tmp_path, 'user\titem\na\t"Heroes" live\nb\t"7 plate\n')
    assert data.items == ['"7 plate', '"Heroes" live']


def test_accents_are_one_id_and_other_likenesses_are_pointed_out(tmp_path):
    data = read(tmp_path, "user,item\nzoë,501\nzoe\u0308,501.0\nNULL,7\n")
    assert data.users == ["zoë", "NULL"]
    for said in ("user IDs: 'NULL'", "'501' and '501.0'"):
        assert said in " ".join(data.notes)


@pytest.mark.parametrize(
    ("cells", "kept"),
    [
        (["4,5", "3,9", "1.250,5"], "ac"),
        (["4.5", "1,250.5", "n/a"], "ab"),
        (["\uff14", "1 250", "#DIV/0!"], "ab"),
        (["4e0", "3.999", "0.5"], "a"),
    ],
)
def test_numbers_in_any_spelling_meet_the_threshold(tmp_path, cells, kept):
    text = "user;item;rating\n" + "".join(f"{u};x;{cell}\n" for u, cell in zip("abc", cells))
    assert read(tmp_path, text, min_rating=4).users == list(kept)


def test_a_mark_that_may_be_decimal_or_thousands_is_not_guessed(tmp_path):
    text = "user;item;quantity\na;x;1.250\nb;x;7\n"
    with pytest.raises(NbkitError, match=r"(?s)line 2: '1.250'.*decimal="):
        read(tmp_path, text, min_rating=5)
    assert read(tmp_path, text, min_rating=5, decimal=",").users == ["a", "b"]
    assert read(tmp_path, text, min_rating=5, decimal=".").users == ["b"]


@pytest.mark.parametrize(("no", "yes"), [("0", "1"), ("-1", "1"), ("False", "TRUE")])
def test_negative_labels_are_dropped_and_the_offered_setting_keeps_them(tmp_path, no, yes):
    text = f"user,item,clicked\na,x,{yes}\nb,x,{no}\n"
    data = read(tmp_path, text)
    offered = float(data.notes[0].split("min_rating=")[1].split()[0])
    assert (data.users, read(tmp_path, text, min_rating=offered).users) == (["a"], ["a", "b"])


def test_unused_ratings_are_said_to_be_unused(tmp_path):
    assert "not used" in read(tmp_path, CLEAN).notes[0]


def times(cells, order="auto"):
    return list(dates.times(values.Column("date", pa.chunked_array([cells]), str), order, "auto"))


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%Y%m%d %H:%M:%S"),
        *("%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d-%b-%y %H:%M:%S", "%Y年%m月%d日 %X"),
        *("%B %d, %Y at %X UTC", "%a %b %d %X +0000 %Y"),
    ],
)
@given(st.lists(st.integers(0, 2 * 10**9), max_size=4))
@settings(max_examples=settings().max_examples // 4 + 1)  # for each spelling
def test_dates_in_any_spelling_are_the_same_moments(spelling, seconds):
    seconds = [*seconds, 1706700000]  # a 31st, which tells the day from the month
    moments = [datetime.fromtimestamp(second, timezone.utc) for second in seconds]
    assert times([moment.strftime(spelling) for moment in moments]) == seconds


def test_zones_count_and_doubtful_dates_stop():
    east = datetime(2024, 1, 2, 15, tzinfo=timezone(timedelta(hours=8))).timestamp()
    assert times(["2024/1/2 下午3:00 +08:00", "2024-01-02 07:00"]) == [east, east]
    odd = ["2024/1/1 24:00", "2 Jan 2024 0:00 AM", "2024/1/2 08:00+08", "2024/1/1 23:59:59,5"]
    assert times(odd) == [1704153600] * 3 + [1704153599.5]
    assert times(["01/02/2024"], "day-first") == times(["2024-02-01"])
    for cells, words in (
        (["01/02/03"], "year-first or day-first or month-first"),
        (["13/01/2024", "01/13/2024"], "not a date like the others"),
        (["2024-01-02 10:00 CST"], "not a date"),
        (["10:30"], "not a date"),
        (["30/02/2024"], "not a date"),
        (["2024/1/2 25:00"], "not a date"),
    ):
        with pytest.raises(NbkitError, match=words):
            times(cells)


def test_one_line_in_another_encoding_is_named_and_garbles_no_other(tmp_path):
    rows = "user,item\n" + "".join(f"u{n},café {n}\n" for n in range(20))
    (tmp_path / "orders.csv").write_bytes(rows.encode() + "u1,crème\n".encode("cp1252"))

    with pytest.raises(NbkitError, match=r"line 22.*not utf-8"):
        load_dataset(tmp_path / "orders.csv")
