"""Every format gives the same data; archives, limits, names, and the data command."""

import bz2
import gzip
import io
import json
import lzma
import struct
import sys
import tarfile
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

from nbkit import NbkitError, load_dataset
from nbkit.commands import run
from nbkit.display.report import Report, Table
from nbkit.host import Host
from nbkit.recsys.data.readers import limits
from support import here
from support.data import pairs, read, saved, zipped

FRAME = pd.DataFrame(
    {
        "customer_id": [501, 501, 501, 7, 7, 8, 9],
        "sku": ["007", "茶", "x", "007", "茶", "x", "茶"],
        "title": ["Bond", "Tea", "Ex", "Bond", "Tea", "Ex", "Tea"],
        "rating": [5, 4.5, 1, 4, 4, 5, 5],
        "date": pd.to_datetime([f"2024-01-{day:02}" for day in (20, 3, 25, 1, 14, 2, 2)]),
    }
)
CSV = FRAME.to_csv(index=False).encode()


def written(method, **options):
    file = io.BytesIO()
    method(file, **options)
    return file.getvalue()


def tarred(content, name="../../outside/data.csv"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        link, member = tarfile.TarInfo("ratings.csv"), tarfile.TarInfo(name)
        link.type, link.linkname, member.size = tarfile.SYMTYPE, "../elsewhere.csv", len(content)
        archive.addfile(link)
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def xlsb(path, cells):
    """The least that calamine opens. A record of MS-XLSB is its type, its length and its fields."""

    def record(kind, layout="", *fields, texts=()):
        body = struct.pack(f"<{layout}", *fields)
        body += b"".join(struct.pack("<I", len(text)) + text.encode("utf-16-le") for text in texts)
        return kind + bytes([len(body)]) + body

    sheet = [record(b"\x94\1", "4I", 0, 1, 0, 1), record(b"\x91\1")]  # its size; its cells begin
    for (row, column), text in cells.items():
        sheet += [record(b"\0", "I13x", row), record(b"\6", "I4x", column, texts=[text])]
    link = '<Relationships><Relationship Id="r" Type="{}" Target="{}"/></Relationships>'
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
    book = record(b"\x9c\1", "2I", 0, 1, texts=["r", "S"]) + record(b"\x90\1") + record(b"\x84\1")
    members = {
        "_rels/.rels": link.format(kinds + "officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": link.format(kinds + "worksheet", "worksheets/s.bin"),
        "xl/workbook.bin": book,
        "xl/worksheets/s.bin": b"".join(sheet) + record(b"\x92\1"),
    }
    return zipped(path, members)


FILES = {
    "csv": lambda: CSV,
    "gzip": lambda: gzip.compress(CSV),
    "bz2": lambda: bz2.compress(CSV),
    "xz": lambda: lzma.compress(CSV),
    "zstd": lambda: pa.compress(CSV, "zstd", asbytes=True),
    "zip": lambda: zipped(
        io.BytesIO(), {"a/b.csv.gz": gzip.compress(CSV), "README.txt": "?"}
    ).getvalue(),
    "tar": lambda: tarred(CSV),
    "jsonl": lambda: FRAME.to_json(orient="records", lines=True, date_format="iso").encode(),
    "json": lambda: FRAME.to_json(orient="records", indent=1, date_format="iso").encode(),
    "parquet": lambda: written(FRAME.to_parquet),
    "xlsx": lambda: written(FRAME.to_excel, startrow=2, startcol=1, engine="openpyxl"),
}
IN_MEMORY = {
    "pandas": lambda: FRAME,
    "floats": lambda: FRAME.astype({"customer_id": float, "sku": "category"}),
    "index": lambda: FRAME.set_index(["customer_id", "sku"]),
    "zoned": lambda: FRAME.assign(date=FRAME.date.dt.tz_localize("UTC")),
    "days": lambda: FRAME.assign(date=FRAME.date.dt.date),
    "arrow": lambda: pa.Table.from_pandas(FRAME),
    "dict": lambda: FRAME.to_dict("list"),
}


@pytest.mark.parametrize("kind", [*FILES, *IN_MEMORY])
def test_every_format_gives_the_same_split_and_names_and_writes_nothing(tmp_path, kind):
    (folder := tmp_path / "a/b").mkdir(parents=True)
    source = saved(folder, FILES[kind](), "download") if kind in FILES else IN_MEMORY[kind]()
    before = set(tmp_path.rglob("*"))

    data = load_dataset(source, min_rating=4, split="last")

    assert pairs(data, data.test) == {("501", "007"), ("7", "茶")}
    assert pairs(data, data.train) == {("501", "茶"), ("7", "007"), ("8", "x"), ("9", "茶")}
    assert dict(zip(data.items, data.item_names)) == {"007": "Bond", "茶": "Tea", "x": "Ex"}
    assert not data.benchmark
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("kind", ["gzip", "bz2", "xz", "zstd", "zip", "tar", "parquet", "xlsx"])
def test_a_file_cut_short_is_refused(tmp_path, kind):
    content = FILES[kind]()
    for length in np.linspace(1, len(content) - 1, 25).astype(int):
        with pytest.raises(NbkitError):
            read(tmp_path, content[:length])


@pytest.mark.parametrize(
    "kind", ["gzip", "tar", "jsonl", "parquet", pytest.param("xlsx", marks=pytest.mark.slow)]
)
def test_a_changed_byte_never_crashes(tmp_path, kind):
    content, rng, refused = FILES[kind](), np.random.RandomState(0), 0
    for at in rng.randint(len(content), size=60):
        try:
            data = read(tmp_path, content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        except NbkitError:
            refused += 1
        else:  # the other two have no checksum
            assert kind in ("jsonl", "parquet") or pairs(data) == pairs(load_dataset(FRAME))
    assert refused


def test_a_pyarrow_that_unpickles_is_given_no_parquet(tmp_path, monkeypatch):
    content = FILES["parquet"]()
    monkeypatch.setattr(pa, "__version__", "14.0.0")
    with pytest.raises(NbkitError, match=r"pyarrow>=14\.0\.1"):
        read(tmp_path, content)


def test_json_keeps_numbers_as_typed_and_reaches_into_objects(tmp_path):
    lines = '{"user":{"id":18446744073709551617},"item":1.50}\n\n{"user":{"id":"a"},"item":7}\n'
    assert pairs(read(tmp_path, lines)) == {("18446744073709551617", "1.50"), ("a", "7")}
    for fault, words in (("{oops}", "line 4: this is not JSON"), ('{"item":[[1]]}', "nested")):
        with pytest.raises(NbkitError, match=words):
            read(tmp_path, lines + fault)


def test_a_json_key_counts_however_late_it_first_comes(tmp_path):
    lines = '{"user":1,"item":7}\n' * 2000 + '{"user":2,"item":8,"clicked":0}\n'
    assert pairs(read(tmp_path, lines)) == {("1", "7")}


def test_frames_with_gaps_mixed_types_and_no_names():
    frame = pd.DataFrame([[1.0, 7], [np.nan, "a"], [2.0, 2**70], [3.0, None]])
    assert pairs(load_dataset(frame)) == {("1", "7"), ("2", str(2**70))}
    with pytest.raises(NbkitError, match=r"row 1: .* too large to have kept all its digits"):
        load_dataset({"user": [2.0**53], "item": ["x"]})
    with pytest.raises(NbkitError, match="a DataFrame or a scipy sparse matrix"):
        load_dataset(np.ones((2, 2)))


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.coo_matrix, sp.csc_array, sp.lil_matrix])
def test_a_matrix_keeps_its_numbers_as_ids(kind):
    matrix = kind(np.array([[0, 5, 1], [0, 0, 0], [0, 4, 0]]))
    assert pairs(load_dataset(matrix)) == {("0", "1"), ("0", "2"), ("2", "1")}
    assert load_dataset(matrix, min_rating=4, names={1: "One"}).item_names == ["One"]
    with pytest.raises(NbkitError, match="user_column= has no effect"):
        load_dataset(matrix, user_column=1)


def test_the_sheet_with_the_table_is_found_or_asked_for(tmp_path, monkeypatch):
    rows = [["user", "item"], [1, "x"], [None, "y"]]
    data = read(tmp_path, workbook(notes=[["Read me"]], shop=[["sku", "title"]], march=rows))
    assert (pairs(data), data.reading["read_as"]["sheet"]) == ({("1", "x")}, "march")
    assert "at row 3" in data.notes[0]

    two = workbook(march=rows, april=[rows[0], [2, "z"]])
    with pytest.raises(NbkitError, match=r"(?s)'march', 'april'.*sheet="):
        read(tmp_path, two)
    assert read(tmp_path, two, sheet="april").items == ["z"]
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(NbkitError, match="pip install python-calamine"):
        read(tmp_path, two)


@pytest.mark.parametrize(
    "members",
    [
        {
            "ratings.dat": "1::7::5\n2::8::4\n",
            "movies.dat": "7::Léa & Zoë::Crime\n8::Up::\n",
            "users.dat": "",
        },
        {"u.data": "1\t7\t5\t881250949\n1\t8\t4\t881250950\n", "u.item": "7|Léa & Zoë|x\n8|Up|y\n"},
        {
            "a.inter": "user_id:token\titem_id:token\n1\t7\n2\t8\n",
            "a.item": "item_id:token\tmovie_title:token_seq\n8\tUp\n7\tLéa & Zoë\n",
        },
        {
            "part-0.csv": "user,item\n1,7\n",
            "part-1.csv": "item,user\n8,2\n",
            "items.csv": "name,id\nLéa & Zoë,7\nUp,8\n",
        },
        {
            "x_train.csv": "user,item\n1,7\n2,8\n",
            "x_test.csv": "user,item\n1,8\n",
            "products.csv": "item,name\n7,Léa & Zoë\n8,Up\n",
        },
    ],
)
def test_a_folder_as_it_is_published_has_its_names(tmp_path, members):
    for name, text in members.items():
        saved(tmp_path, text.encode("latin-1"), name)
    data = load_dataset(tmp_path)
    assert (data.items, data.item_names) == (["7", "8"], ["Léa & Zoë", "Up"])


def test_a_folder_is_not_guessed_at(tmp_path):
    saved(tmp_path, "user,item\n1,7\n", "march.csv")
    saved(tmp_path, "item,price\n7,3\n", "items.csv")
    data = load_dataset(tmp_path)
    assert data.item_names == ["7"]
    assert "Read no names" in data.notes[0]

    saved(tmp_path, CSV, "april.csv")
    with pytest.raises(NbkitError, match=r"(?s)more than one file.*april.csv"):
        load_dataset(tmp_path)


def test_names_come_from_a_table_or_the_commonest_in_a_column(tmp_path):
    text = "user,item,name\na,x,Ann\nb,x,Bo\nc,x,Bo\na,y,Ann\nb,y,Dora\n"
    assert read(tmp_path, text).item_names == ["x", "y"]
    assert read(tmp_path, text, name_column="name").item_names == ["Bo", "Ann"]

    table = saved(tmp_path, "de,item,fr\nTee,x,Thé\n", "labels.csv")
    assert read(tmp_path, text, names=table, name_column="fr").item_names == ["Thé", "y"]
    with pytest.raises(NbkitError, match="name_column="):
        read(tmp_path, text, names=table)
    with pytest.raises(NbkitError, match="has none of the items"):
        read(tmp_path, text, names=pd.Series({"X": "Tea"}))


@pytest.mark.parametrize(
    ("limit", "kind", "words"),
    [
        ("LINE_BYTES", "csv", "line 1 is longer than the limit"),
        ("LINE_BYTES", "jsonl", "line 1 is longer than the limit"),
        *(("UNPACKED_BYTES", kind, "unpacks to") for kind in ("gzip", "xz", "zip", "tar", "xlsx")),
        *(("MEMBERS", kind, "more than 1 members") for kind in ("zip", "tar", "xlsx")),
    ],
)
def test_each_limit_is_held(tmp_path, monkeypatch, limit, kind, words):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(NbkitError, match=words) as raised:
        read(tmp_path, FILES[kind]())
    assert raised.value.finding.code == "too-large"


@pytest.mark.slow
def test_a_file_that_swells_is_stopped_long_before_its_end(tmp_path):
    with pytest.raises(NbkitError, match="unpacks to 150,994,944 bytes or more"):
        read(tmp_path, bz2.compress(bytes(2**22)) * 10_000)


def test_what_will_not_fit_is_refused_before_it_is_allocated(tmp_path, monkeypatch):
    monkeypatch.setattr(Host, "free_memory", lambda self: 4 * 10**6)
    with pytest.raises(NbkitError, match=r"100,000 rows .* needs about \d+ MB .* 4 MB is free"):
        read(tmp_path, "user,item\n" + "a,x\n" * 100_000)

    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ZZ9999"] = "stray"
    with pytest.raises(NbkitError, match="one stray cell"):
        read(tmp_path, written(book.save))


def test_a_workbooks_size_is_taken_from_its_cells_and_not_from_its_word(tmp_path, monkeypatch):
    monkeypatch.setattr(Host, "free_memory", lambda self: 10**8)
    with zipfile.ZipFile(io.BytesIO(workbook(shop=[["user", "item"], [1, 7]]))) as book:
        members = {name: book.read(name) for name in book.namelist()}
    sheet = members[name := "xl/worksheets/sheet1.xml"]

    def with_cell(cell):
        members[name] = sheet.replace(b"</sheetData>", b'<row r="9999">%s</row></sheetData>' % cell)
        return zipped(tmp_path / "a.xlsx", members)

    assert load_dataset(with_cell(b'<c r="ZZ9999" s="0"/>')).items == ["7"]
    with pytest.raises(NbkitError, match="one stray cell"):
        load_dataset(with_cell(b'<c r="ZZ9999"><v>1</v></c>'))


def test_a_stray_cell_in_a_binary_workbook_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Host, "free_memory", lambda self: 10**8)
    cells = {(0, 0): "user", (0, 1): "item", (1, 0): "a", (1, 1): "x"}
    assert pairs(load_dataset(xlsb(tmp_path / "a.xlsb", cells))) == {("a", "x")}
    with pytest.raises(NbkitError, match="one stray cell"):
        load_dataset(xlsb(tmp_path / "a.xlsb", {**cells, (2**20 - 1, 90): "stray"}))


def test_an_ods_sheet_is_read_and_its_repeats_count_before_a_filled_cell(tmp_path, monkeypatch):
    monkeypatch.setattr(Host, "free_memory", lambda self: 10**8)
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    blank = '<table:table-cell table:number-columns-repeated="999"/>'
    row = '<table:table-row table:number-rows-repeated="{}">{}</table:table-row>'
    rows = [row.format(1, (cell * 2).format(*two) + blank) for two in (("user", "item"), "ax")]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )

    def ending_in(last):
        body = f'<table:table table:name="S">{"".join(rows)}{row.format(9998, last)}</table:table>'
        members = {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {spaces}>{body}</office:document-content>",
        }
        return zipped(tmp_path / "a.ods", members)

    assert pairs(load_dataset(ending_in(blank))) == {("a", "x")}
    with pytest.raises(NbkitError, match="one stray cell"):
        load_dataset(ending_in(blank + cell.format("stray")))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_holds_for_an_archives_total(tmp_path, monkeypatch, pack):
    part = b"user,item\n" + b"a,x\n" * 1000
    path = zipped(tmp_path / "a.zip", {f"part-{n}.csv": pack(part) for n in range(5)})
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 3 * len(part))
    with pytest.raises(NbkitError, match=r"a\.zip unpacks to"):
        load_dataset(path)


@pytest.mark.parametrize(
    "failure", [pa.ArrowMemoryError("malloc failed"), OSError("Cannot allocate memory")]
)
def test_running_out_of_memory_is_not_called_damage(tmp_path, monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    content = FILES["parquet"]()
    monkeypatch.setattr("pyarrow.parquet.ParquetFile.read", fail)
    with pytest.raises(NbkitError, match=r"(?s)memory ran out.*ulimit -v") as raised:
        read(tmp_path, content)
    assert raised.value.finding.code == "out-of-memory"


def test_a_names_file_in_nobodys_home_is_a_message():
    with pytest.raises(NbkitError, match=r"~nobodyhere/x\.csv cannot be read"):
        load_dataset("demo", names="~nobodyhere/x.csv")


def test_memory_follows_the_pairs_and_not_users_times_items():
    count = 30_000
    matrix = sp.coo_matrix((np.ones(count), (np.arange(count) * 70_000,) * 2))
    tracemalloc.start()
    try:
        graph = load_dataset(matrix).adjacency()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert graph.nnz == 2 * count
    assert peak < 1000 * count


def test_the_data_command_prints_one_object(tmp_path, capsys):
    here("data", saved(tmp_path, CSV), "--core", 2, "--split", "none", "--json")

    found = json.loads(capsys.readouterr().out)
    assert [found[key] for key in ("rows", "users", "items", "interactions")] == [7, 2, 2, 4]
    assert found["read_as"]["columns"]["user"] == "customer_id"
    assert found["split"]["train"] == 4
    assert "Dropped 3 interactions outside the 2-core." in found["notes"]
    assert here("data", "demo")["users"] == 1200


def test_a_notebook_gets_a_plot_and_names_stay_text(tmp_path):
    shown = []
    path = saved(tmp_path, "user,item,title\na,x,<script>\x1b[2J\n")
    run("%accel", ["data", str(path)], shown.append)

    html, text = shown[0]._repr_html_(), str(shown[0])
    assert "data:image/png;base64,iVBOR" in html
    assert "&lt;script&gt;" in html
    assert "<script>\\x1b[2J" in text


def test_wide_characters_line_up():
    assert str(Report(Table("t", [("绿茶", 1), ("tea", 2)]))) == "t\n  绿茶  1\n  tea   2"
