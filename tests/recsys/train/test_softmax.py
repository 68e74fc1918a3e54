"""The softmax step against its formula under autograd, the shuffle, and the presets."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import nbkit
from nbkit import Dataset, LightGCN, NbkitError
from nbkit.backends.families.training import sampled_softmax
from nbkit.backends.operands import Batch, Contrast
from nbkit.recsys.train.config import Settings, settings_for
from nbkit.recsys.train.losses import trainer_for
from nbkit.recsys.train.shuffle import shuffled

SOFTMAX = Settings(loss="softmax", sampling="interaction", batch=16, negatives=6, lr=0.002)


@pytest.fixture(scope="module")
def small():
    """With a user who has nothing, one who has everything, and a heavy row."""
    train = np.random.default_rng(0).random((20, 140)) < np.c_[[0, 1, 0.95, *[0.05] * 17]]
    train = sp.csr_matrix(train.astype(np.float32))
    users, items = ([str(n) for n in range(size)] for size in train.shape)
    return Dataset("small", train, train * 0, users, items, items)


def loss_by_hand(model, seen, pairs, settings):
    drawn = seen / seen.sum()
    if settings.sampling == "user":
        drawn = F.normalize(seen, p=1)[~seen.bool().all(1)]
    weight = 1 / (1 + 1000 * drawn.sum(0) / drawn.sum())
    vectors, total = F.normalize(torch.cat(model())), 0
    for group in pairs.split(settings.negatives):
        users, items = group.unbind(1)
        odds = (vectors[users] @ vectors[items].T / settings.temperature).exp()
        odds = odds * weight[items - len(seen)]
        rivals = (odds.sum(1) - odds.diag()) * max(seen.shape[1] / settings.negatives, 1)
        total += (rivals / odds.diag()).log1p().sum()
    return total / len(pairs)


def update_error(data, settings, backend, steps):
    trainer = trainer_for(data, settings, backend)
    model = LightGCN(data, recdim=settings.recdim, layer=settings.layer).double()
    start = trainer.table().cpu().double()
    model.table.data.copy_(start)
    pairs = trainer._sample(min(steps * settings.batch - 1, data.train.nnz))
    losses = trainer.run(pairs)

    seen = torch.tensor(data.train.toarray()).double()
    optimiser = torch.optim.Adam([model.table], settings.lr)
    for batch, fused_loss in zip(pairs.cpu().long().split(settings.batch), losses.tolist()):
        loss = loss_by_hand(model, seen, batch, settings)
        assert fused_loss == pytest.approx(loss.item(), rel=1e-4, abs=1e-6)
        optimiser.zero_grad()
        (loss + settings.decay * model.table[batch].square().sum() / 2 / len(batch)).backward()
        optimiser.step()
    end = model.table.detach()
    return float((trainer.table().cpu() - end).norm() / (end - start).norm())


@pytest.mark.versions
@pytest.mark.parametrize("back_end", ["reference", "native", "emulated", "on_gpu"])
@pytest.mark.parametrize(
    "changes",
    [
        {"layer": 0, "recdim": 8, "decay": 10},
        {"layer": 1, "recdim": 64, "sampling": "user"},
        {"layer": 3, "recdim": 5, "negatives": 1000, "temperature": 0.3},
    ],
)
def test_twenty_steps_match_autograd_and_adam(request, back_end, small, changes):
    settings = dataclasses.replace(SOFTMAX, **changes)
    assert update_error(small, settings, request.getfixturevalue(back_end), 20) < 1e-4


@given(batch=st.integers(8, 500), negatives=st.integers(2, 40), at_once=st.integers(1, 2000))
@pytest.mark.parametrize("back_end", ["reference", "native", "emulated"])
def test_any_batch_is_cut_into_the_right_groups(
    request, back_end, small, batch, negatives, at_once
):
    settings = dataclasses.replace(SOFTMAX, batch=batch, negatives=negatives, recdim=8, layer=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampled_softmax, "LOGITS_ON_CPU", at_once)
        assert update_error(small, settings, request.getfixturevalue(back_end), 2) < 1e-3


@pytest.mark.parametrize("back_end", ["native", "emulated"])
def test_the_coldest_temperature_stays_finite(request, back_end, small):
    settings = dataclasses.replace(SOFTMAX, temperature=0.025, recdim=1)  # every cosine is 1 or -1
    trainer = trainer_for(small, settings, request.getfixturevalue(back_end))

    assert np.isfinite(trainer.epoch())
    assert trainer.table().isfinite().all()


class Recorder(TorchDispatchMode):
    """Lists the operators of torch's that compute something."""

    def __init__(self):
        super().__init__()
        self.called = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and "empty" not in str(function):
            self.called.append(str(function))
        return function(*args, **kwargs or {})


def test_no_step_makes_the_host_wait(reference, small):
    waits = ("_local_scalar", "nonzero", "unique", "masked_select", "bincount", "repeat_interleave")
    trainer = trainer_for(small, SOFTMAX, reference)

    with Recorder() as recorder:
        trainer.run(trainer._sample(100))

    assert any("bmm" in name for name in recorder.called)
    assert not [name for name in recorder.called if any(word in name for word in waits)]


def test_a_gpu_leaves_only_the_three_matrix_products_to_torch(emulated):
    table, out = torch.randn(2, 40, 8)
    (batch,) = Batch.split(torch.randint(40, (24, 2), dtype=torch.int32), 24, 40)
    contrast = Contrast(torch.zeros(24), 0, 0.2, 8, slice(0, 24))
    losses, gradients = torch.empty(24), torch.empty(24, 2, 8)

    with Recorder() as recorder:
        emulated.softmax_loss(table, batch, contrast, losses, gradients)
        emulated.sum_slots(gradients.view(48, 8), batch, out)

    assert recorder.called == ["aten.bmm.out"] * 3


def test_no_step_waits_for_a_gpu(on_gpu, small):
    trainer = trainer_for(small, settings_for("fast", {}, small.train.nnz), on_gpu)
    trainer.epoch()
    pairs = trainer._sample(small.train.nnz)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = trainer.run(pairs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()


def test_a_notebooks_torch_settings_change_nothing(demo, native):
    options = {"preset": "fast", "epochs": 1, "knn": False, "device": "cpu", "progress": False}
    expected = nbkit.train(demo, **options)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"), torch.inference_mode():
            model = nbkit.train(demo, **options)
    finally:
        torch.set_default_dtype(torch.float32)

    assert torch.equal(model.item_vectors, expected.item_vectors)


@given(count=st.integers(1, 5000), seed=st.integers(0, 2**64 - 1), epoch=st.integers(0, 10**9))
def test_a_shuffle_names_everything_once_wherever_it_is_entered(count, seed, epoch):
    order = shuffled(count, seed, epoch, torch.arange(count))

    assert sorted(order.tolist()) == list(range(count))
    late = shuffled(count, seed, epoch, torch.arange(count // 2, count))
    assert torch.equal(late, order[count // 2 :])


@pytest.mark.parametrize("count", [2**17 - 1, 2**17, 810_128, 5 * 10**9])
def test_a_batch_comes_evenly_from_all_the_pairs(count):
    for places in (torch.arange(8000), torch.arange(count - 8000, count)):
        first, second = (shuffled(count, 2020, epoch, places).numpy() for epoch in (0, 1))
        cells = np.histogram2d(first[:-1], first[1:], 8, [[0, count]] * 2)[0]

        assert scipy.stats.chisquare(cells.ravel()).pvalue > 0.001
        assert np.mean(first == second) < 0.001


def test_an_epoch_by_interaction_takes_each_pair_once(native, small):
    pairs = trainer_for(small, SOFTMAX, native)._sample(small.train.nnz).numpy() - [0, 20]
    assert sorted(pairs.tolist()) == np.transpose(small.train.nonzero()).tolist()


def test_an_option_wins_over_the_preset_and_the_paper_is_the_default():
    fast = settings_for("fast", {"layer": 2, "lr": None}, 10**6)

    assert fast == dataclasses.replace(settings_for("fast", {}, 10**6), layer=2)
    assert dataclasses.astuple(settings_for("paper", {}, 10**6))[:10] == (
        *(2048, 64, 3, 1e-3, 1e-4, (20,), 1000, 2020, "bpr", "user"),
    )


@given(pairs=st.integers(0, 10**11), items=st.integers(0, 2**31))
def test_the_fast_preset_suits_any_size(pairs, items):
    fast = settings_for("fast", {}, pairs, items)

    assert fast.batch % fast.negatives == 0
    assert pairs / fast.batch <= 50 or fast.batch == 2**20
    assert fast.lr <= 0.01
    assert 0.1 <= fast.temperature <= 0.3


def test_the_fast_preset_learns_the_demo(demo, native):
    model = nbkit.train(demo, preset="fast", epochs=5, knn=False, device="cpu", progress=False)
    assert model.metrics["recall@20"] > 2.5 * model.baseline["recall@20"]


@pytest.mark.parametrize(
    ("preset", "given", "message"),
    [
        ("quick", {}, "paper or fast"),
        ("fast", {"loss": ["bpr"]}, "bpr or softmax"),
        ("fast", {"sampling": "item"}, "user or interaction"),
        ("fast", {"temperature": 0.001}, "0.025 or more"),
        ("fast", {"negatives": 1}, "from 2"),
        ("fast", {"batch": 1}, "2 or more"),
    ],
)
def test_bad_settings_are_refused_by_name(preset, given, message):
    with pytest.raises(NbkitError, match=message):
        settings_for(preset, given)
