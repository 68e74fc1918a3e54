"""The packages that this machine's stack decides, whatever a project pins."""

from __future__ import annotations

import re
from collections.abc import Collection

from nbkit.install.stacks import dgl, pyg
from nbkit.install.stacks.upstream import COMPANIONS
from nbkit.survey import frameworks

# What the running notebook, and the install itself, are made of.
_KERNEL = (
    *("ipykernel", "ipython", "ipywidgets", "jupyter-client", "jupyter-core", "pyzmq"),
    *("tornado", "traitlets", "pip", "nbkit-accel"),
)
_CUDA = ("90", "92", "100", "101", "102", "110", "111", "113", "115", "116", "117", "118", "121")
_GPU_LIBRARY = re.compile(
    r"nvidia-(cu(blas|da|dnn|fft|file|rand|solver|sparse)|nccl|nv(jitlink|shmem|tx)|pyindex).*"
    r"|cuda-?toolkit|cudnn|(pytorch-)?triton(-rocm)?|rocm(-sdk-.*)?"
)
_INDEX = re.compile(
    r"pytorch\.org|dgl\.ai|pyg\.org|pytorch-geometric\.com|pypi\.(ngc\.)?nvidia\.com"
    r"|pytorch-wheels|torch_stable\.html|/whl/(cpu|cu\d|rocm|torch)"
)


def serves_the_stack(url: str) -> bool:
    return bool(_INDEX.search(url))


def known() -> set[str]:
    """Those that can be listed. `why_set_aside` also knows names by their pattern."""
    cuda_builds = (f"dgl-cu{version}" for version in _CUDA)
    return {*frameworks(), *dgl.NAMES, *cuda_builds, *pyg.COMPANIONS, *_KERNEL, "numpy", "triton"}


def provider_of(name: str) -> str:
    """The package that does the job of `name` here."""
    return "dgl" if dgl.owns(name) else {"pytorch": "torch"}.get(name, name)


def why_set_aside(name: str, present: Collection[str]) -> str | None:
    """`present` are the packages that are installed, or that the plan installs."""
    if provider_of(name) == "dgl":
        return "One DGL serves every project here."
    if provider_of(name) == "torch":
        return "This torch fits the machine."
    if name in COMPANIONS:
        return "It must match this torch."
    if name in pyg.COMPANIONS:
        return "Its wheels are compiled for one torch, and nbkit's stand-in fits any."
    if _GPU_LIBRARY.fullmatch(name):
        return "torch brings the GPU libraries that it needs."
    if name in frameworks() and (name in present or name.startswith("torch")):
        return "The device's own stack decides it."
    if name in ("mkl-fft", "mkl-random", "mkl-service"):
        return "`pip freeze` lists it under conda, whose NumPy alone uses it."
    if name == "numpy" and name in present:
        return "torch and the other compiled packages here use this NumPy."
    if name in _KERNEL and (name in present or name == "nbkit-accel"):
        return "The notebook runs on it."
    return None
