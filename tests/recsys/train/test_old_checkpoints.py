"""Checkpoints and models that nbkit 0.1.0 wrote.

The expected values are where that release ends. They are compared up to rounding, which differs
between processors.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import nbkit
from nbkit import NbkitError
from support import here

FORMATS = Path(__file__).parents[2] / "formats"
ENDS = {
    "paper": ([0.6884838, 0.6745204, 0.6471971], 3, [-0.1231417, 0.1695281, -0.3246638, 0.2103098]),
    "fast": ([1.6230273, 1.5334952, 1.4648365], 1, [-0.0088595, -0.0517786, 0.0541254, 0.1192408]),
}


@pytest.mark.versions
@pytest.mark.parametrize("preset", ENDS)
def test_it_resumes_to_where_its_release_would(native, tmp_path, preset):
    """It was interrupted in its second epoch."""
    out = shutil.copy(FORMATS / f"checkpoint-1-{preset}.nbkit", tmp_path)
    data, (losses, best_epoch, first_row) = nbkit.load_model(out).data, ENDS[preset]

    model = nbkit.train(data, preset=preset, out=out, resume=True, device="cpu", progress=False)

    assert [epoch["loss"] for epoch in model.epochs] == pytest.approx(losses, abs=1e-5)
    np.testing.assert_allclose(model.state["table"][0], first_row, atol=1e-5)
    assert (model.best_epoch, model.interrupted) == (best_epoch, False)
    assert model.settings["init"] == "random"


DATED = FORMATS / "dated.csv"  # which that release split at random


@pytest.mark.parametrize("loaded_first", [False, True])
def test_dated_data_resumes_with_the_random_split_that_it_had(native, tmp_path, loaded_first):
    out = shutil.copy(FORMATS / "dated-1.nbkit", tmp_path)
    data = nbkit.load_dataset(DATED) if loaded_first else DATED

    model = nbkit.train(data, epochs=4, out=out, resume=True, device="cpu", progress=False)

    losses = [0.6929525, 0.6918788, 0.6881286, 0.6838765]
    assert [epoch["loss"] for epoch in model.epochs] == pytest.approx(losses, abs=1e-5)
    assert model.metrics["ndcg@20"] == pytest.approx(0.5960024)
    assert (model.data.split, nbkit.load_dataset(DATED).split) == ("random", "time")
    assert b"/mnt/shop" not in Path(out).read_bytes()


@pytest.mark.parametrize("words", [["--split", "time"], ["--min-rating", 2]])
def test_a_split_that_is_asked_for_or_other_rows_are_refused(tmp_path, words):
    out = shutil.copy(FORMATS / "dated-1.nbkit", tmp_path)
    with pytest.raises(NbkitError, match="other data"):
        here("train", "--dataset", DATED, "--out", out, "--resume", "--device", "cpu", *words)


def test_a_refitted_model_of_format_2_has_finished_and_has_no_checkpoint(tmp_path):
    out = shutil.copy(FORMATS / "dated-2.nbkit", tmp_path)
    options = {"out": out, "resume": True, "device": "cpu", "progress": False}

    assert nbkit.train(DATED, **options).recommend("u1") == nbkit.load_model(out).recommend("u1")
    with pytest.raises(NbkitError, match="kept no checkpoint"):
        nbkit.train(DATED, epochs=9, **options)
