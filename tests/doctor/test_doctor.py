"""Explaining errors, and examining machines."""

import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit.doctor import symptoms
from nbkit.doctor.explain import explain
from nbkit.doctor.known_errors import known_errors
from support import in_ipython, nbkit_command, nbkit_json, shared, shell
from support.machines import ascend, colab, dcu, gcu, kaggle, machine, old_modelarts, radeon

# Each in other words, paths and versions than the public reports have.
ERRORS = [
    ("dgl-cpu-build", "DGLError: [09:12:01] c_runtime_api.cc:88: Device API gpu is not enabled."),
    ("dgl-cpu-build", "ERROR: No matching distribution found for dgl-cu102"),
    ("dgl-cpu-build", "in to_dgl_context\n    device_type = STR2MASK[name]\nKeyError: 'npu'"),
    ("dgl-not-installed", "ModuleNotFoundError: No module named 'dgl'"),
    ("dgl-missing-packages", "File 'x/dgl/data/a.py'\nModuleNotFoundError: No module named 'pandas'"),
    ("dgl-torch-version", "Unable to locate the DGL C++ GraphBolt library at /x/lib_2.9.0.so"),
    ("dgl-cuda-libraries", "OSError: libcusparse.so.11: cannot open shared object file\n\nIn dgl/graphbolt"),
    ("dgl-post-release-torch", "Cannot find DGL C++ graphbolt library at a/libgraphbolt_pytorch_2.3.1.post100.so"),
    ("dgl-torchdata-too-new", "ModuleNotFoundError: No module named 'torchdata.dataloader2'"),
    ("dgl-torchdata-too-old", "cannot import name 'X' from 'torch.utils.data.datapipes.iter'"),
    ("dgl-host", "403 Client Error: Forbidden for url: https://data.dgl.ai/wheels/torch-2.4/x.whl"),
    ("dgl-wheel-not-found", "Could not find a version that satisfies the requirement dgl==2.4.0+cu124"),
    ("toolkit-not-loaded", "ImportError: libascendcl.so: cannot open shared object file"),
    ("toolkit-not-loaded", "RuntimeError: Failed to load the backend extension: torch_npu."),
    ("toolkit-not-loaded", "\x1b[0;31mImportError\x1b[0m: libgalaxyhip.so.6: cannot open shared object"),
    ("nnal-not-loaded", "OSError: libatb.so: cannot open shared object file"),
    ("nnal-mismatch", "OSError: /a/nnal/atb/8.2/lib/libasdops.so: undefined symbol: _ZN3Mki"),
    ("cann-missing-packages", "RuntimeError: build op model failed, result = 500002"),
    ("cann-numpy-2", "AttributeError: `np.float_` was removed in the NumPy 2.0 release."),
    ("plugin-mismatch", "/x/torch_npu/lib/libtorch_npu.so: undefined symbol: _ZN2at4_ops\nFailed to load the backend extension: torch_npu"),
    ("two-accelerators", "Two accelerators cannot be used at the same time in PyTorch: npu and cuda."),
    ("device-in-use", "dcmi module initialize failed. ret is -8020"),
    ("hip-no-device", "RuntimeError: No HIP GPUs are available"),
    ("hip-wrong-targets", "FAILED: /b/ops.o\n/opt/rocm/bin/hipcc -c ops.hip --offload-arch=gfx90a"),
    ("paddle-plugin-mismatch", "Fail to open library: /p/libpaddle-custom-gcu.so with error: x"),
    ("no-kernel-image", "NVIDIA B200 with CUDA capability sm_100 is not compatible with the current"),
    ("driver-too-old", "RuntimeError: The NVIDIA driver on your system is too old (found 12020)."),
    ("torch-cpu-build", "AssertionError: Torch not compiled with CUDA enabled"),
    ("companion-mismatch", "RuntimeError: operator torchvision::roi_align does not exist"),
    ("no-ninja", "RuntimeError: Ninja is required to load C++ extensions (pip install ninja)"),
    ("nvcc-mismatch", "The detected CUDA version (12.8) mismatches the version that was used"),
    ("no-card-at-build", "line 2011, in _get_cuda_arch_flags\n    x\nIndexError: list index out of range"),
]  # fmt: skip

REPORTS = """
    dgl-cpu-build dgl-torch-version dgl-cuda-libraries dgl-post-release-torch dgl-torchdata-too-new
    dgl-torchdata-too-old dgl-host dgl-wheel-not-found toolkit-not-loaded cann-missing-packages
    cann-numpy-2 plugin-mismatch device-in-use nnal-mismatch toolkit-not-loaded hip-no-device
    hip-wrong-targets hip-no-device paddle-plugin-mismatch paddle-plugin-mismatch no-kernel-image
    no-kernel-image no-ninja nvcc-mismatch no-card-at-build
"""


@pytest.mark.parametrize(("code", "text"), ERRORS)
def test_an_error_is_known_by_its_kind(code, text):
    finding = explain(f'Traceback (most recent call last):\n  File "a.py"\n{text}\n', machine())

    assert finding.code == code
    assert finding.evidence["error"] in re.sub(r"\x1b.*?m", "", text)


def test_every_kind_has_an_example():
    assert {known.code for known in known_errors()} == {code for code, _ in ERRORS}


def test_all_25_public_reports_are_explained():
    reports = shared("facts/install-reports.md").read_text(encoding="utf-8")
    errors = re.findall(r"^- Error.*$", reports, re.MULTILINE)
    assert [getattr(explain(line, machine()), "code", None) for line in errors] == REPORTS.split()


@pytest.mark.parametrize(
    "text",
    [
        "ZeroDivisionError: division by zero",
        "OSError: libcudnn.so.9: cannot open shared object file",
        "IndexError: list index out of range",
        "ModuleNotFoundError: No module named 'pandas'",
    ],
)
def test_other_errors_are_not_claimed(text):
    assert explain(text, machine()) is None


@given(st.text(max_size=200), st.sampled_from(ERRORS))
def test_noise_around_an_error_does_not_hide_it(noise, known):
    assert explain(f"{noise}\n{known[1]}\n{noise}", machine()).code == known[0]


@pytest.mark.parametrize(
    ("found", "text", "words"),
    [
        (kaggle(), "no kernel image is available", "no kernels for the Tesla P100"),
        (colab("5090", cuda="12.4"), "no kernel image is available", "cu124 has no kernels"),
        (dcu(variables={"HSA_OVERRIDE_GFX_VERSION": "gx906"}), "no ROCm-capable device", "9.0.6"),
        (dcu(packages={"torch": "2.9.0"}, hip="6.4.1"), "no ROCm-capable device", "not Hygon's"),
        (dcu(arch="gfx928"), "invalid target ID 'gfx942'", "PYTORCH_ROCM_ARCH=gfx928"),
        (ascend(), "libhccl.so: cannot open shared object", "CANN 9.1.0 in /usr/local/Ascend"),
    ],
)
def test_the_machine_settles_which_cause_it_is(found, text, words):
    assert words in str(explain(text, found))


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
    assert symptoms.of(machine(packages={"dgl": "2.1.0", "pandas": "2.2", "psutil": "7"})) == (
        symptoms.of(machine())
    )


def test_every_remedy_for_dgl_names_the_bridge():
    assert all("--dgl bridge" in k.remedy for k in known_errors() if k.code.startswith("dgl-"))


def test_a_real_traceback_of_torchs_from_a_file(tmp_path):
    program = "import torch.utils.cpp_extension as c; c.verify_ninja_availability()"
    (tmp_path / "log").write_text(shell(sys.executable, "-c", program, PATH="").stderr, "utf-16")

    assert nbkit_json("doctor", "--error", tmp_path / "log")["findings"][0]["code"] == "no-ninja"


def test_a_command_that_trips_over_a_known_error_explains_it(tmp_path):
    (tmp_path / "torch.py").write_text("import ctypes; ctypes.CDLL('libascendcl.so')")

    done = nbkit_command("train", PYTHONPATH=tmp_path)

    assert "without CANN's environment" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_error_pasted_from_a_web_page_in_an_ascii_locale(tmp_path):
    (tmp_path / "log").write_text("/home/zoë: Ninja\u00a0is\u00a0required", "utf-8")
    done = nbkit_command("doctor", "--error", tmp_path / "log", PYTHONIOENCODING="ascii")
    assert "pip install ninja" in done.stdout


def test_an_empty_log_is_called_empty():
    assert "is empty" in nbkit_command("doctor", "--error", "-").stderr


def test_it_says_when_it_does_not_know():
    done = nbkit_command("doctor", "--error", "-", input="KeyError: 'x'")
    assert "does not know this error" in done.stdout


def test_another_machine_is_examined_from_its_description(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(kaggle().to_json()))
    assert "Tesla P100" in nbkit_command("doctor", "--machine", tmp_path / "m.json").stdout


def test_in_a_notebook_a_known_error_gets_one_pointer_and_is_explained():
    chained = (
        "raise RuntimeError('no torch') from ImportError('libhccl.so: cannot open shared object')"
    )

    output = in_ipython(
        "%reload_ext nbkit", "1 / 0", chained, "%accel doctor --error", "%accel doctor"
    )

    assert output.count("`%accel doctor --error` has the fix") == 1
    assert output.count("Run `nbkit kernel`") == 2
