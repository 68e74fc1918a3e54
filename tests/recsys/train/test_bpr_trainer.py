"""The fused step against the readable model, and that against the paper's formulas."""

import numpy as np
import pytest
import torch

import nbkit
from nbkit import NbkitError
from nbkit.backends import locality
from nbkit.backends.locality import by_community
from nbkit.recsys.lightgcn import TorchLightGCN
from nbkit.recsys.train import trainer as trainer_module
from nbkit.recsys.train.bpr import BprTrainer
from nbkit.recsys.train.config import Settings
from support import nbkit_json, shared
from support.models import dataset


@pytest.fixture(scope="module")
def small():
    """With a user who has nothing, one who has everything, and a heavy row."""
    chance = np.random.default_rng(0).random((20, 140))
    train = chance < np.c_[[0, 1, 0.95, *[0.05] * 17]]
    return dataset(train, ~train & (chance > 0.97))


def update_error(data, settings, backend, steps=20):
    """How far the fused steps end from autograd's, relative to how far those went."""
    trainer = BprTrainer(data, settings, backend)
    triples = backend.sample(trainer.population, 1, 0, steps * settings.batch - 3)
    losses = trainer.run(triples)

    model = TorchLightGCN(
        data, recdim=settings.recdim, layer=settings.layer, seed=settings.seed
    ).double()
    start, optimiser = model.table.detach().clone(), torch.optim.Adam([model.table], settings.lr)
    rows = triples.cpu().long() - torch.tensor([0, 1, 1]) * len(data.users)
    for batch, fused_loss in zip(rows.split(settings.batch), losses.tolist()):
        loss = model.loss(*batch.unbind(1), settings.decay)
        assert fused_loss == pytest.approx(loss.item(), rel=1e-5)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    with torch.no_grad():
        vectors = trainer.embeddings().cpu().double()
        torch.testing.assert_close(vectors, torch.cat(model()), atol=1e-4, rtol=1e-4)
        return float((trainer.table().cpu() - model.table).norm() / (model.table - start).norm())


def test_the_readable_model_is_the_papers(small):
    model = TorchLightGCN(small, recdim=3, layer=2)
    seen, first = small.train.toarray().astype(float), model.table.detach().double().numpy()
    scaled = seen / np.sqrt(np.maximum(np.outer(seen.sum(1), seen.sum(0)), 1))
    a = np.block([[np.zeros((20, 20)), scaled], [scaled.T, np.zeros((140, 140))]])
    e = (first + a @ first + a @ a @ first) / 3
    user, positive, negative = np.array([2, 2, 5]), np.array([20, 21, 20]), np.array([30, 31, 32])
    gap = (e[user] * e[positive]).sum(1) - (e[user] * e[negative]).sum(1)
    penalty = sum((first[rows] ** 2).sum() for rows in (user, positive, negative)) / 2 / 3
    expected = -np.log(1 / (1 + np.exp(-gap))).mean() + 0.5 * penalty

    loss = model.loss(*map(torch.tensor, (user, positive - 20, negative - 20)), decay=0.5)

    assert loss.item() == pytest.approx(expected, rel=1e-6)
    assert TorchLightGCN(small).table.std().item() == pytest.approx(0.1, rel=0.03)


@pytest.mark.versions
@pytest.mark.parametrize(("layer", "recdim"), [(0, 8), (1, 5), (2, 20), (3, 64)])
def test_twenty_fused_steps_match_autograd_and_adam(backend, small, layer, recdim):
    if backend.name == "native-aarch64" and layer != 3:
        pytest.skip("one case is enough where each call starts qemu")
    settings = Settings(batch=16, recdim=recdim, layer=layer, lr=0.01, decay=0.01)
    assert update_error(small, settings, backend) < 1e-4


@pytest.mark.parametrize("back_end", ["reference", "native", "emulated", "on_gpu"])
def test_a_seed_is_bitwise_reproducible_with_any_number_of_threads(request, back_end, demo, small):
    backend, usual = request.getfixturevalue(back_end), torch.get_num_threads()

    def table_after_an_epoch(seed, threads):
        torch.set_num_threads(threads)
        trainer = BprTrainer(
            small if back_end == "emulated" else demo, Settings(seed=seed), backend
        )
        trainer.epoch()
        return trainer.table()

    try:
        first, again, other = (table_after_an_epoch(*run) for run in [(1, 1), (1, 3), (2, 1)])
    finally:
        torch.set_num_threads(usual)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_order_of_the_nodes_changes_no_bit(demo, native, monkeypatch):
    plain = BprTrainer(demo, Settings(), native)
    monkeypatch.setattr(locality, "cache_bytes", lambda _: 0)
    ordered = BprTrainer(demo, Settings(), native)

    assert not torch.equal(plain._row_of, ordered._row_of)
    assert plain.epoch() == ordered.epoch()
    assert torch.equal(plain.embeddings(), ordered.embeddings())


def test_nodes_of_one_community_end_up_together():
    rng = np.random.default_rng(0)
    user_town, item_town = rng.integers(4, size=(2, 1000))
    train = (user_town[:, None] == item_town) & (rng.random((1000, 1000)) < 0.1)

    order = by_community(dataset(train, train).adjacency(), 1000)

    assert sorted(order[:1000]) == list(range(1000))
    assert np.count_nonzero(np.diff(np.r_[user_town, item_town][order])) < 20  # of 1,500 by chance


@pytest.mark.parametrize("batch", [7, 100, 10**6])
def test_an_epoch_is_one_triple_a_pair_however_it_is_drawn(small, native, monkeypatch, batch):
    whole, in_parts = (BprTrainer(small, Settings(batch=batch), native) for _ in range(2))
    losses = [whole.epoch() for _ in range(2)]
    monkeypatch.setattr(trainer_module, "SAMPLED_AT_ONCE", 50)

    assert [in_parts.epoch() for _ in range(2)] == pytest.approx(losses)
    assert torch.equal(whole.table(), in_parts.table())
    assert (whole.drawn, whole.steps) == (2 * small.train.nnz, 2 * whole.steps_per_epoch)


def test_the_demo_is_learnt_and_gives_a_named_top_ten(demo, native):
    model = nbkit.train(demo, epochs=30, lr=0.01, device="cpu", progress=False)
    top = model.recommend("reader-0")

    assert model.metrics["recall@20"] > 2.5 * model.baseline["recall@20"]
    scores = (model.item_vectors @ model.user_vectors[0]).numpy()
    scores[demo.train[0].indices] = -np.inf
    assert [entry.name for entry in top] == [demo.item_names[i] for i in np.argsort(-scores)[:10]]
    assert "synthetic" in str(model)
    assert "synthetic" in top._repr_html_()


def test_a_list_is_cut_short_rather_than_padded(small, native, capsys):
    model = nbkit.train(small, epochs=1, device="cpu")

    assert "having every item" in capsys.readouterr().out
    assert model.recommend(1) == []
    assert len(model.recommend(2, k=10**12)) == 140 - small.train[2].nnz
    with pytest.raises(NbkitError, match="no user 'nobody'"):
        model.recommend("nobody")


def test_an_interrupt_keeps_the_model(demo, native, monkeypatch):
    step = BprTrainer._step

    def interrupted(trainer, *arguments):
        if trainer.steps == 2 * trainer.steps_per_epoch:
            raise KeyboardInterrupt
        step(trainer, *arguments)

    expected = nbkit.train(demo, epochs=2, device="cpu", progress=False)
    monkeypatch.setattr(BprTrainer, "_step", interrupted)
    model = nbkit.train(demo, device="cpu", progress=False)

    assert (model.interrupted, len(model.epochs), model.metrics) == (True, 2, expected.metrics)


def test_a_notebooks_torch_settings_change_nothing(demo, native):
    expected = nbkit.train(demo, epochs=1, device="cpu", progress=False)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"), torch.inference_mode():
            model = nbkit.train(demo, epochs=1, device="cpu", progress=False)
    finally:
        torch.set_default_dtype(torch.float32)

    assert model.metrics == expected.metrics


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch": 0}, "batch cannot be 0"),
        ({"recdim": 6.5}, "an integer"),
        ({"layer": -1}, "from 0"),
        ({"lr": float("nan")}, "above 0"),
        ({"decay": "much"}, "0 or more"),
        ({"topks": [0]}, "topks"),
        ({"device": "tpu"}, "not a device"),
        ({"lr": 1e30}, "diverged"),
        ({"patience": -1}, "patience cannot be -1"),
        ({"save_every": float("nan")}, "number of seconds"),
        ({"resume": True}, 'out="FILE" and resume=True'),
        ({"callback": 3}, "callback cannot be 3"),
        ({"out": 3}, "not a path"),
        ({"dataset": 3}, "cannot be read as data"),
    ],
)
def test_bad_settings_are_refused_by_name(native, settings, message):
    with pytest.raises(NbkitError, match=message):
        nbkit.train(**{"epochs": 1, "progress": False, **settings})


@pytest.mark.long
def test_gowalla_twenty_fused_steps(native):
    data = nbkit.load_dataset(shared("data/gowalla"))
    assert update_error(data, Settings(), native) < 1e-4


def gowalla_run(*options):
    words = ["--dataset", shared("data/gowalla"), "--batch", 2048, "--recdim", 64, *options]
    return nbkit_json("train", *words, "--device", "cpu", "--no-knn", NBKIT_STRICT=1)


@pytest.mark.long
def test_gowalla_follows_the_authors_log(native):
    run = gowalla_run("--epochs", 5)

    assert 0.535 < run["epochs"][0]["loss"] < 0.555
    assert 0.104 < run["epochs"][4]["loss"] < 0.117
    assert 0.105 < run["metrics"]["recall@20"] < 0.115
    assert run["baseline"]["recall@20"] == pytest.approx(0.0416, abs=1e-4)
    assert run["baseline"]["ndcg@20"] == pytest.approx(0.0317, abs=1e-4)


@pytest.mark.slow
def test_gowalla_with_the_dgl_examples_one_layer(native):
    assert 0.665 < gowalla_run("--layer", 1, "--epochs", 1)["epochs"][0]["loss"] < 0.680
