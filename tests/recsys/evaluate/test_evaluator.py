"""Metrics, baselines and early stopping, against dense calculations."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

import nbkit
from nbkit import NbkitError
from nbkit.backends.families.training import ranking
from nbkit.recsys.evaluate import baselines, evaluator, top_k
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.evaluate.metrics import selection_key
from nbkit.recsys.evaluate.scorers import Embeddings, Popularity
from support import here, mock_device, shared
from support.models import by_definition, contents, dataset, quick, shop


def dense_knn(train, count):
    shared_users = (train.T @ train).toarray().astype(float)
    scale = np.maximum(shared_users.diagonal(), 1) ** -0.5
    cosines = shared_users * scale * scale[:, None]
    np.fill_diagonal(cosines, 0)
    np.put_along_axis(cosines, np.argsort(-cosines, kind="stable")[:, count:], 0, 1)
    return cosines


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ([0, 1, 0, 1, 0, 1, 1], (0.5, 0.7039, 0.6667)),  # hits at ranks 1 and 3, of 4 wanted
        ([0, 1, 0, 0, 0, 1, 1], (0.3333, 0.4693, 0.3333)),  # the ideal list is not the hits found
    ],
)
def test_metrics_of_worked_examples(reference, test, expected):
    data = dataset([[1, 0, 0, 0, 0, 0, 0]] * 2, [test, [0] * 7])  # user 1 has nothing to find
    evaluator = Evaluator.of_test(data, reference, [3])

    scores = evaluator.embeddings(torch.ones(2, 1), -torch.arange(7.0)[:, None])

    assert list(scores) == ["recall@3", "ndcg@3", "precision@3"]
    assert list(scores.values()) == pytest.approx(expected, abs=1e-4)


def test_a_list_longer_than_the_catalogue_counts_no_padding(reference):
    evaluator = Evaluator.of_test(dataset([[0, 1, 0]], [[1, 0, 0]]), reference, [10])
    assert evaluator.evaluate(Popularity(np.ones(3, "f4"))).metrics == {
        "recall@10": 1,
        "ndcg@10": 1,
        "precision@10": 0.1,
    }


@pytest.mark.parametrize("at_once", [pytest.param(1, marks=pytest.mark.slow), 700, 2**23])
def test_every_score_ranks_the_whole_catalogue_in_blocks_of_any_size(native, monkeypatch, at_once):
    monkeypatch.setattr(ranking, "SCORES_ON_CPU", at_once)
    monkeypatch.setattr(top_k, "SCORES_AT_ONCE", at_once)
    monkeypatch.setattr(evaluator, "LISTED_AT_ONCE", at_once)
    data = shop()

    model = quick(data)

    seen, train = data.train + data.validation, data.train.toarray()
    ours = (model.user_vectors.double() @ model.item_vectors.double().T).numpy()
    assert model.metrics == by_definition(ours, seen, data.test)
    assert model.baseline == by_definition(np.tile(train.sum(0), (60, 1)), seen, data.test)
    validation = model.epochs[model.best_epoch - 1]["validation"]
    assert validation == by_definition(ours, data.train, data.validation)


@given(st.integers(0, 99), st.integers(1, 12))
@pytest.mark.parametrize("back_end", ["reference", "native"])
def test_nearest_items_are_those_of_a_dense_cosine(request, back_end, seed, count):
    rng = np.random.default_rng(seed)
    train = sp.csr_matrix((rng.random((15, 20)) < rng.random(20) ** 2).astype(np.float32))

    near = baselines.cosines(train, count, request.getfixturevalue(back_end)).toarray()

    np.testing.assert_allclose(np.sort(near), np.sort(dense_knn(train, count)), rtol=1e-6)
    np.testing.assert_allclose(near, dense_knn(train, 20) * (near > 0), rtol=1e-6)


def test_item_knn_is_tuned_on_validation(native):
    data = shop(users=300)

    def scores(count, power, seen=data.train, wanted=data.validation):
        votes = dense_knn(data.train, count) * data.train.toarray().sum(0) ** power
        return by_definition(data.train @ votes, seen, wanted).expected

    knn = quick(data, epochs=0).knn

    count = max(baselines.NEIGHBOURS, key=lambda count: scores(count, 0)["recall@20"])
    power = max(baselines.POWERS, key=lambda power: scores(count, power)["recall@20"])
    assert (knn["neighbours"], knn["popularity_power"]) == (count, power)
    expected = scores(count, power, data.train + data.validation, data.test)
    assert knn["metrics"] == pytest.approx(expected, abs=2e-3)  # equal cosines round apart


@pytest.mark.parametrize("validation", [True, False])
def test_the_test_part_changes_nothing_but_the_test_scores(native, validation):
    data = shop() if validation else replace(shop(), validation=None)
    half = data.test.multiply(np.arange(90) % 2).tocsr()
    half.eliminate_zeros()

    one, other = (quick(d, epochs=40) for d in (data, replace(data, test=half)))

    assert one.metrics != other.metrics
    assert one.knn["neighbours"] == other.knn["neighbours"]
    for name in ("arrays", "epochs", "best_epoch"):
        assert contents(one)[name] == contents(other)[name]


def test_early_stopping_restores_the_best_epoch_and_tests_once(native, monkeypatch):
    data, parts, usual = shop(), [], Evaluator.evaluate

    def evaluate(evaluator, scorer, *rest):
        if isinstance(scorer, Embeddings):
            parts.append("test" if evaluator._wanted is data.test else "validation")
        return usual(evaluator, scorer, *rest)

    monkeypatch.setattr(Evaluator, "evaluate", evaluate)

    model = quick(data, epochs=500, patience=4)

    keys = [selection_key(epoch["validation"]) for epoch in model.epochs]
    assert model.best_epoch == keys.index(max(keys)) + 1 == len(model.epochs) - 4
    assert parts == ["validation"] * len(model.epochs) + ["test"]
    plain = quick(data, epochs=model.best_epoch, patience=0)
    assert torch.equal(model.item_vectors, plain.item_vectors)
    assert np.array_equal(model.embeddings.contributions, plain.embeddings.contributions)
    assert "the best on validation" in str(model)
    assert "as in the paper: no validation" in str(plain)


def test_the_usual_patience_outlasts_a_slow_start(native, capsys):
    def stop(epoch, entry):
        raise RuntimeError("seen enough")

    for options in ({"lr": 0.001, "batch": 10**6}, {"lr": 0.1}):
        with pytest.raises(RuntimeError, match="seen enough"):
            quick(shop(), epochs=2000, progress=True, callback=stop, **options)

    slow, fast = (line for line in capsys.readouterr().out.splitlines() if "no gain" in line)
    assert "after 1,000 epochs" in slow
    assert "after 10 epochs" in fast


def test_patience_holds_validation_out_of_train_only_when_asked(demo, native):
    plain, watched = quick(demo, batch=4096), quick(demo, batch=4096, patience=2)

    assert (plain.data, plain.best_epoch) == (demo, None)
    assert (watched.data.train + watched.data.validation != demo.train).nnz == 0
    assert watched.data.test is demo.test
    with pytest.raises(NbkitError, match="too few interactions"):
        quick(dataset(np.eye(3), np.eye(3)[::-1] * [1, 0, 1]), patience=1)


def test_the_report_says_which_baseline_wins(native):
    untrained = quick(shop(), epochs=0)
    winner = replace(untrained, metrics={**untrained.metrics, "recall@20": 1.0})
    loser = replace(untrained, metrics={**untrained.metrics, "recall@20": 0.0})
    recall, margin = untrained.knn["metrics"]["recall@20"], untrained.margins["item-kNN"]
    near = replace(untrained, metrics={**untrained.metrics, "recall@20": recall - 0.9 * margin})

    assert "Item-kNN beats LightGCN" in str(loser)
    assert "does not beat popularity" in str(loser)
    assert "beat" not in str(winner)
    assert "LightGCN ties with item-kNN" in str(near)
    assert "Item-kNN beats" not in str(near)
    assert here("train", "--epochs", 0, "--no-knn")["knn"] is None


def test_item_knn_is_left_out_aloud_where_it_would_take_hours(native, monkeypatch, capsys):
    monkeypatch.setattr(baselines, "MOST_WORK", 100)
    assert quick(shop(), progress=True).knn is None
    assert "Item-kNN is left out" in capsys.readouterr().out


def test_with_no_test_part_there_is_no_score_but_a_model(native):
    model = quick(dataset(np.eye(3), np.zeros((3, 3))))

    assert (model.metrics, model.baseline, model.knn) == ({}, {}, None)
    assert "no test set" in str(model)
    assert len(model.recommend("0")) == 2


@pytest.mark.parametrize("train", [np.zeros((2, 2)), np.ones((2, 2))])
def test_a_graph_with_nothing_to_learn_is_refused(train):
    with pytest.raises(NbkitError, match="nothing to learn"):
        quick(dataset(train, np.zeros((2, 2))))


@pytest.mark.slow
def test_three_calls_take_the_retail_data_to_a_named_top_ten(native):
    data = nbkit.load_dataset(shared("data/online-retail"))
    model = nbkit.train(data, preset="fast", epochs=6, device="cpu")
    top = model.recommend("12347")

    assert model.metrics["recall@20"] >= 0.20
    assert model.baseline["recall@20"] == pytest.approx(0.0618, abs=3e-4)
    assert model.knn["neighbours"] == 5
    assert model.knn["metrics"]["recall@20"] == pytest.approx(0.2923, abs=1e-3)
    assert "Item-kNN beats LightGCN" in str(model)
    assert [entry.name != entry.item for entry in top] == [True] * 10


def test_a_margin_is_that_of_a_paired_t_test(native):
    data = shop(users=600)
    evaluator = Evaluator.of_test(data, native, [20])
    one, other = (evaluator.evaluate(Popularity.of(part)) for part in (data.train, data.validation))

    low, high = scipy.stats.ttest_rel(one.recalls, other.recalls).confidence_interval(0.95)

    assert one.recalls.mean() == pytest.approx(one.metrics["recall@20"])
    assert one.margin(other) == pytest.approx((high - low) / 2, rel=0.005)


def test_the_baselines_upload_no_scores(on_gpu):
    if not getattr(torch.cuda, "is_mock", False):
        pytest.skip("only the mock GPU shows its uploads")
    data, sizes = shop(users=200, items=300), []
    evaluator = Evaluator.of_test(data, on_gpu, [20])

    def count(operator, args, kwargs):
        if operator is torch.ops.aten.copy_.default and args[1].device.type == "cpu":
            sizes.append(args[1].nbytes)

    with mock_device.watching(count):
        evaluator.evaluate(Popularity.of(data.train))
        evaluator.evaluate(baselines.tuned_knn(data, on_gpu)[1])

    seen = 8 * (data.train.nnz + data.validation.nnz)
    assert 0 < sum(sizes) < seen + 20 * data.nodes
