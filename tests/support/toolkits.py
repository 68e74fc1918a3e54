"""Compilers other than those on PATH. .ci/run installs them, one to a folder."""

import os
import re
from pathlib import Path

from support import ROOT, unavailable

TOOLKITS = Path(os.environ.get("NBKIT_TEST_TOOLKITS") or ROOT / ".venv/toolkits")


def _found(pattern):
    return next(TOOLKITS.glob(pattern), None) or unavailable(f"there is no {TOOLKITS / pattern}")


def oldest_nvcc():
    return _found("nvcc-12.0/bin/nvcc")


def nvrtc(major):
    return _found(f"nvrtc-{major}/nvidia/cu*/lib/libnvrtc.so.{major}*")


def nvrtc_site(major):
    """For PYTHONPATH: it is as if pip had installed that wheel."""
    return nvrtc(major).parents[3]


def levels_in(image):
    """The architectures of the machine code in these bytes, by its ELF headers."""
    headers = re.findall(rb"\x7fELF.{4}(.).{9}\xbe\x00.{28}(.{4})", image, re.DOTALL)
    return {flags[1 if abi[0] >= 8 else 0] for abi, flags in headers}


def nvdisasm():
    return _found("nvdisasm/nvidia/cu*/bin/nvdisasm")
