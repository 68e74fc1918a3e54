"""Install the stack that fits this machine, and check that it works."""

from __future__ import annotations

import argparse

from nbkit.commands.options import Result, add_arch, add_device, add_machine
from nbkit.display.console import Console
from nbkit.doctor.check import tables
from nbkit.errors import without_secrets
from nbkit.host import Host
from nbkit.install.index import NAMED, parse_dgl_index, parse_index
from nbkit.install.stacks.enflame import REPOSITORY
from nbkit.install.steps import Request
from nbkit.install.wheels import Wheel
from nbkit.machine import Machine
from nbkit.provision.flow import Install


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_device(parser)
    add("--torch", metavar="VERSION", help="install this release of torch, even if another works")
    add("--index", help=f"{', '.join(NAMED)}, a URL or a folder of wheels; also NBKIT_INDEX")
    add("--dry-run", action="store_true", help="show the plan; contact nothing")
    add("--wheel", action="append", default=[], metavar="URL_OR_PATH", help="a vendor's wheel")
    add("--paddle", metavar="VERSION", help="for a GCU: Paddle's version, or nightly")
    add(
        "--from-source",
        nargs="?",
        const=REPOSITORY,
        metavar="REPOSITORY",
        help="build Paddle's plug-in for a GCU, or with `--dgl native` DGL for an NPU",
    )
    add(
        "--dgl",
        choices=("bridge", "native", "none"),
        help="DGL on nbkit's bridge (the default), the vendor's own build, or no DGL",
    )
    add("--dgl-index", metavar="URL_OR_PATH", help="where you trust DGL's CUDA wheels to come from")
    add(
        "--dgl-autoload",
        action="store_true",
        help="turn the DGL bridge on for plain `python script.py` in this environment",
    )
    add_arch(parser)
    add_machine(parser)
    add("--download", metavar="DIR", help="only download, for `--index DIR` on an offline machine")
    add("--break-system-packages", action="store_true", help="change the system's own Python")


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    request = Request(
        options.device,
        parse_index(options.index or host.env.get("NBKIT_INDEX") or "pytorch"),
        options.torch,
        options.arch,
        tuple(map(Wheel.find, options.wheel)),
        options.paddle,
        options.from_source,
        elsewhere=bool(options.download),
        dgl=options.dgl,
        dgl_autoload=options.dgl_autoload,
        dgl_index=options.dgl_index and parse_dgl_index(options.dgl_index),
    )
    install = Install(request, Machine.load(options.machine) if options.machine else None, host)
    if options.dry_run or (options.machine and not options.download):
        ending = install.dry_run()
    elif options.download:
        ending = install.download(options.download, console)
    else:
        ending = install.run(options.break_system_packages, console)
    steps = [
        {
            "requirements": list(map(without_secrets, step.requirements)),
            "pip_options": list(map(without_secrets, step.pip_options)),
            "reason": step.reason,
        }
        for step in install.plan.steps
    ]
    fields = {
        "device": install.plan.selection.kind,
        "steps": steps,
        "notes": list(install.plan.notes),
        "applied": ending.next is not None,
        "downloaded": ending.downloaded,
        "check": ending.check,
        "next": ending.next,
    }
    checked = tables(ending.check) if ending.check else []
    return fields, ending.report(*checked)
