"""Lists, baskets, likeness, reasons and exports, against dense calculations."""

import csv
import json
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, reject
from hypothesis import strategies as st

import nbkit
from nbkit import NbkitError
from nbkit.backends import chooser
from nbkit.recsys.evaluate import top_k
from nbkit.recsys.serve import recommender
from support import ROOT, here, nbkit_json, shell, write_dataset
from support.models import dataset, quick, shop

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tA1", " =A1", "\rA1", "\uff1dA1"]
HARMLESS = ["-5", 'a,"b"\nc', "x;y=A1", "茶壶", "<b>$1$</b>"]


@pytest.fixture(scope="module")
def model(native):
    return quick(shop(), epochs=15, patience=0)


@pytest.fixture(scope="module")
def file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shop.nbkit"
    model.save(path)
    return path


def rows_of(found):
    return [int(entry.item) for entry in found]


def scores_of(found):
    return [entry.score for entry in found]


def test_all_that_a_user_has_is_hidden_unless_asked_for(model):
    data = model.data
    order = (model.item_vectors.double() @ model.user_vectors[1].double()).argsort(descending=True)
    has, train = (data.train + data.validation + data.test)[1].indices, data.train[1].indices
    benchmark = replace(model, data=replace(data, benchmark=True, validation=None))

    assert rows_of(model.recommend("u001", 99)) == [i for i in order.tolist() if i not in has]
    assert rows_of(model.recommend("u001", 99, keep_seen=True)) == order.tolist()
    assert rows_of(benchmark.recommend("u001", 99)) == [i for i in order.tolist() if i not in train]


EVENT = st.tuples(
    st.sampled_from("abcd"),
    st.sampled_from("uvwxyz"),
    st.sampled_from(["view", "buy"]),
    st.integers(1, 5),
    st.none() | st.integers(0, 9),
)
KEPT = [(user, item, "buy", 5, time) for time, (user, item) in enumerate(["au", "av", "bu", "bv"])]


@given(st.lists(EVENT, max_size=25), st.sampled_from(["auto", "last", "none"]), st.integers(1, 2))
def test_nobody_is_offered_a_row_that_a_filter_dropped(tmp_path, rows, split, core):
    rows = [*KEPT, *rows]
    table = dict(zip(["user", "item", "event", "rating", "time"], map(list, zip(*rows))))
    try:
        data = nbkit.load_dataset(table, events="buy", min_rating=3, core=core, split=split)
    except NbkitError:  # too little is left
        reject()

    for each in (data, data.for_refit(), nbkit.load_dataset(data, split="none")):
        ones = np.ones((len(each.users), 1)), np.ones((len(each.items), 1))
        nbkit.Recommender.from_embeddings(each, *ones).save(tmp_path / "m")
        for user, found in nbkit.load_model(tmp_path / "m").recommend_all(9).items():
            has = {item for who, item, *_ in rows if who == user}
            assert {entry.item for entry in found} == set(each.items) - has


def test_a_label_of_0_says_that_the_user_lacks_the_item(native):
    table = {"user": list("aabb"), "item": list("xyxy"), "label": [1, 0, 0, 1]}
    assert [entry.item for entry in quick(table, split="none").recommend("a")] == ["y"]


def test_a_users_own_test_txt_is_not_offered_back(native, tmp_path):
    model = quick(write_dataset(tmp_path, "0 0 1\n1 1 2\n2 0 2 3\n", "0 2\n"))
    assert [entry.item for entry in model.recommend("0")] == ["3"]


@pytest.mark.parametrize(("at_once", "k"), [(1, 5), (20_000, 99), (2**23, 5)])
@pytest.mark.parametrize(("keep_seen", "compiled"), [(False, False), (False, True), (True, True)])
def test_everyone_gets_their_own_list(model, monkeypatch, at_once, k, keep_seen, compiled):
    monkeypatch.setattr(top_k, "SCORES_AT_ONCE", at_once)
    monkeypatch.setattr(recommender, "LISTED_AT_ONCE", at_once)
    if compiled:
        monkeypatch.setattr(recommender, "MANY_SCORES", 0)

    lists = model.recommend_all(k, keep_seen=keep_seen)

    assert list(lists) == model.data.users
    for user, found in lists.items():
        alone = model.recommend(user, np.int64(k), keep_seen=keep_seen)
        assert (rows_of(found), found.title) == (rows_of(alone), alone.title)
        assert scores_of(found) == pytest.approx(scores_of(alone), abs=1e-6)


@pytest.mark.parametrize("variable", ["CXX", "NBKIT_CACHE"])
def test_lists_use_compiled_kernels_that_are_there_and_build_none(
    native, tmp_path, monkeypatch, variable
):
    assert chooser.compiled_already().name == native.name
    monkeypatch.setenv(variable, str(tmp_path / "absent"))
    assert chooser.compiled_already() is None
    assert os.listdir(tmp_path) == []


def test_someone_with_no_history_gets_the_popular_items_and_is_told_so(model):
    counts = model.data.train.toarray().sum(0)
    expected = np.argsort(-counts, kind="stable")[:10].tolist()
    ways = [model.popular(), model.recommend("u000"), model.similar("0000")]

    for found in [*ways, model.recommend_for_basket([]), model.recommend_for_basket(["0000"])]:
        assert (rows_of(found), scores_of(found)) == (expected, counts[expected].tolist())
        assert found.kind == "popular"
        assert "most popular" in found._repr_html_()


@pytest.mark.parametrize("layer", [1, 2, 3, 4])
def test_reasons_and_baskets_are_the_models_own_propagation(native, layer):
    model = quick(shop(), layer=layer, patience=0)
    history = [model.data.items[i] for i in model.data.train[4].indices]
    graph, layers = model.data.adjacency().toarray().astype(float), [model.state["table"]]
    for _ in range(layer):
        layers.append(graph @ layers[-1])
    items = np.mean(layers, 0)[60:]
    shares = graph[4, 60:, None] * np.sum(layers[:-1], 0)[60:] @ items.T / (layer + 1)

    reasons = model.explain("u004", "0007", k=99)
    basket = model.recommend_for_basket(history, k=99)

    assert sorted(entry.item for entry in reasons) == history
    assert scores_of(reasons) == sorted(scores_of(reasons), reverse=True)
    assert scores_of(reasons) == pytest.approx(shares[rows_of(reasons), 7], abs=1e-6)
    own = layers[0][4] @ items[7] / (layer + 1)
    score = float(model.user_vectors[4] @ model.item_vectors[7])
    assert own + sum(scores_of(reasons)) == pytest.approx(score, abs=1e-6)
    assert scores_of(basket) == pytest.approx(shares.sum(0)[rows_of(basket)], abs=1e-6)
    assert len(basket) == 90 - len(history)
    assert model.explain(history, "0007", k=99) == reasons


@pytest.mark.parametrize("options", [{}, {"layer": 0}, {"loss": "softmax", "negatives": 32}])
def test_a_new_basket_gets_items_of_its_own_taste(native, options):
    model = quick(shop(users=150), epochs=12, **options)
    found = model.recommend_for_basket(["0004", "0010", "0013", "0004"])
    assert [row % 3 for row in rows_of(found)] == [1] * 10
    assert model.recommend_for_basket("0004") == model.recommend_for_basket(["0004"])


def test_similar_items_go_by_cosine(model):
    unit = torch.nn.functional.normalize(model.item_vectors.double())
    order = (unit @ unit[5]).argsort(descending=True).tolist()

    found = model.similar("0005", 99)

    assert rows_of(found) == [row for row in order if row not in (0, 5)]
    assert scores_of(found) == pytest.approx((unit @ unit[5])[rows_of(found)].tolist(), abs=1e-6)


@pytest.mark.parametrize(
    ("method", "wanted", "hint"),
    [
        ("recommend", "U007 ", r"Did you mean 'u007'\?"),
        ("recommend", "uu042", "Did you mean 'u042'"),
        ("recommend", "nobody", r"(?s)such as 'u000'.*Someone new"),
        ("similar", 17, r"Did you mean '0017' \('Thing 17'\)\?"),
        ("similar", 17.0, "Did you mean '0017'"),
        ("similar", "thing 33", "no item 'thing 33'.*\nDid you mean '0033'"),
    ],
)
def test_an_unknown_id_suggests_near_ones(model, method, wanted, hint):
    with pytest.raises(NbkitError, match=hint):
        getattr(model, method)(wanted)


def test_a_notebooks_torch_settings_change_no_list(model):
    def lists(model):
        return model.recommend_all(), model.similar("0001"), model.explain("u001", "0001")

    with torch.autocast("cpu"), torch.inference_mode():
        found = lists(replace(model))
    assert found == lists(model)


@pytest.mark.parametrize("ending", [".csv", ".TSV"])
def test_a_formula_stays_text_in_a_table_and_exact_in_json(native, tmp_path, ending):
    ids, size = FORMULAS + HARMLESS, len(FORMULAS + HARMLESS)
    data = dataset(np.eye(size), np.zeros((size, size)), users=ids, items=ids, item_names=ids[::-1])
    model, safe = quick(data), {f"'{text}" for text in FORMULAS} | set(HARMLESS)

    def table(write):
        (tmp_path / f"out{ending}").unlink(missing_ok=True)
        write(tmp_path / f"out{ending}")
        assert (tmp_path / f"out{ending}").read_bytes().startswith(b"\xef\xbb\xbf")
        with open(tmp_path / f"out{ending}", encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file, delimiter="," if ending == ".csv" else "\t"))

    lists, vectors = table(lambda path: model.export_lists(path, 99)), table(model.export_vectors)
    model.export_lists(tmp_path / "out.jsonl", 99)

    for column in ("user", "item", "name"):
        assert {row[column] for row in lists} == safe
    assert {row["id"] for row in vectors} == safe
    exact = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert {row["item"] for row in exact} == set(ids)
    html = model.recommend(ids[0], 99)._repr_html_() + model.similar(ids[-1])._repr_html_()
    assert "<b>$" not in html
    assert "&lt;b&gt;$1$" in html


def test_the_propagated_vectors_are_exported_exactly_beside_their_ids(model, tmp_path):
    for ending in ("npz", "csv", "jsonl"):
        model.export_vectors(tmp_path / f"v.{ending}")
    ids, vectors = model.data.users + model.data.items, [model.user_vectors, model.item_vectors]

    arrays = np.load(tmp_path / "v.npz", allow_pickle=False)
    table = list(csv.reader((tmp_path / "v.csv").read_text().splitlines()))[1:]
    lines = list(map(json.loads, (tmp_path / "v.jsonl").read_text().splitlines()))

    expected = list(zip(ids, torch.cat(vectors).tolist()))
    stacked = np.r_[arrays["user_vectors"], arrays["item_vectors"]].tolist()
    assert list(zip([*arrays["users"], *arrays["items"]], stacked)) == expected
    assert [(row[1], list(map(float, row[3:]))) for row in table] == expected
    assert [(line["id"], line["vector"]) for line in lines] == expected


@pytest.mark.slow
def test_a_fresh_process_with_no_compiler_gives_the_same_list(model, file, tmp_path):
    bare = {"CXX": "absent", "PATH": tmp_path, "NBKIT_CACHE": tmp_path, "NBKIT_STRICT": 1}

    result = nbkit_json("recommend", file, "--user", "u001", **bare)

    assert [tuple(entry.values()) for entry in result["lists"][0]["items"]] == model.recommend(
        "u001"
    )
    assert (result["warnings"], os.listdir(tmp_path)) == ([], [])


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("--user u002 --keep-seen", lambda m: m.recommend("u002", 3, keep_seen=True)),
        ("--all", lambda m: m.recommend_all(3)["u000"]),
        ("--basket 0001 0002", lambda m: m.recommend_for_basket(["0001", "0002"], 3)),
        ("--basket", lambda m: m.popular(3)),
        ("--popular", lambda m: m.popular(3)),
        ("--similar 0003", lambda m: m.similar("0003", 3)),
        ("--user u002 --why 0003", lambda m: m.explain("u002", "0003", 3)),
        ("--basket 0001 0002 --why 0003", lambda m: m.explain(["0001", "0002"], "0003")),
    ],
)
def test_the_command_answers_as_python_does(model, file, tmp_path, capsys, words, answer):
    expected = answer(model)

    found = here("recommend", file, *words.split(), "-k", 3)["lists"][0]
    here("recommend", file, *words.split(), "-k", 3, "--out", tmp_path / "out.csv")

    assert (found["kind"], found["items"]) == (expected.kind, [e._asdict() for e in expected])
    assert expected.title in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))[: len(expected)]
    assert [(row["item"], row["name"], float(row["score"])) for row in rows] == expected


def test_with_no_question_the_command_describes_the_model(model, file, capsys):
    assert here("recommend", file)["model"]["metrics"] == model.metrics
    assert str(model) in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--user u001 --all", "not allowed with"),
        ("--why 0001", "needs a history"),
        ("--out a.csv", "no list to write"),
        ("--all --out a.xlsx", "one of .csv, .tsv, .jsonl"),
        ("--all --out a.csv --vectors a.csv", "different files"),
        ("--all -k 0 --out a.csv", "k cannot be 0"),
    ],
)
def test_a_muddled_question_is_refused(file, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NbkitError, match=message):
        here("recommend", file, *words.split())
    assert os.listdir(tmp_path) == []


def test_a_loaded_model_can_be_saved_again(file, tmp_path):
    nbkit.load_model(file).save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == file.read_bytes()


WITHOUT_TORCH = """
import json, sys
sys.modules["torch"] = None
import nbkit
from nbkit.commands import run
from nbkit.recsys.serve import recommender

recommender.MANY_SCORES = 0
for path in sys.argv[1:]:
    model = nbkit.load_model(path)
    run("nbkit", ["recommend", path, "--all", "--out", "l.csv", "--vectors", "v.npz"], show=str)
    user, items = model.data.users[1], model.data.items
    lists = model.recommend_all()[user], model.similar(items[1]), model.explain(user, items[2])
    model.explore(), model.save(path.rpartition("/")[2])
    print(json.dumps([type(model.user_vectors).__name__, lists]))
"""


def test_every_format_is_served_with_no_torch(tmp_path):
    paths = sorted(ROOT.glob("tests/formats/model-*.nbkit"))

    done = shell(sys.executable, "-c", WITHOUT_TORCH, *paths, cwd=tmp_path)

    assert (done.stderr, len(done.stdout.splitlines())) == ("", 3)
    for model, line in zip(map(nbkit.load_model, paths), done.stdout.splitlines()):
        user, items = model.data.users[1], model.data.items
        lists = model.recommend_all()[user], model.similar(items[1]), model.explain(user, items[2])
        assert json.loads(line) == json.loads(json.dumps(["ndarray", lists]))
        assert isinstance(model.user_vectors, torch.Tensor)


@pytest.mark.parametrize("many", [0, 2**26])
def test_a_default_device_changes_no_list(gpu, model, file, monkeypatch, many):
    def lists(model):
        return model.recommend_all(), model.similar("0001"), model.recommend_for_basket(["0001"])

    monkeypatch.setattr(recommender, "MANY_SCORES", many)
    with torch.device(gpu):
        loaded = nbkit.load_model(file)
        found, place = lists(loaded), loaded.item_vectors.device
    assert (found, place.type) == (lists(model), "cpu")


def test_the_explorer_shows_ids_and_the_two_ends_of_a_long_name(model):
    names = [f"Start {'x' * 500} end {item}" for item in model.data.items]
    named, plain = (
        replace(model, data=replace(model.data, item_names=texts)).explore("u001").report().blocks
        for texts in (names, model.data.items)
    )

    assert named[1].header == ("rank", "item", "name", "main reason")
    assert plain[1].header == ("rank", "item", "main reason")
    for item, name in named[0].rows:
        assert (name[:5], name[-8:], len(name)) == ("Start", f"end {item}", 48)
