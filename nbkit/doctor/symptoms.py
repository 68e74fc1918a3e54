"""What can be seen to be wrong from a Machine alone."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nbkit.doctor.known_errors import USE_THE_BRIDGE
from nbkit.errors import Finding
from nbkit.machine import Machine, numbers, release_of
from nbkit.survey import CANN_NEEDS, toolkit_for
from nbkit.vendors import builds, torch_npu

GRAPHBOLT_TORCHES = ("2.0.0", "2.0.1", "2.1.0", "2.1.1", "2.1.2", "2.2.0", "2.2.1")  # of DGL 2.1.0


def of(machine: Machine) -> list[Finding]:
    checks = (_variables, _upstream, _hygon, _ascend, _paddle, _dgl, _tools)
    return [*machine.findings, *(finding for check in checks for finding in check(machine))]


def _variables(machine: Machine) -> Iterator[Finding]:
    variables = machine.variables
    override = variables.get("HSA_OVERRIDE_GFX_VERSION")
    if override is not None and not re.fullmatch(r"\d+\.\d+\.\d+", override):
        yield Finding(
            "bad-gfx-override",
            "HSA_OVERRIDE_GFX_VERSION is not of the form 9.0.6, so HIP sees no card.",
            "Run `unset HSA_OVERRIDE_GFX_VERSION` before Python starts.",
            {"HSA_OVERRIDE_GFX_VERSION": override},
        )
    masks = {name: value for name, value in variables.items() if name.endswith("VISIBLE_DEVICES")}
    first, second = masks.get("ROCR_VISIBLE_DEVICES"), masks.get("HIP_VISIBLE_DEVICES")
    if first and second and any(index >= len(first.split(",")) for index in numbers(second)):
        yield Finding(
            "two-masks",
            "Two masks filter the cards one after the other, and the second counts from 0 again.",
            "Run `unset ROCR_VISIBLE_DEVICES` before Python starts.",
            masks,
        )
    for name, value in masks.items():
        if machine.devices and value.strip() in ("", "-1"):
            yield Finding("cards-hidden", f"{name} hides every card.", f"Run `unset {name}`.")


def _upstream(machine: Machine) -> Iterator[Finding]:
    torch, build = machine.packages.get("torch"), machine.torch_build or "cpu"
    kind = next((card.kind for card in machine.devices), None)
    if torch is None or kind not in ("cuda", "rocm"):
        return
    cards = [card for card in machine.devices if card.kind == kind]
    if kind == "rocm":
        cards = [card for card in cards if card.arch in builds.FIRST_ROCM]
    if cards and (why := builds.misfit(kind, build, numbers(torch), cards, machine.system.arch)):
        summary = f"torch does not fit the card: {why}."
        yield Finding("torch-does-not-fit", summary, "Run `nbkit install`.", {"torch": torch})
    nvcc = toolkit_for(machine, "cuda", None)
    if (
        nvcc
        and nvcc.version
        and build.startswith("cu")
        and build[2:-1] != nvcc.version.split(".")[0]
    ):
        yield Finding(
            "nvcc-mismatch",
            "nvcc and torch are of different major versions of CUDA. nbkit's kernels do not mind, "
            "but other extensions will not build.",
            f"For those, set CUDA_HOME to a CUDA {build[2:-1]} toolkit.",
            {"nvcc": nvcc.version, "torch": build},
        )


def _hygon(machine: Machine) -> Iterator[Finding]:
    torch, build = machine.packages.get("torch"), machine.torch_build or ""
    if torch is None or not any(card.kind == "dcu" for card in machine.devices):
        return
    toolkit = toolkit_for(machine, "dcu", build)
    evidence = {"torch": f"{torch}, built for {build}", "toolkit": str(toolkit or "not found")}
    remedy = "Run `nbkit install --device dcu`, which says which wheel to get."
    if not build.startswith("dtk"):
        summary = "This torch is not Hygon's build, and no other works on a DCU."
        yield Finding("upstream-torch-on-dcu", summary, remedy, evidence)
    elif toolkit and toolkit.version and numbers(toolkit.version)[:2] != numbers(build)[:2]:
        yield Finding("dtk-mismatch", "torch was built with another DTK.", remedy, evidence)


def _ascend(machine: Machine) -> Iterator[Finding]:
    packages, toolkit = machine.packages, toolkit_for(machine, "npu", None)
    plugin, torch = packages.get("torch-npu"), packages.get("torch", "not installed")
    if plugin is None:
        return
    remedy = "Run `nbkit install --device npu`."
    evidence = {"torch": torch, "torch_npu": plugin, "toolkit": str(toolkit or "not found")}
    if release_of(plugin) != release_of(torch):
        yield Finding("plugin-mismatch", "torch_npu is for another torch.", remedy, evidence)
    elif machine.torch_build != "cpu":
        yield Finding("two-accelerators", "torch_npu needs a CPU build of torch.", remedy, evidence)
    if toolkit is None or toolkit.version is None:
        summary = "torch_npu is installed without CANN, so even `import torch` may fail."
        yield Finding(
            "no-toolkit", summary, "Install CANN, or `pip uninstall torch_npu`.", evidence
        )
        return
    pairings = torch_npu.BY_CANN.get(torch_npu.row_for(toolkit.version) or "", [])
    if plugin not in [pairing.version for pairing in pairings]:
        summary = "Huawei's table does not pair this torch_npu with this CANN. It may still work."
        yield Finding("cann-pairing", summary, remedy, evidence)
    if torch_npu.needs_numpy_1(toolkit.version) and numbers(packages.get("numpy")) >= (2,):
        summary = "CANN 8 uses names that NumPy 2 removed."
        yield Finding("cann-numpy-2", summary, remedy, {"numpy": packages["numpy"]})
    if missing := [name for name in CANN_NEEDS if name not in packages]:
        summary = "CANN imports packages that are not installed."
        yield Finding("cann-missing-packages", summary, remedy, {"missing": ", ".join(missing)})


def _paddle(machine: Machine) -> Iterator[Finding]:
    paddle = machine.packages.get("paddlepaddle", "not installed")
    for name in ("paddle-custom-gcu", "paddle-custom-npu"):
        plugin = machine.packages.get(name, paddle)
        if plugin != paddle and release_of(plugin) != "0.0.0":  # which a source build may say
            yield Finding(
                "paddle-plugin-mismatch",
                "Paddle and its plug-in are of different versions.",
                "Install both at one version; for a GCU, `nbkit install --device gcu` does.",
                {"paddlepaddle": paddle, name: plugin},
            )


def _dgl(machine: Machine) -> Iterator[Finding]:
    packages = machine.packages
    dgl, torch = packages.get("dgl", ""), packages.get("torch", "not installed")
    if dgl.startswith("0.1."):
        summary = "pip took a DGL from 2018, because no newer one is built for this Python."
        yield Finding("dgl-ancient", summary, USE_THE_BRIDGE, {"dgl": dgl})
    if dgl.startswith("2.1.0+cu") and torch.split("+")[0] not in GRAPHBOLT_TORCHES:
        summary = f"DGL {dgl} imports only beside torch 2.0.0 to 2.2.1."
        yield Finding("dgl-torch-version", summary, USE_THE_BRIDGE, {"torch": torch})
    if dgl == "2.1.0" and (missing := [n for n in ("pandas", "psutil") if n not in packages]):
        summary, evidence = "DGL imports packages that are not installed.", ", ".join(missing)
        yield Finding("dgl-missing-packages", summary, USE_THE_BRIDGE, {"missing": evidence})
    if dgl and "dgl-ascend" in packages:
        summary = "dgl and dgl-ascend install the same files over each other."
        yield Finding("dgl-twice", summary, "Run `pip uninstall dgl dgl-ascend`, and install one.")


def _tools(machine: Machine) -> Iterator[Finding]:
    kinds = {toolkit.kind for toolkit in machine.toolkits}
    slower = "so training runs on the slower reference kernels."
    if "cpu" not in kinds:
        yield Finding("no-compiler", f"There is no C++ compiler, {slower}", "Install g++.")
    if "cuda" not in kinds and any(card.kind == "cuda" for card in machine.devices):
        remedy = "Install the CUDA toolkit, or set CUDA_HOME to it."
        yield Finding("no-compiler", f"There is no nvcc, {slower}", remedy)
    if "nbkit" in machine.packages:
        yield Finding(
            "name-clash",
            "PyPI's nbkit, someone else's package, is installed over this one's files.",
            "Run `pip uninstall nbkit`, then install nbkit-accel again from its source.",
        )
