"""What can be seen to be wrong from a Machine alone."""

from __future__ import annotations

from collections.abc import Iterator

from nbkit.doctor.known_errors import USE_THE_BRIDGE
from nbkit.errors import Finding
from nbkit.machine import Machine, release_of
from nbkit.vendors import VENDORS

GRAPHBOLT_TORCHES = ("2.0.0", "2.0.1", "2.1.0", "2.1.1", "2.1.2", "2.2.0", "2.2.1")  # of DGL 2.1.0


def of(machine: Machine) -> list[Finding]:
    checks = (_masks, *(vendor.symptoms for vendor in VENDORS.values()), _paddle, _dgl, _name_clash)
    return [*machine.findings, *(finding for check in checks for finding in check(machine))]


def _masks(machine: Machine) -> Iterator[Finding]:
    for name, value in machine.variables.items():
        if machine.devices and name.endswith("VISIBLE_DEVICES") and value.strip() in ("", "-1"):
            yield Finding("cards-hidden", f"{name} hides every device.", f"Run `unset {name}`.")


def _paddle(machine: Machine) -> Iterator[Finding]:
    paddle = machine.packages.get("paddlepaddle", "not installed")
    for name in (name for name in machine.packages if name.startswith("paddle-custom-")):
        plugin = machine.packages[name]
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


def _name_clash(machine: Machine) -> Iterator[Finding]:
    if "nbkit" in machine.packages:
        yield Finding(
            "name-clash",
            "PyPI's nbkit, someone else's package, is installed over this one's files.",
            "Run `pip uninstall nbkit`, then install nbkit-accel again from its source.",
        )
