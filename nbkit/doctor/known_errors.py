"""Errors that people meet while setting up, by kind. The first pattern that matches wins.

A chained traceback holds its cause as well as its symptom, so causes come before symptoms.
"""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple


class Known(NamedTuple):
    code: str
    pattern: str
    cause: str
    remedy: str
    shows: tuple[str, ...] = ()  # packages whose versions are evidence


_UNLOADED = r"\.so[\w.]*: cannot open shared object"
_NEW_KERNEL = (
    "Run `nbkit kernel` and choose the kernel that it adds; a restart is not enough. In a shell, "
    "source {} first."
)
USE_THE_BRIDGE = (
    "Run `nbkit install --dgl bridge`. DGL then works on any device and beside any torch: after "
    "`%load_ext nbkit` or `nbkit.enable_dgl()`, or under `nbkit run script.py`."
)
_DGL = ("dgl", "torch")

KNOWN = (
    # Ascend
    Known(
        "nnal-mismatch",
        r"(nnal|libatb|libtbe_adapter)\S*: undefined symbol",
        "NNAL, an add-on to CANN, does not match CANN's version or torch's C++ ABI.",
        "Install the NNAL of this CANN's version, and `source nnal/atb/set_env.sh --cxx_abi=N`, "
        "with N from `torch.compiled_with_cxx11_abi()`.",
        ("torch", "torch-npu"),
    ),
    Known(
        "nnal-not-loaded",
        rf"libatb{_UNLOADED}",
        "libatb belongs to NNAL, which has a set-up script of its own.",
        "Before Python starts, `source /usr/local/Ascend/nnal/atb/set_env.sh`.",
    ),
    Known(
        "toolkit-not-loaded",
        rf"lib(hccl|ascend\w*|acl\w*|ge_runner|opapi|nnopbase){_UNLOADED}",
        "Python was started without CANN's environment, or CANN is not installed.",
        _NEW_KERNEL.format("CANN's set_env.sh"),
        ("torch-npu",),
    ),
    Known(
        "plugin-mismatch",
        r"torch_npu\S*: undefined symbol",
        "torch_npu was built for another release of torch.",
        "Run `nbkit install --device npu`, which installs the two as a pair.",
        ("torch", "torch-npu"),
    ),
    Known(
        "two-accelerators",
        r"Two accelerators cannot be used at the same time",
        "torch_npu needs torch's CPU build, and this is a CUDA build.",
        "Run `nbkit install --device npu`.",
        ("torch", "torch-npu"),
    ),
    Known(
        "toolkit-not-loaded",
        r"Failed to load the backend extension: torch_npu",
        "torch imports torch_npu by itself, and that failed: most often, for want of CANN's "
        "environment.",
        _NEW_KERNEL.format("CANN's set_env.sh"),
        ("torch", "torch-npu"),
    ),
    Known(
        "cann-numpy-2",
        r"AclSetCompileopt.*500001|`?np\.float_`? was removed|'numpy' has no attribute 'float_'",
        "CANN, or whatever raised this, uses names that NumPy 2 removed.",
        'Run `pip install "numpy<2"` and restart; on Ascend, `nbkit install --device npu` does it.',
        ("numpy",),
    ),
    Known(
        "cann-missing-packages",
        r"init env failed|build op model failed|No module named '(tbe|te)'|\bE[HC]\d{4}.*import",
        "CANN's operator compiler lacks a Python package that it does not declare.",
        "Run `nbkit install --device npu`, which adds them.",
        ("decorator", "sympy", "attrs", "psutil"),
    ),
    Known(
        "device-in-use",
        r"dcmi.*(device is used|-8020)",
        "Another container holds this NPU.",
        "Free it or map another card, then run `npu-smi info`. Reinstalling cannot help.",
    ),
    # Hygon and AMD
    Known(
        "toolkit-not-loaded",
        rf"lib(galaxyhip|hydmi|amdhip64|hsa-runtime64|hipblas|rocblas|MIOpen){_UNLOADED}",
        "Python was started without the environment of DTK or ROCm. Kernels and batch jobs do not "
        "read .bashrc.",
        _NEW_KERNEL.format("DTK's env.sh"),
        ("torch",),
    ),
    Known(
        "hip-wrong-targets",
        r"hipErrorNoBinaryForGpu|HIP error: (invalid device function|no kernel image)"
        r"|invalid target ID 'gfx|FAILED: .*\n?.*hipcc.*--offload-arch=",
        "The code was compiled for other cards than this one, or by the wrong vendor's hipcc.",
        "Run `nbkit install`. For extensions, `export PYTORCH_ROCM_ARCH={arch} ROCM_PATH={root}` "
        "and build with `--no-build-isolation`.",
        ("torch",),
    ),
    Known(
        "hip-no-device",
        r"no ROCm-capable device|hipErrorNoDevice|No HIP GPUs are available",
        "HIP sees no card: the program is AMD's build on a Hygon card, a variable hides the card, "
        "or you may not open /dev/kfd.",
        "On a DCU use only builds made with DTK. Unset HSA_OVERRIDE_GFX_VERSION, keep one "
        "*_VISIBLE_DEVICES, and run `nbkit doctor`.",
        ("torch",),
    ),
    # Paddle
    Known(
        "paddle-plugin-mismatch",
        r"Fail to open library.*paddle.custom|paddle_custom_device\S*.*(undefined symbol|Error)"
        r"|paddle_custom_device\W+gcu(.*\n){0,4}.*(Error|fail)|Paddle has not loaded a plug-in",
        "Paddle's plug-in does not match Paddle or the vendor's toolkit.",
        "Install both at one documented version, as `nbkit install --device gcu --paddle 3.3.0` "
        "does, and unset CUSTOM_DEVICE_ROOT.",
        ("paddlepaddle", "paddle-custom-gcu", "paddle-custom-npu"),
    ),
    # DGL
    Known(
        "dgl-cuda-libraries",
        rf"(?s:\A(?=.*([Gg]raph[Bb]olt|libdgl|/dgl/)).*?)lib(nvrtc|cu\w+){_UNLOADED}"
        r"|Cannot load (Graphbolt|DGL) C\+\+",
        "This DGL is a CUDA build, and the CUDA libraries that it needs cannot be found.",
        f"{USE_THE_BRIDGE} To keep this build, give torch the same CUDA tag, and before Python "
        "starts `export LD_LIBRARY_PATH=$CUDA_HOME/lib64:$LD_LIBRARY_PATH`.",
        _DGL,
    ),
    Known(
        "dgl-post-release-torch",
        r"_pytorch_[\d.]+\.post\d+\.so",
        "DGL looks for a library named after torch's exact version, and this torch's has a .post.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    Known(
        "dgl-torch-version",
        r"(Cannot find|Unable to locate the) DGL C\+\+|lib(graphbolt|dgl_sparse)_pytorch_",
        "DGL ships one library for each torch release that it knew, and has none for this one.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    Known(
        "dgl-torchdata-too-new",
        r"No module named 'torchdata(\.(datapipes|dataloader2))?'",
        "DGL 2.1 to 2.3 import torchdata.datapipes, which torchdata 0.10 removed.",
        USE_THE_BRIDGE,
        (*_DGL, "torchdata"),
    ),
    Known(
        "dgl-torchdata-too-old",
        r"cannot import name '\w+' from 'torch\.utils\.data\.datapipes",
        "This torchdata imports a name that torch has dropped.",
        f"{USE_THE_BRIDGE} To keep this DGL, run `pip install torchdata==0.9.0`.",
        (*_DGL, "torchdata"),
    ),
    Known(
        "dgl-missing-packages",
        r"(?s:\A(?=.*/dgl/).*?)No module named '(pandas|psutil|networkx|yaml|pydantic)'",
        "DGL imports a package that is not installed; it does not declare them all.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    Known("dgl-not-installed", r"No module named 'dgl'", "DGL is not installed.", USE_THE_BRIDGE),
    Known(
        "dgl-host",
        r"(HTTP error|Client Error|Could not fetch|NameResolution|Max retries).*data\.dgl\.ai"
        r"|data\.dgl\.ai.*(403|Forbidden|Max retries)",
        "DGL's wheel host refuses, and its domain is reported to have lapsed.",
        f"{USE_THE_BRIDGE} That needs only PyPI.",
    ),
    Known(
        "dgl-cpu-build",
        r"Device API (cuda|gpu) is not enabled|(distribution found for|requirement) dgl[-_]cu"
        r"|(?s:\A(?=.*to_dgl_context).*?)KeyError: '\w+'",
        "PyPI has only DGL's CPU build, which by itself knows no other device.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    Known(
        "dgl-wheel-not-found",
        r"(distribution found for|satisfies the requirement) dgl\S*\+cu",
        "pip found no such CUDA build: -f needs the page of links for that CUDA, not a wheel's "
        "address, and there are builds for Python 3.12 and older only.",
        f"{USE_THE_BRIDGE} `--dgl native` finds the page, where there is one.",
    ),
    # CUDA and extensions
    Known(
        "no-kernel-image",
        r"no kernel image is available|NoKernelImageForDevice|capability sm_\d+ is not compatible",
        "This build of torch has no kernels for this card, though is_available() is True.",
        "Run `nbkit install --device cuda`. P100 and V100 need cu126; Blackwell, cu128 or later.",
        ("torch",),
    ),
    Known(
        "driver-too-old",
        r"driver on your system is too old|driver version is insufficient",
        "This build of torch needs a newer NVIDIA driver.",
        "Run `nbkit install --device cuda` for a build that this driver can run.",
        ("torch",),
    ),
    Known(
        "torch-cpu-build",
        r"Torch not compiled with CUDA enabled",
        "This is a CPU build of torch.",
        "Run `nbkit install`.",
        ("torch",),
    ),
    Known(
        "companion-mismatch",
        r"operator torchvision::\w+ does not exist|lib_?torchaudio\S*: undefined symbol",
        "torchvision or torchaudio was built for another torch.",
        "Remove it with `pip uninstall`, and install it again from the index that torch came from.",
        ("torch", "torchvision", "torchaudio"),
    ),
    Known(
        "no-ninja",
        r"Ninja is required",
        "torch runs the ninja program, and it is not on this process's PATH.",
        "Run `pip install ninja`, then in Python: `import os, ninja; os.environ['PATH'] += "
        "os.pathsep + ninja.BIN_DIR`.",
        ("ninja",),
    ),
    Known(
        "nvcc-mismatch",
        r"detected CUDA version.*mismatches",
        "An extension is being built by an nvcc of another major version than torch's CUDA.",
        "Set CUDA_HOME to a toolkit of torch's major version, or run `pip uninstall torch` and "
        "`nbkit install`, which follows nvcc where it can.",
        ("torch",),
    ),
    Known(
        "no-card-at-build",
        r"arch_list\[-1\]|No CUDA runtime is found|_get_cuda_arch_flags(.*\n){1,4}IndexError",
        "torch takes an extension's targets from the cards that it sees, and it sees none.",
        'Name them, as in `export TORCH_CUDA_ARCH_LIST="8.0;9.0"`, or build where there is a card.',
    ),
)

_SCANNED = 40_000  # characters from each end of a long text


def recognise(text: str) -> tuple[Known, str] | None:
    """The kind of error in `text`, and the line that shows it."""
    text = text if len(text) <= 2 * _SCANNED else f"{text[:_SCANNED]}\n{text[-_SCANNED:]}"
    # Text copied from a notebook or a web page has colours and unusual spaces in it.
    lines = unicodedata.normalize("NFKC", re.sub(r"\x1b\[[0-9;]*m", "", text)).splitlines()
    text = "\n".join(line[:1000] for line in lines)
    for known in KNOWN:
        if found := re.search(known.pattern, text):
            return known, lines[text.count("\n", 0, found.end())].strip()[:300]
    return None
