"""What can be seen to be wrong from a Machine alone."""

from __future__ import annotations

from collections.abc import Iterator

from nbkit.display.message import command, message
from nbkit.doctor.known_errors import dgl, paddle
from nbkit.errors import Finding
from nbkit.machine import Machine, numbers
from nbkit.survey import TAKES_NUMPY_2
from nbkit.vendors import VENDORS


def of(machine: Machine) -> list[Finding]:
    checks = [_masks, *(vendor.symptoms for vendor in VENDORS.values())]
    checks += [_numpy, paddle.symptoms, dgl.symptoms, _name_clash]
    return [*machine.findings, *(finding for check in checks for finding in check(machine))]


def _masks(machine: Machine) -> Iterator[Finding]:
    for name, value in machine.variables.items():
        if machine.devices and name.endswith("VISIBLE_DEVICES") and value.strip() in ("", "-1"):
            yield Finding("cards-hidden", f"{name} hides every device.", f"Run `unset {name}`.")


def _numpy(machine: Machine) -> Iterator[Finding]:
    torch, numpy = machine.packages.get("torch"), machine.packages.get("numpy")
    if torch and numpy and numbers(torch) < TAKES_NUMPY_2 and numbers(numpy) >= (2,):
        summary = f"torch {torch} cannot use NumPy 2."
        yield Finding(
            "built-for-numpy-1", summary, message("Run {}.", command("install")), {"numpy": numpy}
        )


def _name_clash(machine: Machine) -> Iterator[Finding]:
    if "nbkit" in machine.packages:
        yield Finding(
            "name-clash",
            "PyPI's nbkit, someone else's package, is installed over this one's files.",
            message(
                "Run {}, then install nbkit-accel again from its source.",
                command("uninstall nbkit", "pip"),
            ),
        )
