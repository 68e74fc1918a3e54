"""Add a Jupyter kernel that starts inside the vendor's environment."""

from __future__ import annotations

import argparse

from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report
from nbkit.errors import error
from nbkit.host import Host
from nbkit.launch.kernelspec import register
from nbkit.survey import select, survey


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    parser.add_argument("--name", help="the kernel's short name (default: nbkit-DEVICE)")


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    machine = survey(host)
    selection = select(machine, options.device, card_needed=False)
    toolkit = selection.toolkit if selection.activation else None
    if options.device.kind == "auto" and toolkit is None:  # the card may be what it cannot see
        toolkit = next((kit for kit in machine.toolkits if kit.activation()), None)
    if toolkit is None:
        raise error(
            "no-toolkit",
            "No CANN or DTK was found, and nothing else needs a kernel of its own.",
            "If one is installed somewhere unusual, set ASCEND_HOME_PATH or ROCM_PATH to it.",
        )
    if "ipykernel" not in machine.packages:
        raise error("not-installed", "ipykernel is not installed.", "Run `pip install ipykernel`.")
    name, title = options.name or f"nbkit-{toolkit.kind}", f"Python ({toolkit})"
    folder = register(host, name, title, machine.python.executable, toolkit.activation())
    report = Report(
        f'Added the kernel "{title}" in {folder}.',
        "Reload the page, then choose it under Kernel > Change Kernel. A restart is not enough.",
    )
    return {"name": name, "display_name": title, "path": str(folder)}, report
