"""A run survives signals, kills and full disks, and resumes bitwise identically."""

import os
import resource
import signal
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

import nbkit
from nbkit import FallbackWarning, NbkitError
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.train import api, signals
from support import here, interruptible, wait_for
from support.models import contents, quick, shop
from support.training import ctrl_c, during_step, raising

STEPS = -(-shop().train.nnz // 128)  # an epoch


@pytest.fixture
def out(native, tmp_path):
    return tmp_path / "shop.nbkit"


@contextmanager
def disk_with_room_for(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("options", [{}, {"patience": 0}, {"loss": "softmax", "negatives": 16}])
@pytest.mark.parametrize("step", [1, STEPS, STEPS + 1, 3 * STEPS - 1, 4 * STEPS])
def test_a_run_interrupted_in_any_step_resumes_bitwise_identically(out, options, step):
    with during_step(step, ctrl_c):
        first = quick(shop(), epochs=4, out=out, **options)

    resumed = nbkit.train(shop(), out=out, resume=True, device="cpu", progress=False)

    assert (first.interrupted, first.state["steps"][0]) == (True, step)
    assert contents(resumed) == contents(quick(shop(), epochs=4, **options))
    assert contents(nbkit.load_model(out)) == contents(resumed)


def test_more_epochs_go_on_from_the_latest_and_remember_the_best(out):
    whole = quick(shop(), epochs=500, patience=5)
    quick(shop(), epochs=whole.best_epoch + 2, patience=5, out=out)

    for _ in range(2):  # the second finds nothing to do
        assert contents(quick(shop(), epochs=500, out=out, resume=True)) == contents(whole)


def test_a_run_is_saved_at_intervals_even_inside_an_epoch(out):
    with during_step(STEPS + 3, raising(SystemError())), pytest.raises(SystemError):
        quick(shop(), out=out, save_every=0)

    saved = nbkit.load_model(out)
    assert saved.state["steps"][0] == STEPS + 2
    assert "saved before it was scored" in str(saved)
    assert contents(quick(shop(), out=out, resume=True)) == contents(quick(shop()))


@pytest.mark.parametrize(
    "back_end", ["reference", pytest.param("emulated", marks=pytest.mark.slow), "on_gpu"]
)
def test_a_run_resumes_on_another_back_end(request, out, monkeypatch, back_end):
    backend, whole = request.getfixturevalue(back_end), quick(shop(), epochs=2, patience=0)
    quick(shop(), epochs=1, patience=0, out=out)
    monkeypatch.setattr(api, "backend_for", lambda *_, **__: backend)

    resumed = quick(shop(), epochs=2, knn=False, out=out, resume=True)

    assert resumed.backend == backend.name
    torch.testing.assert_close(resumed.item_vectors, whole.item_vectors, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (shop(seed=1), {}, "other data: its train .* validation .* test interactions"),
        (shop(users=61), {}, "other data: its users differ"),
        (replace(shop(), items=shop().items[::-1]), {}, "other data: its items differ"),
        (replace(shop(), validation=None), {}, "other data: its .*validation interactions differ"),
        (shop(), {"lr": 0.5}, "has lr 0.02, not 0.5"),
        (shop(), {"init": "smoothed"}, "has init random, not smoothed"),
        (shop(), {"preset": "fast"}, "has loss bpr, not softmax"),
    ],
)
def test_resuming_refuses_other_data_and_other_settings(out, data, options, message):
    quick(shop(), out=out)
    before = out.read_bytes()

    with pytest.raises(NbkitError, match=message):
        quick(data, out=out, resume=True, **options)
    assert out.read_bytes() == before


@pytest.mark.slow
def test_one_command_starts_a_run_and_continues_it(out, capsys):
    words = ["train", "--recdim", 4, "--batch", 8192, "--patience", 9, "--device", "cpu"]

    here(*words, "--epochs", 1, "--out", out, "--resume")
    resumed = here(*words, "--epochs", 2, "--out", out, "--resume")

    assert capsys.readouterr().out.count("Epoch 1/") == 1
    assert resumed["example"] == here(*words, "--epochs", 2)["example"]
    assert resumed["out"] == str(out)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sales.csv", "is not an nbkit model"),
        (".", "a folder or a device"),
        ("pipe", "a folder or a device"),
        ("sales.csv/model", "cannot be written"),
    ],
)
@pytest.mark.parametrize("resume", [False, True])
def test_a_bad_out_is_refused_before_the_data_is_read(tmp_path, name, message, resume):
    (tmp_path / "sales.csv").write_text("user,item\n")
    os.mkfifo(tmp_path / "pipe")

    with pytest.raises(NbkitError, match=message):
        quick("absent", out=tmp_path / name, resume=resume)
    assert (tmp_path / "sales.csv").read_text() == "user,item\n"


def test_saving_keeps_a_link_and_a_mode_and_makes_folders(out):
    real = out.parent / "new" / "real.nbkit"
    quick(shop(), epochs=1).save(real)
    real.chmod(0o600)
    out.symlink_to(real)

    quick(shop(), out=out, resume=True)

    assert len(nbkit.load_model(real).epochs) == 3
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_a_full_disk_costs_neither_the_last_file_nor_the_run(out):
    quick(shop(), epochs=1, out=out)
    before = out.read_bytes()

    with disk_with_room_for(len(before) // 2), pytest.warns(FallbackWarning, match="be written"):
        model = quick(shop(), out=out, resume=True, save_every=0)

    assert (out.read_bytes(), os.listdir(out.parent)) == (before, [out.name])
    assert contents(model) == contents(quick(shop()))


@pytest.mark.filterwarnings("ignore::nbkit.FallbackWarning")
def test_a_command_that_could_not_save_fails(out, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(NbkitError, match="No space left"):
        here("train", "--epochs", 0, "--out", out, "--device", "cpu")


def test_a_diverged_run_does_not_replace_a_good_file(out):
    good = quick(shop(), out=out)
    with pytest.raises(NbkitError, match="diverged"):
        quick(shop(), lr=1e300, out=out, save_every=0)
    assert contents(nbkit.load_model(out)) == contents(good)


def test_a_second_ctrl_c_does_not_wait_and_saves_no_half_step(out, monkeypatch):
    monkeypatch.setattr(signals, "ECHO_SECONDS", 1e-3)

    def twice():
        ctrl_c()
        threading.Event().wait(0.01)
        ctrl_c()

    with during_step(3, twice):
        model = quick(shop(), out=out, save_every=0)

    assert (model.interrupted, len(model.recommend("u001"))) == (True, 10)
    assert nbkit.load_model(out).state["steps"][0] == 2
    model.save(out)
    with pytest.raises(NbkitError, match="middle of a step"):
        quick(shop(), out=out, resume=True)


@pytest.mark.parametrize("preset", ["paper", pytest.param("best", marks=pytest.mark.slow)])
@pytest.mark.parametrize("first_in", ["a step", "a save"])
def test_ctrl_c_during_every_save_loses_neither_model_nor_file(out, monkeypatch, preset, first_in):
    usual = os.fsync
    monkeypatch.setattr(signals, "ECHO_SECONDS", 1e-4)

    def fsync(descriptor):
        if list(out.parent.glob(".*.part")):
            ctrl_c()
            ctrl_c()
        usual(descriptor)

    with monkeypatch.context() as patch, during_step(first_in == "a step" and 2, ctrl_c):
        patch.setattr(os, "fsync", fsync)
        assert quick(shop(), preset=preset, out=out, save_every=0).interrupted

    resumed = quick(shop(), out=out, resume=True)
    assert contents(resumed) == contents(quick(shop(), preset=preset))


def test_training_in_a_thread_needs_no_signal_handler(out):
    thread = threading.Thread(target=lambda: quick(shop(), out=out))
    thread.start()
    thread.join()
    assert isinstance(nbkit.load_model(out), Recommender)


@pytest.mark.slow
def test_sigterm_saves_the_run_and_then_ends_the_process(out):
    words = ["train", "--recdim", "4", "--device", "cpu", "--no-knn"]
    command = [sys.executable, "-m", "nbkit", *words, "--epochs", "100000", "--out", out]
    with interruptible(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Epoch 1/"))
        process.terminate()
        output = process.stdout.read()

    assert process.returncode == -signal.SIGTERM
    assert "Add --resume" in output
    words += ["--epochs", len(nbkit.load_model(out).epochs) + 2]
    assert here(*words, "--out", out, "--resume")["example"] == here(*words)["example"]


STUCK_IN_A_SAVE = """
import pathlib, sys, time
from nbkit.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(bytes(100_000))
    time.sleep(600)
"""


def test_a_kill_during_a_save_leaves_the_last_file_and_the_next_save_tidies_up(out):
    model = quick(shop(), out=out)
    with subprocess.Popen([sys.executable, "-c", STUCK_IN_A_SAVE, out]) as writer:
        try:
            wait_for(lambda: any(draft.stat().st_size for draft in out.parent.glob(".*.part")))
            model.save(out)
            assert len(os.listdir(out.parent)) == 2  # a live writer's draft is left alone
        finally:
            writer.kill()

    assert contents(nbkit.load_model(out)) == contents(model)
    model.save(out)
    assert os.listdir(out.parent) == [out.name]
