"""Paddle, and the plug-ins that teach it a vendor's device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbkit.display.message import command, message
from nbkit.errors import Finding
from nbkit.machine import Machine, release_of
from nbkit.vendors import VENDORS
from nbkit.vendors.known import KnownError

_PAIR = "Install Paddle and its plug-in at one version, and unset CUSTOM_DEVICE_ROOT."


def symptoms(machine: Machine) -> Iterator[Finding]:
    paddle = machine.packages.get("paddlepaddle", "not installed")
    for name, plugin in _plugins(machine).items():
        if plugin != paddle and release_of(plugin) != "0.0.0":  # which a source build may say
            summary = "Paddle and its plug-in are of different versions."
            finding = Finding("paddle-plugin-mismatch", summary, _PAIR, {"paddlepaddle": paddle})
            yield _with_the_plugin(finding, replace(machine, packages={name: plugin}))


def _plugins(machine: Machine) -> dict[str, str]:
    return {n: version for n, version in machine.packages.items() if n.startswith("paddle-custom")}


def _with_the_plugin(finding: Finding, machine: Machine) -> Finding:
    plugins, remedy = _plugins(machine), finding.remedy
    for kind, vendor in VENDORS.items():
        if vendor.paddle_plugin in plugins:  # those are the ones that nbkit installs
            remedy += message(" {} installs such a pair.", command(f"install --device {kind}"))
    return replace(finding, remedy=remedy, evidence={**finding.evidence, **plugins})


_MISMATCH = KnownError(
    "paddle-plugin-mismatch",
    r"paddle.custom.*undefined symbol",
    "Paddle's plug-in does not match Paddle or the vendor's toolkit.",
    _PAIR,
    ("paddlepaddle",),
    refine=_with_the_plugin,
)
_UNLOADED = (
    r"Fail to open library.*paddle.custom|paddle_custom_device\S*.*Error"
    r"|paddle_custom_device\W+\w+(.*\n){0,4}.*(Error|fail)|Paddle has not loaded a plug-in"
)
ERRORS = (_MISMATCH, replace(_MISMATCH, pattern=_UNLOADED, is_symptom=True))
