"""Examining machines, and the doctor as a command."""

import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError
from nbkit.doctor import symptoms
from nbkit.doctor.explain import explain, read_log
from support import here, in_ipython, nbkit_command, nbkit_json, need, shell
from support.machines import colab, dcu, gcu, kaggle, machine, old_modelarts, radeon


@pytest.mark.parametrize(
    ("found", "code"),
    [
        (kaggle(), "torch-does-not-fit"),
        (colab(cuda="13.0"), "nvcc-mismatch"),
        (colab(packages={"dgl": "0.1.3"}), "dgl-ancient"),
        (colab(packages={"dgl": "2.1.0+cu121", "torch": "2.2.2"}), "dgl-torch-version"),
        (colab(packages={"dgl": "2.1.0", "psutil": "5.9.5"}), "dgl-missing-packages"),
        (colab(packages={"nbkit": "0.0.10"}), "name-clash"),
        (colab(variables={"CUDA_VISIBLE_DEVICES": ""}), "cards-hidden"),
        (machine(["T4"]), "no-compiler"),
        (
            machine(programs={"g++": "g++ (GCC) 4.8.5 20150623 (Red Hat 4.8.5-44)"}),
            "compiler-too-old",
        ),
        (radeon("gfx942", programs={"g++": "g++ 12.2.0"}), "no-compiler"),
        (machine(packages={"torch": "2.2.2", "numpy": "2.0.2"}), "built-for-numpy-1"),
        (radeon("gfx942", packages={"torch": "2.9.0+cpu"}), "torch-does-not-fit"),
        (old_modelarts(**{"torch-npu": "2.2.0"}), "plugin-mismatch"),
        (old_modelarts(**{"torch-npu": "2.1.0.post17"}), "cann-pairing"),
        (old_modelarts(**{"torch-npu": "2.1.0.post6"}), "cann-missing-packages"),
        (old_modelarts(**{"torch-npu": "2.1.0.post6", "numpy": "2.0.2"}), "cann-numpy-2"),
        (machine(packages={"torch": "2.9.0", "torch-npu": "2.9.0"}), "no-toolkit"),
        (dcu(variables={"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}), "two-masks"),
        (dcu(packages={"torch": "2.5.1+das.opt1.dtk2604"}), "dtk-mismatch"),
        (
            gcu(packages={"paddlepaddle": "3.3.1", "paddle-custom-gcu": "3.0.0"}),
            "paddle-plugin-mismatch",
        ),
    ],
)
def test_a_fault_is_seen_from_the_machine_alone(found, code):
    assert code in [finding.code for finding in symptoms.of(found)]


def test_a_sound_machine_has_no_finding():
    assert symptoms.of(colab()) == []
    assert symptoms.of(machine(programs={"g++": "g++ (GCC) 8.5.0 20210514"})) == []
    assert symptoms.of(machine(packages={"dgl": "2.1.0", "pandas": "2.2", "psutil": "7"})) == (
        symptoms.of(machine())
    )


@pytest.mark.slow
def test_a_real_traceback_of_torchs_from_a_file(tmp_path):
    program = "import torch.utils.cpp_extension as c; c.verify_ninja_availability()"
    (tmp_path / "log").write_text(shell(sys.executable, "-c", program, PATH="").stderr, "utf-16")

    assert nbkit_json("doctor", "--error", tmp_path / "log")["findings"][0]["code"] == "no-ninja"


def test_a_command_that_trips_over_a_known_error_explains_it(tmp_path):
    (tmp_path / "torch.py").write_text("import ctypes; ctypes.CDLL('libascendcl.so')")

    done = nbkit_command("train", PYTHONPATH=tmp_path)

    assert "part of CANN" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_error_pasted_from_a_web_page_in_an_ascii_locale(tmp_path):
    (tmp_path / "log").write_text("/home/zoë: Ninja\u00a0is\u00a0required", "utf-8")
    done = nbkit_command("doctor", "--error", tmp_path / "log", PYTHONIOENCODING="ascii")
    assert "ninja.BIN_DIR" in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252"])
@pytest.mark.parametrize("noise", ["", "\x1b[0;31m━━━━ 4/9\x1b[0m\r" * 40, "错误 找不到 zoë\n"])
def test_a_log_is_read_in_any_encoding(tmp_path, encoding, noise):
    text = f"{noise}RuntimeError: Ninja is required to load C++ extensions\n"
    (tmp_path / "log").write_bytes(text.encode(encoding, errors="replace"))
    assert explain(read_log(str(tmp_path / "log")), machine()).code == "no-ninja"


@given(st.binary(max_size=60).filter(lambda noise: noise[:2] not in (b"\xff\xfe", b"\xfe\xff")))
def test_stray_bytes_do_not_hide_a_logs_words(tmp_path, noise):
    (tmp_path / "log").write_bytes(noise + b"\nRuntimeError: Ninja is required\n" + noise)
    assert "Ninja is required" in read_log(str(tmp_path / "log"))


def test_an_empty_log_is_called_empty():
    assert "is empty" in nbkit_command("doctor", "--error", "-").stderr


def test_an_error_that_says_nothing_gets_the_machines_own_findings(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(kaggle().to_json()))
    (tmp_path / "log").write_text("Segmentation fault (core dumped)")

    result = here("doctor", "--error", tmp_path / "log", "--machine", tmp_path / "m.json")

    assert [f["code"] for f in result["findings"]] == ["unknown-error", "torch-does-not-fit"]


def test_another_machine_is_examined_from_its_description(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(kaggle().to_json()))
    assert "Tesla P100" in nbkit_command("doctor", "--machine", tmp_path / "m.json").stdout


@pytest.mark.slow
def test_in_a_notebook_a_known_error_gets_one_pointer_and_is_explained():
    chained = (
        "raise RuntimeError('no torch') from ImportError('libhccl.so: cannot open shared object')"
    )

    output = in_ipython(
        "%reload_ext nbkit", "1 / 0", chained, "%accel doctor --error", "%accel doctor"
    )

    assert output.count("`%accel doctor --error` has the fix") == 1
    assert output.count("source its set_env.sh") == 2


def stand_in(site, name, version, code):
    (site / f"{name}-{version}.dist-info").mkdir()
    (site / name).mkdir()
    (site / name / "__init__.py").write_text(code)


def test_a_dgl_that_does_not_import_fails_the_doctor_and_the_check(tmp_path, monkeypatch):
    """As conda-forge's dgl 2.3.0, beside the torchdata that conda takes for it."""
    stand_in(tmp_path, "dgl", "2.3.0", "import torchdata.datapipes")
    stand_in(tmp_path, "torchdata", "0.11.0", "")
    stand_in(tmp_path, "torchaudio", "2.1.0", "import os; os.abort()")
    stand_in(tmp_path, "torch_sparse", "0.6.18", "raise OSError('x')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delattr(sys, "last_value", raising=False)

    findings = here("doctor", "--device", "cpu")["findings"]
    with pytest.raises(
        NbkitError, match=r"(?s)`import dgl` fails.*Run `nbkit install --dgl bridge`"
    ):
        here("check", "--device", "cpu")

    assert {finding["summary"].split("`")[1]: finding["code"] for finding in findings} == {
        "import dgl": "dgl-torchdata-too-new",
        "import torchaudio": "import-failed",
        "import torch_sparse": "import-failed",
    }


def test_a_healthy_machine_is_told_what_works(capsys, monkeypatch):
    need("c++")
    monkeypatch.delattr(sys, "last_value", raising=False)

    assert here("doctor", "--device", "cpu")["findings"] == []

    said = capsys.readouterr().out
    assert re.search(r"computes on cpu\n +imports +numpy, scipy", said)
    assert said.endswith("Nothing wrong was found.\n")
