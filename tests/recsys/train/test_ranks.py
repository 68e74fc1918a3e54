"""Several real processes over gloo against one, and what happens when one of them dies."""

import dataclasses
import os
import signal
import sys
from contextlib import suppress

import numpy as np
import pytest
import torch

import nbkit
from nbkit import NbkitError
from nbkit.backends.chooser import backend_for
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.train import launcher
from nbkit.recsys.train.checkpoints import Checkpoints
from nbkit.recsys.train.config import Run, Settings
from nbkit.recsys.train.launcher import launch
from nbkit.recsys.train.losses import trainer_for
from support.libraries import CPU
from support.models import quick, shop
from support.processes import children_of

QUIET = {"device": "cpu", "progress": False, "knn": False}
TWO = Run(nproc=2)
BPR = Settings(batch=512, lr=0.01)
SOFTMAX = Settings(loss="softmax", sampling="interaction", batch=500, negatives=64, layer=1)


class Stop(Exception):
    pass


def take_steps(trainer, until):
    def after_step():
        if trainer.steps == until:
            raise Stop

    with suppress(Stop):
        while True:
            trainer.epoch(after_step)


def error_of_update(start, expected, actual):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected - start)


def bytes_of_tables(trainer):
    tables = [trainer._table, trainer._mean, trainer._variance, trainer._gradient]
    return sum(table.nbytes for table in tables + trainer._buffers)


@pytest.fixture(scope="class", params=[2, pytest.param(4, marks=pytest.mark.slow)])
def ranks(request, native):
    with launch(Run(nproc=request.param), CPU) as ranks:
        yield ranks


class TestAgainstOneRank:
    @pytest.mark.parametrize("settings", [BPR, SOFTMAX], ids=["bpr", "softmax"])
    @pytest.mark.parametrize("recdim", [64, 7])
    def test_twenty_steps_make_the_same_update(self, ranks, demo, native, settings, recdim):
        settings = dataclasses.replace(settings, recdim=recdim)
        one, many = trainer_for(demo, settings, native), trainer_for(demo, settings, native, ranks)
        start = one.table()
        assert torch.equal(many.table(), start)

        for trainer in (one, many):
            take_steps(trainer, 20)

        assert error_of_update(start, one.table(), many.table()) < 1e-4
        torch.testing.assert_close(many.embeddings(), one.embeddings())
        assert many.epoch() == pytest.approx(one.epoch(), rel=1e-5)
        assert bytes_of_tables(many) * recdim == bytes_of_tables(one) * (recdim // ranks.size)

    @pytest.mark.parametrize("settings", [BPR, SOFTMAX], ids=["bpr", "softmax"])
    def test_a_run_moves_there_and_back_in_mid_epoch(self, ranks, demo, native, settings):
        one, many = trainer_for(demo, settings, native), trainer_for(demo, settings, native, ranks)
        start, back = one.table(), trainer_for(demo, settings, native)

        take_steps(one, 5)
        many.restore(one.state())
        np.testing.assert_equal(many.state(), one.state())
        take_steps(many, 12)
        back.restore(many.state())

        assert back.epoch() == pytest.approx(one.epoch(), rel=1e-5)
        assert error_of_update(start, one.table(), back.table()) < 1e-4

    def test_the_smoothed_start_is_the_same(self, ranks, demo, native):
        settings = dataclasses.replace(SOFTMAX, init="smoothed", recdim=7)
        one, many = trainer_for(demo, settings, native), trainer_for(demo, settings, native, ranks)
        torch.testing.assert_close(many.table(), one.table())

    def test_a_batch_with_fewer_groups_than_ranks(self, ranks, demo, native):
        settings = dataclasses.replace(SOFTMAX, batch=50, negatives=64, recdim=8)
        one, many = trainer_for(demo, settings, native), trainer_for(demo, settings, native, ranks)
        for trainer in (one, many):
            take_steps(trainer, 3)
        torch.testing.assert_close(many.table(), one.table())

    @pytest.mark.parametrize("users", [1, 1200])
    def test_scores_split_by_user_are_the_same(self, ranks, demo, native, users):
        vectors = trainer_for(demo, BPR, native, ranks).embeddings().split(list(demo.train.shape))
        alone = Evaluator(demo.train, demo.test, native, (5, 20), users)
        shared = Evaluator(demo.train, demo.test, native, (5, 20), users, ranks)

        assert shared.embeddings(*vectors) == pytest.approx(alone.embeddings(*vectors), rel=1e-12)

    def test_a_second_group_is_refused(self, ranks):
        with pytest.raises(NbkitError, match="already belongs"), launch(TWO, CPU):
            pass


@pytest.mark.slow
def test_a_whole_run_and_its_file_do_not_depend_on_the_ranks(demo, native, tmp_path):
    options = {"preset": "fast", "epochs": 2, "patience": 5, "batch": 4096, **QUIET}
    before = torch.get_num_threads(), dict(os.environ), sys.excepthook, children_of(os.getpid())

    nbkit.train(demo, out=tmp_path / "one", **options)
    nbkit.train(demo, out=tmp_path / "two", nproc=2, **options)

    one, two = (nbkit.load_model(tmp_path / name) for name in ("one", "two"))
    assert (two.settings, two.best_epoch) == (one.settings, one.best_epoch)
    assert two.metrics == pytest.approx(one.metrics, abs=1e-3)
    for name, array in one.state.items():
        np.testing.assert_allclose(two.state[name], array, atol=1e-5)
    after = torch.get_num_threads(), dict(os.environ), sys.excepthook, children_of(os.getpid())
    assert after == before


@pytest.mark.slow
def test_best_goes_through_its_stages_on_two_ranks(native):
    one, two = (quick(shop(), preset="best", nproc=nproc) for nproc in (1, 2))
    np.testing.assert_allclose(two.embeddings.items, one.embeddings.items, atol=1e-4)
    assert two.metrics == pytest.approx(one.metrics, abs=0.01)


@pytest.mark.slow
def test_a_dead_rank_ends_the_run_and_the_last_file_resumes(demo, native, tmp_path, monkeypatch):
    options = {"preset": "fast", "epochs": 2, "batch": 4096, "out": tmp_path / "model", **QUIET}
    others, save = set(children_of(os.getpid())), Checkpoints.save

    def save_and_kill(checkpoints, model):
        save(checkpoints, model)
        if model.state["steps"] == 3:
            (child,) = set(children_of(os.getpid())) - others
            os.kill(child, signal.SIGKILL)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_and_kill)
        with pytest.raises(NbkitError, match=r"(?s)Rank 1 has died.*signal 9.*resume=True"):
            nbkit.train(demo, nproc=2, save_every=0, **options)

    assert nbkit.load_model(options["out"]).state["steps"] == 3
    resumed = nbkit.train(demo, resume=True, **options)
    unbroken = nbkit.train(demo, **{**options, "out": None})
    torch.testing.assert_close(resumed.item_vectors, unbroken.item_vectors)


def test_a_rank_that_cannot_start_is_named(monkeypatch):
    monkeypatch.setattr(launcher, "call_command", lambda *_, **__: ["sh", "-c", "exit 3"])
    with pytest.raises(NbkitError, match=r"Rank 1 has died.*status 3"), launch(TWO, CPU):
        pass


@pytest.mark.slow
def test_another_ranks_own_error_reaches_the_first(monkeypatch):
    monkeypatch.setattr(nbkit, "__version__", "0.0.0")
    with pytest.raises(NbkitError, match=r"Rank 1: .* rank 0 has 0.0.0"), launch(TWO, CPU):
        pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nproc": 0}, "nproc cannot be 0"),
        ({"nproc": "2"}, "nproc cannot be '2'"),
        ({"nproc": 9, "recdim": 8}, "9 ranks cannot share 8 columns"),
    ],
)
def test_a_bad_number_of_ranks_is_refused(demo, options, message):
    with pytest.raises(NbkitError, match=message):
        nbkit.train(demo, **options, **QUIET)


def test_too_few_gpus_are_refused_before_any_rank_starts(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with (
        pytest.raises(NbkitError, match="sees 1 from cuda:1"),
        launch(TWO, torch.device("cuda:1")),
    ):
        pass


def test_a_torch_without_the_collective_library_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_backend_available", lambda name: False)
    with pytest.raises(NbkitError, match="lacks gloo"), launch(TWO, CPU):
        pass


@pytest.mark.skipif(
    torch.cuda.device_count() < 2 or getattr(torch.cuda, "is_mock", False),
    reason="there are not two GPUs",
)
@pytest.mark.parametrize("settings", [BPR, SOFTMAX], ids=["bpr", "softmax"])
def test_two_gpus_make_the_same_update_as_one(gpu, demo, settings):
    first = backend_for(torch.device(gpu.type, 0))
    with launch(TWO, first.device) as ranks:
        one, many = trainer_for(demo, settings, first), trainer_for(demo, settings, first, ranks)
        start = one.table().cpu()
        for trainer in (one, many):
            take_steps(trainer, 20)
        assert error_of_update(start, one.table().cpu(), many.table().cpu()) < 1e-4
