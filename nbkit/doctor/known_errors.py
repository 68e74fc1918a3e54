"""Errors that people meet while setting up, by kind. The first pattern that matches wins.

A chained traceback holds its cause as well as its symptom, so causes come before symptoms.
"""

from __future__ import annotations

import re
import unicodedata

from nbkit.vendors import VENDORS
from nbkit.vendors.known import UNLOADED, KnownError

USE_THE_BRIDGE = (
    "Run `nbkit install --dgl bridge`. DGL then works on any device and beside any torch: after "
    "`%load_ext nbkit` or `nbkit.enable_dgl()`, or under `nbkit run script.py`."
)
_DGL = ("dgl", "torch")

GENERAL = (
    # Paddle
    KnownError(
        "paddle-plugin-mismatch",
        r"Fail to open library.*paddle.custom|paddle_custom_device\S*.*(undefined symbol|Error)"
        r"|paddle_custom_device\W+gcu(.*\n){0,4}.*(Error|fail)|Paddle has not loaded a plug-in",
        "Paddle's plug-in does not match Paddle or the vendor's toolkit.",
        "Install both at one documented version, as `nbkit install --device gcu --paddle 3.3.0` "
        "does, and unset CUSTOM_DEVICE_ROOT.",
        ("paddlepaddle", "paddle-custom-gcu", "paddle-custom-npu"),
    ),
    # DGL
    KnownError(
        "dgl-cuda-libraries",
        rf"(?s:\A(?=.*([Gg]raph[Bb]olt|libdgl|/dgl/)).*?)lib(nvrtc|cu\w+){UNLOADED}"
        r"|Cannot load (Graphbolt|DGL) C\+\+",
        "This DGL is a CUDA build, and the CUDA libraries that it needs cannot be found.",
        f"{USE_THE_BRIDGE} To keep this build, give torch the same CUDA tag, and before Python "
        "starts `export LD_LIBRARY_PATH=$CUDA_HOME/lib64:$LD_LIBRARY_PATH`.",
        _DGL,
    ),
    KnownError(
        "dgl-post-release-torch",
        r"_pytorch_[\d.]+\.post\d+\.so",
        "DGL looks for a library named after torch's exact version, and this torch's has a .post.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    KnownError(
        "dgl-torch-version",
        r"(Cannot find|Unable to locate the) DGL C\+\+|lib(graphbolt|dgl_sparse)_pytorch_",
        "DGL ships one library for each torch release that it knew, and has none for this one.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    KnownError(
        "dgl-torchdata-too-new",
        r"No module named 'torchdata(\.(datapipes|dataloader2))?'",
        "DGL 2.1 to 2.3 import torchdata.datapipes, which torchdata 0.10 removed.",
        USE_THE_BRIDGE,
        (*_DGL, "torchdata"),
    ),
    KnownError(
        "dgl-torchdata-too-old",
        r"cannot import name '\w+' from 'torch\.utils\.data\.datapipes",
        "This torchdata imports a name that torch has dropped.",
        f"{USE_THE_BRIDGE} To keep this DGL, run `pip install torchdata==0.9.0`.",
        (*_DGL, "torchdata"),
    ),
    KnownError(
        "dgl-missing-packages",
        r"(?s:\A(?=.*/dgl/).*?)No module named '(pandas|psutil|networkx|yaml|pydantic)'",
        "DGL imports a package that is not installed; it does not declare them all.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    KnownError(
        "dgl-not-installed", r"No module named 'dgl'", "DGL is not installed.", USE_THE_BRIDGE
    ),
    KnownError(
        "dgl-host",
        r"(HTTP error|Client Error|Could not fetch|NameResolution|Max retries).*data\.dgl\.ai"
        r"|data\.dgl\.ai.*(403|Forbidden|Max retries)",
        "DGL's wheel host refuses, and its domain is reported to have lapsed.",
        f"{USE_THE_BRIDGE} That needs only PyPI.",
    ),
    KnownError(
        "dgl-cpu-build",
        r"Device API (cuda|gpu) is not enabled|(distribution found for|requirement) dgl[-_]cu"
        r"|(?s:\A(?=.*to_dgl_context).*?)KeyError: '\w+'",
        "PyPI has only DGL's CPU build, which by itself knows no other device.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    KnownError(
        "dgl-wheel-not-found",
        r"(distribution found for|satisfies the requirement) dgl\S*\+cu",
        "pip found no such CUDA build: -f needs the page of links for that CUDA, not a wheel's "
        "address, and there are builds for Python 3.12 and older only.",
        f"{USE_THE_BRIDGE} `--dgl native` finds the page, where there is one.",
    ),
    KnownError(
        "torch-cpu-build",
        r"Torch not compiled with CUDA enabled",
        "This is a CPU build of torch.",
        "Run `nbkit install`.",
        ("torch",),
    ),
    KnownError(
        "companion-mismatch",
        r"operator torchvision::\w+ does not exist|lib_?torchaudio\S*: undefined symbol",
        "torchvision or torchaudio was built for another torch.",
        "Remove it with `pip uninstall`, and install it again from the index that torch came from.",
        ("torch", "torchvision", "torchaudio"),
    ),
    KnownError(
        "no-ninja",
        r"Ninja is required",
        "torch runs the ninja program, and it is not on this process's PATH.",
        "Run `pip install ninja`, then in Python: `import os, ninja; os.environ['PATH'] += "
        "os.pathsep + ninja.BIN_DIR`.",
        ("ninja",),
    ),
)

_SCANNED = 40_000  # characters from each end of a long text


def known_errors() -> list[KnownError]:
    return [*(known for vendor in VENDORS.values() for known in vendor.errors), *GENERAL]


def recognise(text: str) -> tuple[KnownError, str] | None:
    """The kind of error in `text`, and the line that shows it."""
    text = text if len(text) <= 2 * _SCANNED else f"{text[:_SCANNED]}\n{text[-_SCANNED:]}"
    # Text copied from a notebook or a web page has colours and unusual spaces in it.
    lines = unicodedata.normalize("NFKC", re.sub(r"\x1b\[[0-9;]*m", "", text)).splitlines()
    text = "\n".join(line[:1000] for line in lines)
    for known in known_errors():
        if found := re.search(known.pattern, text):
            return known, lines[text.count("\n", 0, found.end())].strip()[:300]
    return None
