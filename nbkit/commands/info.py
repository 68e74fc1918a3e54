"""Show the runtime, devices, toolkits and installed packages."""

from __future__ import annotations

import argparse

import nbkit
from nbkit.commands.options import Result
from nbkit.display.console import Console
from nbkit.display.report import Report, Table, plural
from nbkit.host import Host
from nbkit.machine import Device
from nbkit.survey import absent, frameworks, survey

_SHOWN = ("dgl", "numpy", "scipy", "matplotlib", "ipykernel", "ipywidgets")


def add_options(parser: argparse.ArgumentParser) -> None:
    """It takes only --json."""


def run(options: argparse.Namespace, console: Console) -> Result:
    machine = survey(Host())
    system, packages = machine.system, machine.packages
    torch = f"{packages.get('torch')} ({machine.torch_build} build)"
    shown = [name for name in (*frameworks(), *_SHOWN) if name in packages and name != "torch"]
    rows = [
        ("runtime", f"{machine.runtime}, {system.os} {system.arch}"),
        ("python", f"{machine.python.version}, {machine.python.executable}"),
        ("cpu", f"{system.cpu}, {plural(system.cores, 'core')}"),
        *((f"{device.kind}:{device.index}", _describe(device)) for device in machine.devices),
        *([] if machine.devices else [("accelerators", "unknown" if machine.findings else "none")]),
        *(
            (kit.name, f"{kit.version or 'unknown'}, {kit.root or kit.compiler}")
            for kit in machine.toolkits
        ),
        ("torch", torch if "torch" in packages else "not installed; the install command brings it"),
        ("packages", ", ".join(f"{name} {packages[name]}" for name in shown) or "none"),
    ]
    report = Report(Table("This machine", rows), *machine.findings)
    return {"nbkit": nbkit.__version__, **machine.to_json(), "absent": absent(machine)}, report


def _describe(device: Device) -> str:
    memory = device.memory_mib and f"{device.memory_mib / 1024:.0f} GiB"
    return ", ".join(
        str(fact)
        for fact in (device.name, device.arch, memory, device.driver and f"driver {device.driver}")
        if fact
    )
