"""Validation, the blend, evaluation and the refit, in their order."""

from dataclasses import replace

import numpy as np
import pytest

import nbkit
from nbkit.recsys.train import stages
from support import here
from support.models import contents, quick, shop
from support.training import ctrl_c, during_step, raising

STEPS = -(-shop().train.nnz // 128)  # an epoch
BENCHMARK = replace(shop(), validation=None, benchmark=True)


@pytest.fixture
def out(native, tmp_path):
    return tmp_path / "shop.nbkit"


@pytest.fixture
def learnt(native, monkeypatch):
    """The training pairs and the epochs of each trainer that is made."""
    usual, seen = stages.trainer_for, []

    def trainer_for(data, settings, *others):
        seen.append((data.train.nnz, settings.epochs))
        return usual(data, settings, *others)

    monkeypatch.setattr(stages, "trainer_for", trainer_for)
    return seen


def test_a_refit_is_a_run_on_everything_for_the_best_epochs_with_the_earlier_scores(native):
    data = shop()
    plain, refitted = quick(data, epochs=6), quick(data, epochs=6, refit=True)
    whole = replace(data, train=data.train + data.validation + data.test, validation=None)

    expected = quick(whole, epochs=plain.best_epoch)

    np.testing.assert_array_equal(refitted.embeddings.items, expected.embeddings.items)
    assert (refitted.metrics, refitted.best_epoch) == (plain.metrics, plain.best_epoch)


@pytest.mark.parametrize("options", [{"preset": "best"}, {"patience": 2, "refit": True}])
def test_a_benchmark_is_scored_on_all_of_train_and_its_test_pairs_change_nothing(learnt, options):
    model = quick(BENCHMARK, **options)
    other_test = quick(replace(BENCHMARK, test=shop().validation), **options)

    (tuned_on, _), last = learnt[:2]
    assert tuned_on < BENCHMARK.train.nnz
    assert (last, len(learnt)) == ((BENCHMARK.train.nnz, model.best_epoch), 4)
    assert model.recommend("u001") == other_test.recommend("u001")
    assert model.metrics != other_test.metrics


def test_best_refits_unless_told_not_to_and_saving_says_what_is_lacking(out, learnt, capsys):
    data = shop()
    held = data.validation.nnz + data.test.nnz

    quick(data, preset="best", refit=False, out=out, progress=True)
    assert f"lacks {held} interactions, which were held out" in (said := capsys.readouterr().out)
    assert "Add refit=True" in said
    model = quick(data, preset="best", out=out, progress=True)

    assert "lacks" not in capsys.readouterr().out
    assert [pairs - data.train.nnz for pairs, _ in learnt] == [0, 0, held]
    assert model.blend is not None
    assert nbkit.load_model(out).recommend("u001") == model.recommend("u001")


def test_best_on_too_few_pairs_to_hold_any_out(native):
    data = nbkit.load_dataset({"user": list("abcc"), "item": list("xyxz")}, split="none")
    assert quick(data, preset="best").recommend("a")


@pytest.mark.parametrize(
    "data", [shop(), pytest.param(BENCHMARK, marks=pytest.mark.slow)], ids=["shop", "benchmark"]
)
@pytest.mark.parametrize("step", [2, 3 * STEPS + 1], ids=["training", "refit"])
def test_best_interrupted_in_any_stage_gives_a_model_and_resumes(out, data, step):
    with during_step(step, ctrl_c):
        first = quick(data, preset="best", out=out)

    assert first.interrupted
    assert len(first.recommend("u001")) == 10
    expected = quick(data, preset="best")
    for _ in range(2):  # the second finds nothing to do
        resumed = quick(data, preset="best", out=out, resume=True)
        assert contents(resumed) == contents(expected)


@pytest.mark.parametrize(
    ("data", "preset"), [(shop(), "paper"), (shop(), "best"), (BENCHMARK, "best")]
)
def test_a_refitted_model_resumes_with_more_epochs_as_if_unbroken(out, data, preset):
    quick(data, preset=preset, refit=True, epochs=1, out=out)
    nbkit.load_model(out).save(out)

    resumed = quick(data, out=out, resume=True)

    assert contents(resumed) == contents(quick(data, preset=preset, refit=True))


@pytest.mark.versions
@pytest.mark.parametrize("preset", ["paper", "fast", "best"])
def test_a_model_of_the_users_own_data_knows_the_newest_customer(native, preset):
    rows = [(f"u{n % 7}", f"p{n % 11}", n) for n in range(50)] + [("newest", "p1", 50)]
    table = dict(zip(["user", "item", "time"], map(list, zip(*rows))))

    model = quick(table, preset=preset, refit=None)

    assert (model.data.train.nnz, model.recommend("newest").kind) == (len(rows), "personal")
    assert model.metrics
    assert "newest" not in quick(table, preset=preset, refit=False).data.users


def test_a_benchmark_is_not_refitted_by_default(learnt):
    assert not quick(replace(shop(), benchmark=True), refit=None).settings["refit"]
    assert len(learnt) == 1


def test_a_finished_run_can_be_refitted_later(out):
    quick(shop(), out=out)
    later = quick(shop(), out=out, resume=True, refit=True)
    assert contents(later) == contents(quick(shop(), refit=True))


def test_an_interrupt_during_evaluation_returns_the_model(native, monkeypatch):
    monkeypatch.setattr(stages.fitting, "scored", raising(KeyboardInterrupt()))
    model = quick(shop())
    assert (model.interrupted, len(model.epochs), model.metrics) == (True, 3, {})


def test_an_interrupt_that_evaluation_survives_still_skips_the_refit(learnt, monkeypatch):
    monkeypatch.setattr(
        stages.fitting, "scored", lambda model, *_: replace(model, interrupted=True)
    )
    assert quick(shop(), refit=True).interrupted
    assert len(learnt) == 1


def test_the_callback_hears_each_epoch_and_may_end_the_run(out):
    heard = []
    model = quick(shop(), refit=True, callback=lambda *told: heard.append(told))
    assert heard == list(enumerate(model.epochs, 1))
    assert set(heard[0][1]) == {"loss", "seconds", "validation"}

    with pytest.raises(LookupError, match="pruned"):
        quick(shop(), out=out, callback=raising(LookupError("pruned")))
    assert len(nbkit.load_model(out).epochs) == 1


@pytest.mark.slow
def test_the_command_takes_both_forms_of_refit(native):
    words = ["train", "--epochs", 0, "--recdim", 4, "--device", "cpu", "--no-knn"]
    assert here(*words, "--refit")["settings"]["refit"]
    assert not here(*words, "--preset", "best", "--no-refit")["settings"]["refit"]


@pytest.mark.parametrize("preset", ["paper", "fast", "best"])
def test_a_gpu_trains_the_cpus_model_and_resumes(gpu, out, preset):
    options = {"preset": preset, "epochs": 2, "layer": 1, "batch": 512, "recdim": 4, "knn": False}
    expected = quick(shop(), **options)
    with during_step(1, ctrl_c):
        quick(shop(), device=gpu, out=out, **options)

    model = quick(shop(), device=gpu, out=out, resume=True, **options)

    assert model.device == str(gpu)
    np.testing.assert_allclose(model.embeddings.items, expected.embeddings.items, atol=1e-4)
