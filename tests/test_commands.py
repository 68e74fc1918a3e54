"""The shell command and the magic."""

import json
import re
import signal
import subprocess
import sys

import pytest
import torch

from nbkit import NbkitError
from nbkit.commands import COMMANDS, run
from nbkit.display.report import Report, Table
from support import nbkit_command, nbkit_json, script, shell, write_dataset
from support.machines import smi_table

IN_IPYTHON = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
print("success", [shell.run_cell(cell).success for cell in ["%load_ext nbkit", *sys.argv[1:]]])
print("imported", [name for name in ("torch", "numpy", "scipy") if name in sys.modules])
"""


def in_ipython(*cells):
    return shell(sys.executable, "-c", IN_IPYTHON, *cells).stdout


def here(*words):
    return run("nbkit", list(map(str, words)), show=print)


def test_setting_up_imports_neither_torch_nor_numpy():
    output = in_ipython("%accel", "%accel install", "%accel check  # is it alive?", "%accel --help")

    assert "success [True, True, True, True, True]" in output
    assert "imported []" in output
    assert "This machine" in output
    assert "usage: %accel" in output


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


def test_train_json_is_one_object_and_follows_every_flag(native):
    flags = {"batch": 512, "recdim": 7, "layer": 1, "lr": 0.01, "decay": 0, "epochs": 2, "seed": 5}
    words = [word for name, value in flags.items() for word in (f"--{name}", value)]

    result = nbkit_json("train", *words, "--topks", "[5, 50]", "--device", "cpu")

    assert result["settings"] == {**flags, "topks": [5, 20, 50]}
    assert (result["device"], result["backend"]) == ("cpu", "native-cpu")
    assert [set(epoch) for epoch in result["epochs"]] == [{"loss", "seconds"}] * 2
    assert result["metrics"]["recall@5"] < result["metrics"]["recall@20"]


@pytest.mark.parametrize("words", [["10", "50"], ["10,50"], ["[10,", "50]"]])
def test_topks_is_read_however_it_is_spelt(native, words):
    assert here("train", "--epochs", 0, "--topks", *words)["settings"]["topks"] == (10, 20, 50)


def test_ctrl_c_scores_the_model_so_far(native):
    command = [sys.executable, "-m", "nbkit", "train", "--epochs", "100000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Epoch 2/"))
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()

    assert process.returncode == 130
    assert re.search(r"(?s)Interrupted after.*recall@20", output)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a card")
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


def test_bench_times_contenders_that_agree(native, tmp_path):
    folder = write_dataset(tmp_path, "0 1 2\n1 2 3\n2 4\n", "0 3\n")

    step = here("bench", "--dataset", folder, "--rounds", 1, "--batch", 8)["step"]

    assert [entry["name"] for entry in step] == ["nbkit", "tuned-torch", "authors-coo"]
    assert all(entry["update_error"] < 1e-4 and entry["median_ms"] > 0 for entry in step)


def test_text_stays_text_in_html():
    attack = "<script>alert(1)</script>"

    html = Report(Table(attack, [[attack]], [attack]), attack)._repr_html_()

    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 4
