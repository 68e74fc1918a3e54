"""The tiny wheels that make nbkit's stand-ins for PyG's companions visible to pip and to Python.

A wheel holds one call and no logic, so upgrading nbkit upgrades what it stands for.
"""

from __future__ import annotations

import zipfile
from pathlib import Path

from nbkit.install.layout import record_hash

LOCAL_VERSION = "+nbkit"

# By import name: the release whose conventions the stand-in follows.
VERSIONS = {
    "pyg_lib": f"0.6.0{LOCAL_VERSION}",
    "torch_cluster": f"1.6.3{LOCAL_VERSION}",
    "torch_scatter": f"2.1.2{LOCAL_VERSION}",
    "torch_sparse": f"0.6.18{LOCAL_VERSION}",
    "torch_spline_conv": f"1.2.2{LOCAL_VERSION}",
}

# Installed wheels outlive the release that made them, so every later one must honor this call.
_MODULE = '''\
"""nbkit's stand-in for {package}. The code is in nbkit.pyg_bridge.standins.{package}."""

from nbkit.pyg_bridge.standins import load

load(__name__, format=1)
'''

# It does not require nbkit-accel, or pip would search an index for a name that is not there.
_METADATA = """\
Metadata-Version: 2.1
Name: {package}
Version: {version}
Summary: nbkit's stand-in for {package}; it needs nbkit and no compiler
License: MIT
"""

_WHEEL = """\
Wheel-Version: 1.0
Generator: nbkit
Root-Is-Purelib: true
Tag: py3-none-any
"""


def make_wheel(package: str, folder: Path) -> Path:
    """Write the wheel for `package`, a key of VERSIONS, in `folder`. Its bytes never vary."""
    version = VERSIONS[package]
    info = f"{package}-{version}.dist-info"
    files = {
        f"{package}/__init__.py": _MODULE.format(package=package),
        f"{info}/METADATA": _METADATA.format(package=package, version=version),
        f"{info}/WHEEL": _WHEEL,
    }
    record = [f"{name},{record_hash(text.encode())},{len(text)}\n" for name, text in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"])

    path = folder / f"{package}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, text)
    return path
