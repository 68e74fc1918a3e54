"""Training on torch_npu's operators gives the CPU's model. An operator sent to the host raises."""

import pytest
import scipy.sparse as sp
import torch
from mock_values import compiled, copies

import nbkit
from nbkit.backends import chooser
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.losses import trainer_for

WAYS = {
    "paper": {"preset": "paper"},
    "fast": {"preset": "fast"},
    "best": {"preset": "best"},
    "softmax by user": {"loss": "softmax", "sampling": "user"},
    "early stopping": {"sampling": "interaction", "patience": 1},
    "no layers": {"layer": 0},
}


@pytest.fixture(scope="module")
def matrix():
    return sp.random(40, 30, 0.3, format="csr", random_state=0)


@pytest.mark.parametrize("way", WAYS)
def test_the_model_is_the_cpus(native, matrix, way):
    options = {"recdim": 5, "batch": 100, "epochs": 2, "progress": False, **WAYS[way]}
    compiled.clear()

    actual, expected = (nbkit.train(matrix, device=on, **options) for on in ("npu", "cpu"))

    torch.testing.assert_close(actual.item_vectors, expected.item_vectors, atol=2e-4, rtol=0)
    assert actual.metrics == pytest.approx(expected.metrics, abs=2e-3)
    assert set(compiled) <= {"__rshift__"}  # torch_npu has no other exact way to shift right


@pytest.mark.parametrize("loss", ["bpr", "softmax"])
def test_a_step_copies_nothing_and_needs_no_operator_compiler(npu, matrix, loss):
    def counts_of_an_epoch(batch):
        settings = Settings(recdim=5, batch=batch, loss=loss)
        trainer = trainer_for(nbkit.load_dataset(matrix), settings, chooser.backend_for(npu))
        trainer.epoch()
        copies.clear(), compiled.clear()
        trainer.epoch()
        return {**copies, **compiled}

    assert counts_of_an_epoch(batch=30) == counts_of_an_epoch(batch=150)


def test_a_batch_larger_than_the_chip(native):
    data = nbkit.load_dataset(sp.random(400, 300, 0.9, format="csr", random_state=0), split="none")
    options = {"recdim": 2, "batch": 100_000, "epochs": 1, "negatives": 4, "progress": False}

    actual, expected = (
        nbkit.train(data, device=on, loss="softmax", **options) for on in ("npu", "cpu")
    )

    assert actual.epochs[0]["loss"] == pytest.approx(expected.epochs[0]["loss"], rel=1e-4)


def test_online_compilation_is_announced(npu, monkeypatch):
    monkeypatch.setattr(torch.npu, "is_jit_compile_false", lambda: False)

    with pytest.warns(nbkit.FallbackWarning, match="set_compile_mode"):
        chooser.backend_for(npu)
