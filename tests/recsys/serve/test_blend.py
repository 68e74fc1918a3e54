"""The blend against its formulas in dense float64, its tuning, and its file."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
import scipy.special
import torch
from hypothesis import given
from hypothesis import strategies as st

import nbkit
from nbkit import NbkitError
from nbkit.backends.chooser import backend_for
from nbkit.display.console import SILENT, console_for
from nbkit.recsys.evaluate import baselines
from nbkit.recsys.evaluate.scorers import Popularity
from nbkit.recsys.serve import recommender
from nbkit.recsys.serve.array_file import DOCUMENT
from nbkit.recsys.serve.blend import BANDS, SIGNALS
from nbkit.recsys.train import fitting, graph_filter, tuning
from support import ROOT
from support.models import by_definition, dataset, quick, shop

FORMAT_2 = ROOT / "tests/formats/model-2.nbkit"  # a blend of dated data; never rewrite it


def dated(data):
    """Items with higher numbers were bought later."""
    pairs = (data.train + data.validation + data.test).tocsr()
    pairs.data = pairs.indices + np.random.default_rng(0).random(pairs.nnz) * 30
    return replace(data, times=pairs)


def blended(model, backend):
    return fitting.with_blend(model, fitting.tune_blend(model, backend, SILENT), backend, SILENT)


def serving(model, **settings):
    blend = replace(model.blend, settings=replace(model.blend.settings, **settings))
    return replace(model, blend=blend)


@pytest.fixture(scope="module")
def lightgcn(native):
    return quick(dated(shop(users=120)), knn=False)


@pytest.fixture(scope="module")
def tuned(lightgcn, native):
    return blended(lightgcn, native)


@pytest.fixture(scope="module")
def model(tuned, native):
    """Every signal counts, whatever validation made of it."""
    weights = {name: 1 + n / 4 for n, name in enumerate(SIGNALS)}
    chosen = serving(tuned, served="blend", weights=weights, degree_power=0.25)
    return fitting.scored(chosen, native, SILENT)


def by_formula(model, histories, embeddings):
    """docs/internals/blend.md, with dense matrices. 90 items have fewer than 100 neighbours."""
    settings, train = model.blend.settings, model.data.train.toarray().astype(float)
    users, items = train.sum(1, keepdims=True).clip(1), train.sum(0)
    normalised = train / np.sqrt(users * items.clip(1))
    gram, degree = normalised.T @ normalised, items.clip(1) ** settings.degree_power
    basis = model.blend.graph_filter.basis.astype(float)
    x = histories / np.sqrt(histories.sum(1, keepdims=True).clip(1))
    hops = x / degree @ (gram - np.diag(gram.diagonal())) * degree
    votes = model.blend.knn.neighbours.toarray()
    units = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    signals = {
        "embeddings": units @ model.embeddings.items.T,
        "two hops": hops,
        "root of two hops": np.sqrt(hops),
        "votes": x @ votes,
        "norm of votes": np.sqrt(x @ votes**2),
        "log users": np.log1p(items),
        "log recent users": np.log1p(model.blend.recent.counts),
    }
    for name, (begin, end) in BANDS.items():
        band = basis[:, settings.rank * begin // 8 : settings.rank * end // 8]
        signals[name] = x / degree @ band @ band.T * degree
    return sum(settings.weights[name] * signals[name] for name in SIGNALS)


def assert_is_top(found, scores, barred):
    offered = np.delete(scores, barred)
    assert [e.score for e in found] == pytest.approx(np.sort(offered)[::-1][: len(found)], abs=1e-4)
    assert [e.score for e in found] == pytest.approx(scores[[int(e.item) for e in found]], abs=1e-4)
    assert not {int(e.item) for e in found} & set(barred)


@pytest.mark.parametrize("compiled", [False, True])
def test_lists_and_metrics_follow_the_formula(model, monkeypatch, compiled):
    monkeypatch.setattr(recommender, "MANY_SCORES", 0 if compiled else 2**26)
    data = model.data
    scores = by_formula(model, data.train.toarray(), model.embeddings.users)

    lists = model.recommend_all(exclude=["0007", "0008"])

    for user in range(1, 120):
        has = (data.train + data.validation + data.test)[user].indices
        assert len(lists[data.users[user]]) == 10
        assert_is_top(lists[data.users[user]], scores[user], [*has, 7, 8])
    assert model.metrics == by_definition(scores, data.train + data.validation, data.test)


def test_a_baskets_reasons_add_up_to_its_score(model):
    rows, history = [4, 10, 13, 31], np.zeros((1, 90))
    basket, history[0, rows] = [f"{row:04}" for row in rows], 1
    [scores] = by_formula(model, history, history @ model.embeddings.contributions)
    weights, blend = model.blend.settings.weights, model.blend
    same_for_all = weights["log users"] * np.log1p(model.data.train.toarray().sum(0))
    same_for_all += weights["log recent users"] * np.log1p(blend.recent.counts)

    found = model.recommend_for_basket(basket)

    assert_is_top(found, scores, rows)
    for item, _, score in found:
        reasons = model.explain(basket, item)
        assert sorted(reason.item for reason in reasons) == basket
        total = sum(reason.score for reason in reasons) + same_for_all[int(item)]
        assert total == pytest.approx(score, abs=1e-4)


@given(st.integers(0, 99), st.integers(1, 12), st.integers(1, 6))
def test_the_basis_is_the_svds_even_where_the_matrix_has_a_lower_rank(native, seed, rank, true):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(size, true)))[0] for size in (30, 40))
    matrix = left * 0.6 ** np.arange(true) @ right.T

    basis = graph_filter.leading_basis(sp.csr_matrix(matrix.astype("f4")), rank, native)

    expected = right[:, :rank]
    assert basis.shape == (40, rank)
    np.testing.assert_allclose(basis @ basis.T, expected @ expected.T, atol=2e-3)


def test_the_basis_of_a_real_graph_holds_nearly_all_that_the_best_one_does(demo, native):
    normalised = demo.adjacency()[:1200, 1200:]
    basis = graph_filter.fitted_filter(demo.train, 64, native).basis
    best = np.square(np.linalg.svd(normalised.toarray(), compute_uv=False)[:64]).sum()
    assert np.square(normalised @ basis).sum() > 0.99 * best


def test_the_rank_follows_the_data_and_not_the_free_memory(monkeypatch):
    monkeypatch.setattr("nbkit.host.Host.free_memory", lambda host: 10**8)
    ranks = [graph_filter.rank_for(sp.csr_matrix((10**4, items))) for items in (10**5, 2**22, 100)]
    assert ranks == [256, 32, 25]


@pytest.mark.parametrize("seed", range(3))
def test_the_weights_are_those_that_scipy_finds(seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(400, 12, 3)) * [1, 100, 0]).astype("f4")
    offered = np.arange(12) < rng.integers(6, 13, (400, 1))
    noisy = np.where(offered, values @ [1, -0.02, 0] + rng.gumbel(size=(400, 12)), -np.inf)
    shares = np.eye(12)[noisy.argmax(1)]

    def loss(scaled):
        logits = np.where(offered, values @ (scaled * [1, 0.01, 0]), -1e9)
        return -(scipy.special.log_softmax(logits, 1) * shares).sum()

    weights, _ = tuning.most_likely(values, shares, offered)

    expected = scipy.optimize.minimize(loss, np.zeros(3)).x * [1, 0.01, 0]
    assert weights == pytest.approx(expected, rel=0.04)  # the ridge shrinks them a little


def test_the_test_part_changes_no_setting(lightgcn, tuned, native):
    data = replace(lightgcn.data, test=lightgcn.data.test[::-1])
    assert blended(replace(lightgcn, data=data), native).blend.settings == tuned.blend.settings


def test_validation_chooses_what_is_served(lightgcn, tuned, native, monkeypatch):
    def recalls(model):
        return {name: m["recall@20"] for name, m in model.blend.settings.validation.items()}

    monkeypatch.setattr(tuning, "most_likely", lambda v, *_: (-np.ones(v.shape[2]), 0.0))
    fallen = fitting.scored(blended(lightgcn, native), native, SILENT)

    assert recalls(tuned)[tuned.served] == max(recalls(tuned).values())
    assert fallen.served in ("LightGCN", "item-kNN")
    assert recalls(fallen)[fallen.served] == max(recalls(fallen).values())
    assert fallen.metrics == fallen.parts[fallen.served] != fallen.parts["blend"]
    assert f"The model is {fallen.served} alone" in str(fallen)


def test_the_report_shows_each_part_and_never_calls_the_blend_lightgcn(model, lightgcn, native):
    table = model.report().blocks[0]
    recalls = {row[0].split(",")[0]: row[1] for row in table.rows}

    assert list(recalls) == [
        *("blend (served)", "LightGCN", "graph filter"),
        *("item-kNN", "most popular", "most popular lately"),
    ]
    assert model.parts["LightGCN"] == lightgcn.metrics != model.metrics
    assert recalls["LightGCN"] == f"{lightgcn.metrics['recall@20']:.4f}"
    assert recalls["blend (served)"] == f"{model.metrics['recall@20']:.4f}"
    assert model.knn == fitting.scored(lightgcn, native, SILENT).knn
    assert json.loads(json.dumps(model.summary()))["served"] == "blend"


def test_large_data_is_scored_on_a_sample_aloud(model, lightgcn, native, monkeypatch, capsys):
    for name, value in {"SAMPLED_ABOVE": 99, "SAMPLED_USERS": 50, "SHOWS_PROGRESS": 99}.items():
        monkeypatch.setattr(fitting, name, value)

    sampled = fitting.scored(model, native, console_for(True))

    said = capsys.readouterr()
    assert "a sample of 50 of the" in said.out
    assert "300/300 lists scored" in said.err
    assert "for a sample of 50 users" in str(sampled)
    assert fitting.scored(lightgcn, native, SILENT, knn=False).metrics == lightgcn.metrics


def test_neighbours_leave_out_the_heaviest_users_where_they_would_take_hours(native, monkeypatch):
    train = sp.csr_matrix(np.array([[1, 1, 0, 0], [1, 1, 1, 1], [0, 0, 1, 1]], "f4"))
    monkeypatch.setattr(baselines, "MOST_WORK", 8)
    near = baselines.nearest(train, np.ones(4), 3, native).toarray()
    assert near.tolist() == [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]


def test_recent_popularity_goes_by_order_and_not_by_unit():
    train, times = sp.csr_matrix(np.eye(4, dtype="f4")), np.array([1e18, 3, np.nan, 2])
    assert Popularity.recent(train, times, 1 / 4).counts.tolist() == [1, 1 / 2, 1 / 8, 1 / 4]


def test_someone_new_gets_recent_items_where_validation_prefers_them(model):
    validation = dict(model.blend.settings.validation)
    validation["most popular lately"] = {"recall@20": 1, "ndcg@20": 1}

    found = serving(model, validation=validation).popular()

    assert "most popular items lately" in found.title
    assert_is_top(found, model.blend.recent.counts, [])


@pytest.mark.parametrize("validation", [None, [[0, 0, 1], [0, 0, 0], [0, 0, 0]]])
def test_the_smallest_data_gets_a_model(native, validation):
    model = blended(quick(dataset(np.eye(3), np.zeros((3, 3)), validation)), native)
    assert len(model.recommend("1")) == len(model.recommend_for_basket(["1"])) == 2
    assert validation or model.served == "LightGCN"


def test_a_refitted_blend_knows_every_pair_and_keeps_the_scores(model, native):
    new = quick(model.data.for_refit(), knn=False)

    final = fitting.refitted(model, fitting.with_blend(new, model.blend, native, SILENT))

    assert final.blend.settings == model.blend.settings
    assert (final.metrics, final.parts, final.state) == (model.metrics, model.parts, {})
    assert final.summary()["dataset"] == model.data.summary()
    assert "refitted" in str(final)
    scores = by_formula(final, new.data.train.toarray(), new.embeddings.users)
    assert_is_top(final.recommend("u005"), scores[5], new.data.train[5].indices)


@pytest.mark.parametrize("back_end", ["reference", "gpu"])
def test_every_back_end_fits_the_same_blend(request, back_end, lightgcn, tuned, native):
    fixture = request.getfixturevalue(back_end)
    backend = backend_for(fixture) if back_end == "gpu" else fixture

    with torch.autocast("cpu"):
        other = fitting.scored(serving(blended(lightgcn, backend), served="blend"), backend, SILENT)

    assert other.blend.settings.weights == pytest.approx(tuned.blend.settings.weights, abs=0.05)
    for name, metrics in fitting.scored(tuned, native, SILENT).parts.items():
        assert other.parts[name] == pytest.approx(metrics, abs=5e-3)
    assert len(other.recommend("u001")) == len(other.similar("0001")) == 10


def answers(model):
    lists = model.recommend_all(), model.recommend_for_basket(["0001", "0004"]), model.popular()
    return str(model), lists, model.explain("u001", "0002"), json.dumps(model.summary())


@pytest.mark.parametrize(
    "served", ["blend", "graph filter", "item-kNN", "most popular", "LightGCN"]
)
def test_whatever_makes_the_lists_is_saved(model, tmp_path, served):
    saved, path = serving(model, served=served, validation={}), tmp_path / "m.nbkit"

    saved.save(path)

    assert json.loads(np.load(path)[DOCUMENT])["format"] == 3
    assert answers(nbkit.load_model(path)) == answers(saved)


@pytest.mark.parametrize(
    "edit",
    [
        lambda document: document.pop("blend"),
        lambda document: document["blend"].update(served="EASE"),
        lambda document: document["blend"].update(degree_power="high"),
        lambda document: document["blend"]["weights"].update(votes=None),
        lambda document: document["blend"]["weights"].update(later=1.0),
        lambda document: document["blend"]["validation"].pop("most popular"),
        lambda document: document["arrays"].remove("blend/knn/weights"),
    ],
)
def test_a_blend_that_is_not_whole_is_refused(tmp_path, edit):
    with zipfile.ZipFile(FORMAT_2) as old, zipfile.ZipFile(tmp_path / "m", "w") as new:
        edit(document := json.loads(old.read(DOCUMENT)))
        for name in old.namelist():
            new.writestr(name, json.dumps(document) if name == DOCUMENT else old.read(name))
    with pytest.raises(NbkitError, match="damaged"):
        nbkit.load_model(tmp_path / "m")


def test_format_2_recommends_as_it_did():
    model = nbkit.load_model(FORMAT_2)

    for found, expected in [
        (model.recommend("u001", 3), {"0013": 2.27798, "0021": 1.23233, "0001": 1.05715}),
        (model.recommend_for_basket(["0001", "0004"], 2), {"0005": 2.11463, "0012": 1.57717}),
        (model.explain("u001", "0001", 2), {"0019": 0.92419, "0010": -0.09457}),
        (model.popular(2), {"0005": 7.0, "0001": 5.0}),
    ]:
        assert [entry.item for entry in found] == list(expected)
        assert [entry.score for entry in found] == pytest.approx([*expected.values()], abs=1e-4)
    assert "blend (served)" in str(model)
