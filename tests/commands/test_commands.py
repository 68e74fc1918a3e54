"""The shell command and the magic."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from dataclasses import asdict

import pytest
import torch

from nbkit import NbkitError
from nbkit.commands import COMMANDS
from nbkit.display.report import Report, Table
from nbkit.recsys.train.config import Settings
from support import (
    ROOT,
    here,
    in_ipython,
    interruptible,
    nbkit_command,
    nbkit_json,
    script,
)
from support.machines import EFSMI, smi_table


def test_setting_up_imports_neither_torch_nor_numpy():
    output = in_ipython("%accel", "%accel install", "%accel check  # is it alive?", "%accel --help")

    assert "success [True, True, True, True, True]" in output
    assert "imported []" in output
    assert "This machine" in output
    assert "usage: %accel" in output


@pytest.mark.slow
@pytest.mark.parametrize("line", ["%accel train --epochs many", "%accel fly", "%accel train 'a"])
def test_a_mistake_fails_the_cell_without_a_traceback(line):
    output = in_ipython(line)

    assert "success [True, False]" in output
    assert "%accel" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_refuses_in_json(command, capsys):
    here(command, "--help")
    assert "--json" in capsys.readouterr().out

    with pytest.raises(NbkitError):
        here(command, "--json", "--nonsense")
    assert json.loads(capsys.readouterr().out)["error"]["code"] == "bad-option"


@pytest.mark.parametrize(
    ("words", "status"), [(["train", "--batch", "0"], 2), (["train", "--dataset", "absent"], 1)]
)
def test_a_mistake_in_the_shell_is_a_message_and_a_status(words, status):
    done = nbkit_command(*words)

    assert (done.returncode, done.stdout) == (status, "")
    assert len(done.stderr.splitlines()) == 2


def test_train_prints_the_lines_of_the_dgl_example(native):
    done = nbkit_command("train", "--epochs", 2, "--device", "cpu")

    assert "\ndevice: cpu\n" in done.stdout
    epoch = r"^Epoch (\d)/2 finished. Epoch time: \d+\.\d\ds, Average BPR Loss: 0\.\d{4}$"
    assert re.findall(epoch, done.stdout, re.MULTILINE) == ["1", "2"]
    assert re.search(r"recall@20 +ndcg@20 +precision@20\n +LightGCN.*\n +most popular", done.stdout)
    assert "Top 10 for user reader-0 in demo (synthetic" in done.stdout
    assert "20/20 batches, 00:00 left" in done.stderr


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_the_time_left(native):
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-m", "nbkit", "train", "--epochs", "1"], stderr=terminal)
    assert re.search(rb"\r +0%\|.*0/10 batches, \S+ left", os.read(screen, 4096))


@pytest.mark.slow
def test_train_json_is_one_object_and_follows_every_flag(native):
    flags = {"batch": 512, "recdim": 7, "layer": 1, "lr": 0.01, "decay": 0, "epochs": 2, "seed": 5}
    words = [word for name, value in flags.items() for word in (f"--{name}", value)]

    result = nbkit_json("train", *words, "--topks", "[5, 50]", "--device", "cpu")

    assert result["settings"] == {**asdict(Settings()), **flags, "topks": [5, 20, 50]}
    assert (result["device"], result["backend"]) == ("cpu", "native-cpu")
    assert [set(epoch) for epoch in result["epochs"]] == [{"loss", "seconds"}] * 2
    assert result["metrics"]["recall@5"] < result["metrics"]["recall@20"]


@pytest.mark.parametrize("words", [["10", "50"], ["10,50"], ["[10,", "50]"]])
def test_topks_is_read_however_it_is_spelt(native, words):
    assert here("train", "--epochs", 0, "--topks", *words)["settings"]["topks"] == (10, 20, 50)


@pytest.mark.slow
def test_ctrl_c_scores_the_model_so_far(native):
    command = [sys.executable, "-m", "nbkit", "train", "--epochs", "100000"]
    with interruptible(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Epoch 2/"))
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()

    assert process.returncode == 130
    assert re.search(r"(?s)Interrupted after.*recall@20", output)


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
def test_a_card_that_torch_cannot_use_is_never_passed_over_in_silence(
    native, tmp_path, monkeypatch
):
    script(tmp_path / "nvidia-smi", f"echo '{smi_table(['T4'], '580.82.07')}'")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    result = nbkit_json("train", "--epochs", 1)

    assert result["device"] == "cpu"
    assert "cannot use the Tesla T4" in result["warnings"][0]["summary"]
    with pytest.raises(NbkitError, match="nbkit install"):
        here("train", "--device", "cuda")


@pytest.mark.slow
def test_check_adds_vectors_through_torch_and_through_our_kernel(native):
    (device,) = nbkit_json("check", "--device", "cpu")["devices"]
    assert device["passed"] == ["addition", "matrix product", "addition on nbkit's kernel"]


@pytest.mark.slow
def test_with_torch_gcu_training_runs_on_reference_and_says_so(native, tmp_path, monkeypatch):
    registration = pytest.importorskip("torch.utils.backend_registration")
    if not hasattr(registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot make a device in Python")
    expected = here("train", "--epochs", 2, "--device", "cpu")
    script(tmp_path / "efsmi", f"echo '{EFSMI}'")
    (tmp_path / "torch_gcu.py").write_text((ROOT / "tests/support/mock_gcu.py").read_text())
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    path = f"{tmp_path}:{ROOT / 'tests'}"
    result = nbkit_json("train", "--epochs", 2, "--device", "gcu", PYTHONPATH=path)

    assert (result["device"], result["backend"]) == ("gcu:0", "reference")
    assert "no compiled kernels for the Enflame GCU" in result["warnings"][0]["summary"]
    assert result["epochs"][1]["loss"] == pytest.approx(expected["epochs"][1]["loss"], rel=1e-5)
    assert result["metrics"] == pytest.approx(expected["metrics"], abs=1e-3)


def test_text_stays_text_in_html():
    attack = "<script>alert(1)</script>"

    html = Report(Table(attack, [[attack]], [attack]), attack)._repr_html_()

    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 4
