"""Whatever happens to a run, no model and no data at --out is lost."""

import errno
import io
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nbkit
from nbkit import NbkitError
from nbkit.commands import run
from support import here
from support.models import contents, quick, shop
from support.training import ctrl_c, during_step, raising

STEPS = -(-shop().train.nnz // 128)  # an epoch


@pytest.fixture
def out(native, tmp_path):
    return tmp_path / "shop.nbkit"


def epochs_by_file(folder):
    return {path.name: len(nbkit.load_model(path).epochs) for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("options", "stopped_after", "files"),
    [
        ({"epochs": 9}, 1, {"shop.nbkit": 4, "shop.1.nbkit": 1}),
        ({"epochs": 9}, 5, {"shop.nbkit": 4, "shop.1.nbkit": 5}),
        ({"epochs": 9, "loss": "softmax"}, 5, {"shop.nbkit": 4, "shop.1.nbkit": 5}),
        ({"epochs": 2}, None, {"shop.nbkit": 2, "shop.1.nbkit": 4}),
        ({"epochs": 4, "loss": "softmax"}, None, {"shop.nbkit": 4}),
    ],
)
def test_a_run_without_resume_destroys_no_longer_trained_model(out, options, stopped_after, files):
    quick(shop(), epochs=4, knn=False, out=out)

    with during_step(stopped_after and stopped_after * STEPS + 1, ctrl_c):
        quick(shop(), knn=False, out=out, save_every=0, **options)

    assert epochs_by_file(out.parent) == files


@pytest.mark.parametrize("step", [2, 3 * STEPS + 1], ids=["training", "refit"])
def test_a_stopped_rerun_leaves_the_finished_model_until_it_is_resumed(out, step):
    quick(shop(seed=1), refit=True, out=out)
    finished = out.read_bytes()
    with during_step(1, ctrl_c):  # another run's checkpoint, under a name like those beside `out`
        quick(shop(), out=out.with_name("shop.7.nbkit"))

    with during_step(step, ctrl_c):
        quick(shop(), refit=True, patience=0, out=out)
    out.with_name("shop.7.nbkit").touch()
    assert out.read_bytes() == finished

    quick(shop(), out=out, resume=True)
    assert contents(nbkit.load_model(out)) == contents(quick(shop(), refit=True, patience=0))
    assert epochs_by_file(out.parent) == {"shop.nbkit": 3, "shop.7.nbkit": 0}


def test_a_finished_model_stays_while_it_is_trained_further(out):
    quick(shop(), refit=True, out=out)
    finished = out.read_bytes()

    with during_step(2, ctrl_c):
        quick(shop(), epochs=5, out=out, resume=True)

    assert out.read_bytes() == finished
    quick(shop(), epochs=5, out=out, resume=True)
    assert epochs_by_file(out.parent) == {"shop.nbkit": 5}


def test_save_protects_what_out_does(out, capsys):
    (notes := out.with_name("notes.txt")).write_text("mine")
    finished = quick(shop(), out=out)
    with during_step(2, ctrl_c):
        stopped = quick(shop())

    with pytest.raises(NbkitError, match="is not an nbkit model"):
        finished.save(notes)
    with pytest.raises(NbkitError, match="holds a finished model"):
        stopped.save(out)
    with pytest.raises(NbkitError, match="Another run"):
        quick(
            shop(),
            out=out.with_name("live"),
            callback=lambda *_: finished.save(out.parent / "live"),
        )
    quick(shop(), epochs=1).save(out)

    assert notes.read_text() == "mine"
    assert contents(nbkit.load_model(out.with_name("shop.1.nbkit"))) == contents(finished)
    assert "shop.1.nbkit" in capsys.readouterr().err


def test_the_same_mistake_twice_loses_nothing_and_names_the_files(out, capsys, monkeypatch):
    monkeypatch.setattr(os, "link", raising(OSError(errno.EPERM, "no hard links on this disk")))
    for epochs in (3, 2, 1):
        quick(shop(), epochs=epochs, knn=False, out=out, progress=True)

    assert epochs_by_file(out.parent) == {"shop.nbkit": 1, "shop.1.nbkit": 3, "shop.2.nbkit": 2}
    assert f"model of 2 epochs is now {out.parent}/shop.2.nbkit" in capsys.readouterr().out


def test_a_model_that_cannot_be_read_is_kept_too(out):
    quick(shop(), out=out)
    out.write_bytes(damaged := out.read_bytes()[:-100])
    quick(shop(), out=out)
    assert out.with_name("shop.1.nbkit").read_bytes() == damaged


def test_a_second_live_run_is_refused_under_any_spelling(out):
    (link := out.with_name("link")).symlink_to(out)

    def second_run(epoch, entry):
        with pytest.raises(NbkitError, match=r"(?s)Another run is training into.*another out="):
            quick(shop(), out=link, seed=1)

    first = quick(shop(), epochs=1, out=out, callback=second_run)

    assert contents(nbkit.load_model(out)) == contents(first)
    assert len(quick(shop(), epochs=2, out=link, resume=True).epochs) == 2


def test_out_never_overwrites_the_data(native, tmp_path):
    """Even an empty file of it, which would pass for a reserved name."""
    (tmp_path / "train.txt").write_text("0 0 1\n1 1 2\n2 0 2 3\n")
    (tmp_path / "test.txt").touch()
    for name in ("train.txt", "test.txt"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(NbkitError):
            quick(tmp_path, out=tmp_path / "absent" / ".." / name)
        assert (tmp_path / name).read_bytes() == before


class FailingLog(io.StringIO):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def write(self, text):
        if "Epoch 1/" in self.getvalue():
            raise OSError(self.number, os.strerror(self.number))
        return super().write(text)


@pytest.mark.parametrize(
    "number", [errno.EPIPE, pytest.param(errno.ENOSPC, marks=pytest.mark.slow)]
)
def test_a_log_that_fails_ends_only_a_run_that_has_no_file(out, number):
    words = ["train", "--recdim", "4", "--batch", "8192", "--device", "cpu", "--no-knn"]

    run("nbkit", [*words, "--epochs", "3", "--out", str(out)], print, FailingLog(number))

    assert len(nbkit.load_model(out).epochs) == 3
    with pytest.raises(BrokenPipeError):
        run("nbkit", words, print, FailingLog(number))


@pytest.mark.parametrize("options", [{"lr": 1e30, "batch": 10**5, "epochs": 1}, {"lr": 1e5}])
def test_a_diverged_run_fails_even_if_its_numbers_are_finite(out, options):
    with pytest.raises(NbkitError, match=r"diverged\. Lower lr=") as caught:
        quick(shop(), out=out, **options)
    assert (caught.value.finding.code, out.exists()) == ("diverged", False)


@pytest.mark.slow
def test_patience_may_change_on_resuming_a_run_that_held_validation_out(out):
    words = ["train", "--recdim", 4, "--batch", 8192, "--device", "cpu", "--no-knn", "--out", out]
    here(*words, "--epochs", 1, "--patience", 3)
    for epochs, more in [(2, ["--patience", 0]), (3, []), (4, ["--patience", 2])]:
        result = here(*words, "--resume", "--epochs", epochs, *more)
    assert ["validation" in epoch for epoch in result["epochs"]] == [True, False, False, True]


# For each number on its input, a child reruns a training and is killed at that call of a file or
# system function. The imports are paid for once.
KILLER = """
import os, signal, sys
import nbkit
from support.models import quick, shop

CALLS = {"write", "flush", "fsync", "replace", "link", "unlink", "open", "close", "flock"}
data = shop()
quick(data, epochs=0, knn=False)
for line in sys.stdin:
    out, left, epochs, resume = line.split("\\t")
    if os.fork() == 0:
        left = int(left)

        def count(frame, event, function):
            global left
            if event == "c_call" and function.__name__ in CALLS and (left := left - 1) == 0:
                os.kill(os.getpid(), signal.SIGKILL)

        options = {"epochs": int(epochs), "resume": "True" in resume, "save_every": 0}
        sys.setprofile(count)
        quick(data, out=out, knn=False, batch=1000, **options)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(scope="module")
def killer(native):
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLER], env=variables, **pipes) as process:

        def rerun(*arguments):
            print(*arguments, sep="\t", file=process.stdin, flush=True)
            return int(process.stdout.readline())

        yield rerun
        with suppress(OSError):
            process.stdin.close()


@pytest.mark.slow
@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(call=st.integers(1, 700), epochs=st.sampled_from([1, 3]), resume=st.booleans())
def test_a_kill_at_any_point_leaves_a_whole_model(killer, tmp_path_factory, call, epochs, resume):
    out, options = tmp_path_factory.mktemp("killed") / "m.nbkit", {"batch": 1000, "knn": False}
    quick(shop(), epochs=2, out=out, **options)

    assert killer(out, call, epochs, resume) in (0, -signal.SIGKILL)

    models = [nbkit.load_model(path) for path in out.parent.glob("m*.nbkit")]
    assert max(len(model.epochs) for model in models) >= 2
    resumed = quick(shop(), epochs=4, out=out, resume=True, **options)
    assert contents(resumed) == contents(quick(shop(), epochs=4, **options))
