"""Show the runtime, devices, toolkits and installed packages."""

from __future__ import annotations

import argparse

import nbkit
from nbkit.commands.options import Result
from nbkit.display.console import Console
from nbkit.display.report import Report, Table, plural
from nbkit.host import Host
from nbkit.machine import Device
from nbkit.survey import FRAMEWORKS, survey

_SHOWN = (*FRAMEWORKS[1:], "dgl", "numpy", "scipy", "matplotlib", "ipykernel", "ipywidgets")


def add_options(parser: argparse.ArgumentParser) -> None:
    """It takes only --json."""


def run(options: argparse.Namespace, console: Console) -> Result:
    machine = survey(Host())
    system, packages = machine.system, machine.packages
    torch = f"{packages.get('torch')} ({machine.torch_build} build)"
    rows = [
        ("runtime", f"{machine.runtime}, {system.os} {system.arch}"),
        ("python", f"{machine.python.version}, {machine.python.executable}"),
        ("cpu", f"{system.cpu}, {plural(system.cores, 'core')}"),
        *((f"{card.kind}:{card.index}", _describe(card)) for card in machine.devices),
        *([] if machine.devices else [("cards", "unknown" if machine.findings else "none")]),
        *(
            (kit.name, f"{kit.version or 'unknown'}, {kit.root or kit.compiler}")
            for kit in machine.toolkits
        ),
        ("torch", torch if "torch" in packages else "not installed; the install command brings it"),
        ("packages", ", ".join(f"{n} {packages[n]}" for n in _SHOWN if n in packages) or "none"),
    ]
    report = Report(Table("This machine", rows), *map(str, machine.findings))
    return {"nbkit": nbkit.__version__, **machine.to_json()}, report


def _describe(card: Device) -> str:
    memory = card.memory_mib and f"{card.memory_mib / 1024:.0f} GiB"
    return ", ".join(
        str(fact)
        for fact in (card.name, card.arch, memory, card.driver and f"driver {card.driver}")
        if fact
    )
