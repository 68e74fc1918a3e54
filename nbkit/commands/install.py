"""Install the stack that fits this machine, and check that it works."""

from __future__ import annotations

import argparse
import contextlib
import shlex
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from nbkit.commands import check
from nbkit.commands.options import Result, add_arch, add_device, add_machine
from nbkit.display.console import Console
from nbkit.display.report import Report, plural
from nbkit.doctor.check import CHECK_SECONDS, check_device
from nbkit.errors import NbkitError, error, fall_back, without_secrets
from nbkit.host import Host, Outcome
from nbkit.install.apply import apply
from nbkit.install.fetch import download_for, go_on_without
from nbkit.install.index import NAMED, parse_index
from nbkit.install.journal import INTERRUPTED, Journal
from nbkit.install.pip import Pip
from nbkit.install.plan import Plan, plan_install
from nbkit.install.reach import reachable_plan
from nbkit.install.stacks import dgl
from nbkit.install.stacks.enflame import REPOSITORY
from nbkit.install.steps import Request, Wheel
from nbkit.machine import DeviceChoice, Machine
from nbkit.survey import Selection, select, survey
from nbkit.vendors import VENDORS

_MODULES = {"paddlepaddle": "paddle", "pillow": "PIL", "pyyaml": "yaml", "attrs": "attr"}
_MODULES["dgl-ascend"] = "dgl"


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_device(parser)
    add("--torch", metavar="VERSION", help="this release, even if another works")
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
        tuple(map(Wheel.parse, options.wheel)),
        options.paddle,
        options.from_source,
        elsewhere=bool(options.download),
        dgl=options.dgl,
        dgl_index=options.dgl_index,
    )
    if not options.machine and Journal(host).is_interrupted():
        raise NbkitError(INTERRUPTED)
    machine = Machine.load(options.machine) if options.machine else survey(host)
    if options.download and not options.machine:  # for one like this, with nothing installed
        machine = replace(machine, packages={}, torch_build=None)
    elif not options.machine:
        request = replace(request, dgl_works=_dgl_works_unaided(machine, request, host))
        request = replace(request, works=_works_against_the_tables(machine, request, host))
    plan = plan_install(machine, request)
    if plan.selection.passed_over:
        fall_back(plan.selection.passed_over, "Planning for the CPU.")
    if options.dry_run or (options.machine and not options.download):
        return _summary(plan), Report(_describe(plan), "This was a dry run. Nothing was changed.")

    with tempfile.TemporaryDirectory(prefix="nbkit-") as scratch:
        pip = Pip(host, console, Path(scratch))
        if options.download:
            plan = reachable_plan(plan, machine, request, pip)
            console.say(_describe(plan))
            wheels = download_for(plan, machine, pip, Path(options.download), bool(options.machine))
            advice = f"On the other machine, install with `--index {options.download}`."
            report = Report(f"Downloaded {plural(len(wheels), 'wheel')}. {advice}")
            return {**_summary(plan), "downloaded": wheels}, report
        changes = []
        try:
            plan = reachable_plan(plan, machine, request, pip)
            console.say(_describe(plan))
            if plan.steps:
                changes = apply(plan, machine, pip, options.break_system_packages)
        except NbkitError as failure:
            if not plan.is_optional or host.env.get("NBKIT_STRICT", "0") not in ("", "0"):
                raise
            extras = dict.fromkeys(step.optional or "" for step in plan.steps)
            go_on_without(" and ".join(extras), failure)
    return _verify(plan, [change.name for change in changes], request, host, console)


def _dgl_works_unaided(machine: Machine, request: Request, host: Host) -> bool | None:
    """None if there is no DGL but the bridge's, or no device here to try it on."""
    if request.dgl == "none" or request.arch or not dgl.installed(machine):
        return None
    try:
        selection = select(machine, request.device)
    except NbkitError:
        return None
    if machine.runtime == "slurm-login" and not selection.cards:
        return None
    return bool(_try_dgl(selection, host, bridged=False).answer)


def _try_dgl(selection: Selection, host: Host, bridged: bool) -> Outcome:
    vendor = VENDORS[selection.kind]
    device = str(DeviceChoice(vendor.torch_device, selection.index))
    asked = {"device": device, "plugin": vendor.plugin, "bridged": bridged}
    probe = "nbkit.dgl_bridge.probe:compute"
    return host.call(probe, CHECK_SECONDS, None, selection.activation, **asked)


def _verify_dgl(machine: Machine, selection: Selection, request: Request, host: Host) -> str:
    bridged = not dgl.installed(machine)
    outcome = _try_dgl(selection, host, bridged)
    if outcome.answer:
        how = " Use it after `%load_ext nbkit`, or with `nbkit run script.py`." * bridged
        return f"DGL {outcome.answer} computes on {selection}.{how}"
    failure = error(
        "dgl-check-failed",
        f"DGL is installed, but does not compute on {selection}.",
        "`nbkit doctor` may say why, and `nbkit undo` puts the earlier packages back.",
        error=outcome.last_error_line[:400],
    )
    if request.dgl:
        raise failure
    fall_back(failure.finding, "All else works.")
    return ""


def _works_against_the_tables(machine: Machine, request: Request, host: Host) -> bool:
    """The tables know the makers' own wheels. This may be a container's, or a newer pairing."""
    with contextlib.suppress(NbkitError):
        if not plan_install(machine, replace(request, dgl="none", dgl_index=None)).changes_stack:
            return False
    try:
        selection = select(machine, request.device)
        return bool(selection.cards and check_device(machine, selection, host))
    except NbkitError:
        return False


def _verify(
    plan: Plan, changed: list[str], request: Request, host: Host, console: Console
) -> Result:
    machine, wanted = survey(host), plan.selection
    summary = {**_summary(plan), "applied": True}
    if wanted.kind != "cpu" and not any(card.kind == wanted.kind for card in machine.devices):
        advice = "There is no card here to try it on. Run `nbkit slurm --submit -- nbkit check`."
        return {**summary, "next": "check-in-job"}, Report(advice)
    selection = select(machine, DeviceChoice(wanted.kind, wanted.index))
    try:
        result = check_device(machine, selection, host)
    except NbkitError as failure:
        back = "\nThe packages are installed; `nbkit undo` puts the earlier ones back." * bool(
            changed
        )
        raise NbkitError(replace(failure.finding, remedy=failure.finding.remedy + back)) from None
    verdicts = []
    if set(changed) & set(dgl.NAMES):
        console.say("Trying DGL...")
        verdicts = [_verify_dgl(machine, selection, request, host)]
    stale = stale_modules(changed)
    step, advice = "restart" if stale else "continue", restart_advice(stale)
    if result["needs_activation"]:
        step, advice = "new-kernel", str(check.needs_new_kernel(selection))
    report = Report(*check.tables(result), *filter(None, verdicts), advice)
    return {**summary, "check": result, "next": step}, report


def stale_modules(packages: Iterable[str]) -> list[str]:
    """Those that this kernel imported before they changed. A shell command ends anyway."""
    names = [_MODULES.get(package, package.replace("-", "_")) for package in packages]
    # torch looks for its plug-ins only when it is first imported.
    names += ["torch"] if {"torch_npu", "torch_gcu"} & set(names) else []
    in_kernel = "IPython" in sys.modules
    return sorted({name for name in names if in_kernel and name in sys.modules})


def restart_advice(stale: list[str]) -> str:
    return f"Restart the kernel: it still holds the old {', '.join(stale)}." if stale else "Ready."


def _summary(plan: Plan) -> dict[str, Any]:
    steps = [
        {
            "requirements": list(map(without_secrets, step.requirements)),
            "pip_options": list(map(without_secrets, step.pip_options)),
            "reason": step.reason,
        }
        for step in plan.steps
    ]
    state = {"applied": False, "downloaded": [], "check": None, "next": None}
    return {"device": plan.selection.kind, "steps": steps, "notes": list(plan.notes), **state}


def _describe(plan: Plan) -> str:
    kind = plan.selection.kind
    lines = [f"Plan for {kind}:" if plan.steps else f"Nothing to install for {kind}."]
    for number, step in enumerate(plan.steps, 1):
        words = shlex.join(map(without_secrets, [*step.requirements, *step.pip_options]))
        if step.source:
            words = f"{step.requirements[0]}, built from {without_secrets(step.source)}"
        lines += [f"  {number}. {words}", f"     {step.reason}"]
    return "\n".join([*lines, *(f"  {note}" for note in plan.notes)])
