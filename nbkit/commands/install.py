"""Install the stack that fits this machine, with any project, and check that it works."""

from __future__ import annotations

import argparse

from nbkit.commands.options import Result, add_arch, add_device, add_machine
from nbkit.display.console import Console
from nbkit.display.message import message, option
from nbkit.doctor.check import tables
from nbkit.errors import error, without_secrets
from nbkit.host import Host
from nbkit.install.index import NAMED, parse_dgl_index, parse_index
from nbkit.install.project.fitting import Fit
from nbkit.install.project.requirements import read_project
from nbkit.install.stacks import pyg
from nbkit.install.stacks.enflame import REPOSITORY
from nbkit.install.steps import Request
from nbkit.install.wheels import Wheel
from nbkit.machine import Machine
from nbkit.provision.flow import Install


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("packages", nargs="*", metavar="PACKAGE", help="a project to install, as pip takes it")
    add(
        "--requirement",
        "-r",
        action="append",
        default=[],
        metavar="FILE",
        help="a project's requirements file; its pins on torch, DGL and the like are set aside",
    )
    add_device(parser)
    add("--torch", metavar="VERSION", help="install this release of torch, even if another works")
    add("--index", help=f"{', '.join(NAMED)}, a URL or a folder of wheels; also NBKIT_INDEX")
    add("--dry-run", action="store_true", help="show the plan, and change nothing")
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
    add(
        "--pyg", action="store_true", help="add PyTorch Geometric, and stand-ins for its companions"
    )
    add(
        "--replace-broken",
        action="store_true",
        help="with --pyg, a stand-in also replaces a companion that does not compute here",
    )
    add_arch(parser)
    add_machine(parser)
    add("--download", metavar="DIR", help="only download, for `--index DIR` on an offline machine")
    add("--break-system-packages", action="store_true", help="change the system's own Python")


def run(options: argparse.Namespace, console: Console) -> Result:
    host, project = Host(), read_project(options.requirement, options.packages)
    if project and (options.download or options.machine):
        summary = "A project's requirements are fitted to the machine that will run it."
        remedy = message("Leave out {} and {}.", option("download"), option("machine"))
        raise error("bad-option", summary, remedy)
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
        pyg=pyg.REPLACING if options.replace_broken else pyg.BESIDE if options.pyg else None,
        has_project=project is not None,
    )
    other = Machine.load(options.machine) if options.machine else None
    install = Install(request, project, other, host)
    if options.dry_run or (options.machine and not options.download):
        ending = install.dry_run(console)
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
        "project": install.fit and _fields_of(install.fit),
        "lacking": list(ending.lacking),
        "applied": ending.next is not None,
        "downloaded": ending.downloaded,
        "check": ending.check,
        "next": ending.next,
    }
    checked = tables(ending.check) if ending.check else []
    return fields, ending.report(*checked)


def _fields_of(fit: Fit) -> dict[str, object]:
    revisions = [revision._asdict() for revision in fit.revisions]
    return {"packages": fit.packages, "revisions": revisions, "notes": fit.notes}
