"""Errors are known by their kind, and what is said of them is checked against the machine."""

# ruff: noqa: E501

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError
from nbkit.doctor.explain import explain, hint
from nbkit.doctor.known_errors import known_errors, matching
from nbkit.doctor.trace import Trace
from nbkit.host import Host
from nbkit.install.advice import vetted
from nbkit.launch.kernelspec import toolkit_to_load
from nbkit.machine import DeviceChoice, Machine
from nbkit.survey import survey
from support import shared
from support.machines import (
    NUMERIC,
    ascend,
    colab,
    dcu,
    gcu,
    kaggle,
    machine,
    old_modelarts,
    radeon,
)
from support.plans import whole_plan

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
    ("static-tls", "ImportError: /a/scikit_learn.libs/libgomp-d22c30c5.so.1.0.0: cannot allocate memory in static TLS block"),
    ("glibc-too-old", "ImportError: /lib64/libc.so.6: version `GLIBC_2.38' not found (required by /e/flash_attn_2_cuda.so)"),
    ("libstdcxx-too-old", "OSError: /opt/conda/lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by /e/dgl/libdgl.so)"),
    ("libstdcxx-too-old", "ImportError: /lib64/libstdc++.so.6: version `CXXABI_1.3.15' not found"),
    ("library-shadowed", "ImportError: /e/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister"),
    ("library-shadowed", "ImportError: /e/torch/lib/libtorch_python.so: undefined symbol: _ZN3c1010Dispatcher4callEv"),
    ("library-shadowed", "OSError: /e/libcublas.so.11: symbol cublasLtGetStatusString version libcublasLt.so.11 not defined in file libcublasLt.so.11 with link time reference"),
    ("library-shadowed", "ImportError: /x/libgomp.so.1: version `GOMP_5.0' not found"),
    ("extension-mismatch", "ImportError: /e/site-packages/mmcv/_ext.cpython-311-x86_64-linux-gnu.so: undefined symbol: _ZN3c104cuda9SetDeviceEi"),
    ("extension-mismatch", "UserWarning: An issue occurred while importing 'pyg-lib'. Stacktrace: /e/libpyg.so: undefined symbol: _ZTIN5torch8autograd4NodeE"),
    ("extension-mismatch", "RuntimeError: Detected that PyTorch and torch_cluster were compiled with different CUDA versions."),
    ("build-isolation", "The build backend returned an error\n  ModuleNotFoundError: No module named 'torch'"),
    ("torch-not-installed", "ModuleNotFoundError: No module named 'torch'"),
    ("built-for-numpy-1", "RuntimeError: Numpy is not available"),
    ("host-compiler-too-new", "#error -- unsupported GNU version! gcc versions later than 10 are not supported!"),
    ("host-compiler-too-new", "#error -- unsupported clang version! clang version must be less than 16"),
    ("driver-not-mounted", "OSError: libdrvdsmi_host.so: cannot open shared object file"),
    ("driver-not-mounted", "ImportError: libhydmi.so: cannot open shared object file"),
    ("driver-not-mounted", "File 'x/dgl/_ffi/base.py'\nOSError: libcuda.so.1: cannot open shared object file"),
    ("driver-not-mounted", "RuntimeError: Found no NVIDIA driver on your system."),
    ("no-device", "RuntimeError: No CUDA GPUs are available"),
    ("cann-no-operators", "RuntimeError: aclnnAdd or aclnnAddGetWorkspaceSize not in libopapi.so, or libopapi.so not found."),
    ("cann-numpy-2", "NPU function error: at_npu::native::AclSetCompileopt(a, b), error code is 500001"),
    ("toolkit-not-loaded", "ModuleNotFoundError: No module named 'tbe'"),
    ("toolkit-not-loaded", "Fail to open library: /p/libpaddle-custom-npu.so with error: libgraph.so: cannot open shared object file"),
    ("toolkit-not-loaded", "Fail to open library: /p/libpaddle-custom-gcu.so with error: libtopsrt.so.1: cannot open shared object file"),
    ("rocblas-no-kernels", "rocBLAS error: Cannot read /opt/rocm/lib/rocblas/library/TensileLibrary.dat: No such file or directory for GPU arch : gfx1032"),
    ("dgl-ancient", "File 'x/dgl/utils.py'\nAttributeError: module 'collections' has no attribute 'Iterable'"),
    ("dgl-library-unloadable", "ImportError: Cannot load DGL C++ sparse library"),
    ("library-missing", "OSError: libcudnn.so.9: cannot open shared object file"),
    ("library-missing", "ImportError: libGL.so.1: cannot open shared object file"),
    ("library-shadowed", "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 1, 0)"),
    ("symbol-missing", "ImportError: /e/cv2.so: undefined symbol: _ZN2cv3MatC1Ev"),
    ("companion-mismatch", "OSError: /e/site-packages/torchaudio/lib/libtorchaudio.so: undefined symbol: _ZN2at4_ops"),
    ("module-missing", "ModuleNotFoundError: No module named 'pandas'"),
    ("paddle-plugin-mismatch", "Fail to open library: libpaddle-custom-npu.so with error: /p/a.so: undefined symbol: _ZN3phi"),
    ("pyg-companion", "ERROR: Failed building wheel for torch-cluster"),
    ("pyg-companion", "ImportError: 'knn_graph' requires 'torch-cluster'"),
    ("pyg-companion", "ERROR: No matching distribution found for pyg_lib"),
    ("weights-only", "_pickle.UnpicklingError: Weights only load failed."),
    ("nvcc-architecture", "nvcc fatal   : Unsupported gpu architecture 'compute_120'"),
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


def test_the_evidence_is_the_message_and_not_the_source_that_raised_it():
    text = '  raise RuntimeError("Ninja is required")\nRuntimeError: Ninja is required'
    assert explain(text, machine()).evidence["error"] == "RuntimeError: Ninja is required"


def test_every_kind_has_an_example():
    assert set(known_errors()) == {
        known for _, text in ERRORS for known, _ in matching(Trace(text))
    }


def test_all_25_public_reports_are_explained():
    reports = shared("facts/install-reports.md").read_text(encoding="utf-8")
    errors = re.findall(r"^- Error.*$", reports, re.MULTILINE)
    assert [getattr(explain(line, machine()), "code", None) for line in errors] == REPORTS.split()


@pytest.mark.parametrize(
    "text",
    [
        "ZeroDivisionError: division by zero",
        "AttributeError: module 'torch' has no attribute 'tensro'",
        "IndexError: list index out of range",
        "ImportError: cannot import name 'Mapping' from 'collections'",
    ],
)
def test_other_errors_are_not_claimed(text):
    assert explain(text, machine()) is None
    assert hint(text) is None


def test_a_warning_does_not_hide_the_error_after_it():
    warning = "a.py:3: UserWarning: libcudart.so.11.0: cannot open shared object file\n"
    assert explain(f"{warning}No module named 'dgl'", machine()).code == "dgl-not-installed"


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
        (ascend(variables={"LD_LIBRARY_PATH": "/usr/local/Ascend/ascend-toolkit/latest/lib64"}), "libopapi.so: cannot open shared object", "environment is loaded here"),
        (ascend(), "libascend_hal.so: cannot open shared object", "not on the loader's path"),
        (ascend(), "Op Add does not has any binary", "Ascend-cann-910b-ops_9.1.0"),
        (old_modelarts(), "Op Add does not has any binary", "Ascend-cann-kernels-910b_8.0.RC2"),
        (old_modelarts(**{"torch-npu": "2.2.0"}), "Failed to load the backend extension: torch_npu", "for another torch"),
        (old_modelarts(**{"torch-npu": "2.1.0.post6"}), "AclSetCompileopt, error code is 500001", "decorator"),
        (colab(), "no kernel image is available", "TORCH_CUDA_ARCH_LIST=7.5"),
        (colab(), "libcuda.so.1: cannot open shared object", "driver is there"),
        (colab(), "Torch not compiled with CUDA enabled", "restart"),
        (colab(), "/e/torch_scatter/_x.so: undefined symbol: _ZN2at4_ops", "data.pyg.org/whl/torch-2.11.0+cu128.html"),
        (colab(), "/e/site-packages/xformers/_C.so: undefined symbol: _ZN2at4_ops", "xformers was built for another torch"),
        (colab(variables={"LD_LIBRARY_PATH": "/old/lib64"}), "a.so: undefined symbol: f, version libnvJitLink.so.12", "/old/lib64"),
        (colab(packages={"dgl": "2.1.0+cu121"}), "Cannot load Graphbolt C++ library", "is a CUDA build"),
        (machine(glibc="2.17"), "version `GLIBC_2.28' not found", "glibc  2.17"),
        (machine(glibc="2.35"), "version `GLIBC_2.28' not found", "from another Python or machine"),
        (machine(packages={"dgl": "2.1.0"}), "No module named 'dgl'", "Run the program with python3"),
        (machine(), "in /tmp/pip-build-env-x\nNo module named 'torch'", "first, for torch"),
        (machine(), "/a;b/libgomp.so.1: cannot allocate memory in static TLS block", "LD_PRELOAD='/a;b/libgomp.so.1'"),
        (colab(), "Op Add does not has any binary", "here there is no Ascend NPU"),
        (machine(packages={"torchdata": "0.9.0"}), "No module named 'torchdata.datapipes'", "here torchdata is 0.9.0"),
        (dcu(), "librocm_smi64.so.2: cannot open shared object", "DTK 25.04.4 in /public"),
        (colab(), "No module named 'torch_scatter'", "`nbkit install --pyg`"),
        (colab(), "Collecting torch-sparse\nin /tmp/pip-build-env-x\nNo module named 'torch'", "`nbkit install --pyg`"),
        (colab(), "Weights only load failed.\nUnsupported global: GLOBAL a.b.Data was", "add_safe_globals([a.b.Data])"),
        (colab(), "vision 0.19.0 requires torch==2.4.0, but you have torch 2.11.0", "Keep torch 2.11.0+cu128"),
        (colab(), "numba 0.59.0 has requirement numpy<1.27,>=1.22, but you have numpy 2.1.3.", "install 'numpy<1.27,>=1.22'"),
        (colab(), "a 1.0 depends on numpy<2\nb 2.0 depends on numpy>=2.1 and <3", "change a 1.0"),
        (colab(), "a 1.0 requires numpy>=2, but you have numpy 1.26.4", "here numpy is 2.1.3"),
        (colab(), "Because a==1.0 depends on numpy<2 and you require numpy==2.1.3, we can", "change a==1.0"),
        (machine(), "lib$x;.so: cannot open shared object", "apt-file search 'lib$x;.so'"),
        (radeon("gfx1032"), "rocBLAS error: Cannot read TensileLibrary.dat for GPU arch : gfx1032", "VERSION=10.3.0"),
    ],
)  # fmt: skip
def test_the_machine_settles_which_cause_it_is(found, text, words):
    assert words in str(explain(text, found))


@pytest.mark.parametrize(
    "text",
    [
        "/e/site-packages/torch_sparse/_spmm_cpu.so: undefined symbol: _ZN2at4_ops",
        "version `GLIBC_2.38' not found (required by /e/site-packages/torch_sparse/_spmm_cpu.so)",
        "ImportError: 'SparseTensor' requires 'torch-sparse'",
    ],
)
def test_a_broken_companion_is_replaced_and_a_stand_in_is_kept(text):
    real, ours = (
        explain(text, colab(packages={"torch-sparse": version})).remedy
        for version in ("0.6.18+pt24cu121", "0.6.18+nbkit")
    )
    assert "`nbkit install --pyg --replace-broken`" in real
    assert not re.search("uninstall|replace", ours)


def test_the_safety_of_torch_load_is_never_turned_off():
    assert "weights_only" not in explain("Weights only load failed", colab()).remedy


ON_CPU = {**NUMERIC, "torch": "2.13.0+cpu"}


@pytest.mark.parametrize(
    "text",
    [
        "AssertionError: Torch not compiled with CUDA enabled",
        "RuntimeError: Found no NVIDIA driver on your system.",
        "DGLError: Device API cuda is not enabled.",
        "RuntimeError: No HIP GPUs are available",
    ],
)
@pytest.mark.parametrize(
    ("found", "words"),
    [
        (machine(packages=ON_CPU), "GPU runtime"),
        (machine(variables={"COLAB_RELEASE_TAG": "r"}), "Runtime > Change runtime type"),
        (machine(variables={"KAGGLE_KERNEL_RUN_TYPE": "Batch"}), "Settings > Accelerator"),
        (machine(programs={"sbatch": ""}), "`nbkit slurm`"),
        (machine(variables={"SLURM_JOB_ID": "1"}), "--gres=gpu:1"),
        (ascend(), "To use the Ascend NPU"),
    ],
)
def test_asking_for_cuda_without_a_gpu_says_how_to_get_one(text, found, words):
    finding = vetted(explain(text, found), found)

    assert finding.summary.startswith("There is no GPU here.")
    assert words in finding.remedy
    assert "nbkit install" not in str(finding)


def test_a_broken_driver_is_not_taken_for_no_gpu():
    found = machine(programs={"nvidia-smi": "Driver/library version mismatch"})
    assert "Reboot" in explain("No CUDA GPUs are available", found).remedy


MACHINES = {
    "bare": machine(),
    "cpu": machine(packages={**ON_CPU, "dgl": "2.1.0", **dict.fromkeys(["networkx", "pandas", "psutil"], "3")}),
    "colab": colab(),
    "kaggle": kaggle(),
    "ascend": ascend(packages={"ipykernel": "6"}),
    "no cann": ascend(cann=None),
    "dcu": dcu(packages={"ipykernel": "6"}),
    "gcu": gcu(packages={"paddlepaddle": "3.3.0", "paddle-custom-gcu": "3.0.0"}),
    "radeon": radeon("gfx900", files={"/opt/rocm/.info/version": "6.4.1"}, packages={"ipykernel": "6"}),
}  # fmt: skip


@pytest.mark.parametrize("found", MACHINES.values(), ids=MACHINES)
def test_a_suggested_command_neither_refuses_nor_does_nothing(found):
    remedies = " ".join(vetted(explain(text, found), found).remedy for _, text in ERRORS)

    for options in set(re.findall(r"`nbkit install([^`]*)`", remedies)):
        words = options.replace("--", "").split()
        asked = dict(zip(words[::2], words[1::2]))
        if "wheel" not in asked and "pyg" not in words:  # which depend on more than the machine
            try:
                assert any(not step.optional for step in whole_plan(found, **asked).steps), options
            except NbkitError as refusal:
                pytest.fail(f"`nbkit install{options}` is refused: {refusal}")
    if "`nbkit kernel`" in remedies:
        assert toolkit_to_load(found, DeviceChoice("auto")).activation()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("kaggle", "no kernel image is available", "Run `nbkit install`."),
        ("colab", "Cannot find DGL C++ sparse library", "Run `nbkit install --dgl bridge`."),
        ("cpu", "Cannot find DGL C++ sparse library", "nothing to change. The bridge"),
        ("cpu", "torch_npu/a.so: undefined symbol", "no Ascend NPU"),
        ("no cann", "torch_npu/a.so: undefined symbol", "Install CANN from"),
        ("ascend", "libhccl.so: cannot open shared object", "`nbkit kernel`"),
        ("radeon", "libamdhip64.so.6: cannot open shared object", "LD_LIBRARY_PATH=/opt/rocm/lib:"),
    ],
)
def test_advice_stays_where_it_helps_and_is_replaced_where_it_does_not(name, text, words):
    assert words in vetted(explain(text, MACHINES[name]), MACHINES[name]).remedy


@pytest.mark.parametrize("folder", ["faults", "faults/open"])
def test_later_public_reports_on_this_machine(folder):
    this = survey(Host())
    for name, right in json.loads(shared(f"{folder}/expected.json").read_text())["errors"].items():
        found, host = this, Host()
        if "with" in right:
            found, host = Machine.load(shared(f"{folder}/{right['with'].split()[1]}")), None
        finding = vetted(explain(shared(f"{folder}/errors/{name}").read_text(), found, host), found)

        said = f"{finding.summary} {finding.remedy}".lower()
        for choices in right["must_contain_one_of_each"]:
            assert any(word.lower() in said for word in choices), (name, said)
        assert not any(word.lower() in said for word in right.get("must_not_contain", [])), name
