"""Install the torch that fits this machine, and check that it works."""

from __future__ import annotations

import argparse
import contextlib
import shlex
import sys
from dataclasses import replace
from typing import Any

from nbkit.commands import check
from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report
from nbkit.doctor.check import check_device
from nbkit.errors import Finding, NbkitError, fall_back, without_secrets
from nbkit.host import Host
from nbkit.install.apply import apply
from nbkit.install.index import PIP, parse_index, why_unreachable
from nbkit.install.plan import Plan, plan_install
from nbkit.machine import DeviceChoice, Machine
from nbkit.survey import survey


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    parser.add_argument("--torch", metavar="VERSION", help="this release, even if another works")
    parser.add_argument(
        "--index",
        help="pytorch (the default), aliyun, pip for pip's own sources, a URL or a folder of "
        "wheels; also NBKIT_INDEX",
    )
    parser.add_argument("--dry-run", action="store_true", help="show the plan; contact nothing")


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    machine = survey(host)
    index = parse_index(options.index or host.env.get("NBKIT_INDEX") or "pytorch")
    plan = plan_install(machine, options.device, index, options.torch)
    device = (
        DeviceChoice(plan.device, options.device.index) if machine.devices else DeviceChoice("cpu")
    )
    if plan.torch and machine.devices and machine.torch_build not in (None, "cpu"):
        # The tables describe PyTorch's own wheels, and this may be a container's or conda's.
        with contextlib.suppress(NbkitError):
            check_device(machine, device, host)
            plan = plan_install(machine, options.device, index, options.torch, torch_works=True)
    if options.dry_run:
        return _summary(plan), Report(_describe(plan), "This was a dry run. Nothing was changed.")

    url = plan.steps[0].pip_options[-1] if plan.steps and plan.steps[0].pip_options else ""
    if problem := why_unreachable(url):
        plan = _from_pip(plan, machine, options.device, without_secrets(f"{url}: {problem}"))
    console.say(_describe(plan))
    if plan.steps:
        apply(plan, machine, host, console)
    after = survey(host) if plan.steps else machine
    result = check_device(after, device, host)
    stale = [
        n
        for n, old in machine.packages.items()
        if n in sys.modules and after.packages.get(n) != old
    ]
    verdict = (
        f"Restart the kernel: it still holds the old {' and '.join(stale)}." if stale else "Ready."
    )
    summary = {**_summary(plan), "applied": True, "check": result, "restart_needed": bool(stale)}
    return summary, Report(check.table(result), verdict)


def _from_pip(plan: Plan, machine: Machine, choice: DeviceChoice, problem: str) -> Plan:
    """The same release from pip's own sources, if the build there still fits the device."""
    cause = Finding(
        "index-unreachable",
        "The torch index cannot be reached.",
        "Choose another with --index: aliyun, pip, a URL or a folder of wheels.",
        {"tried": problem},
    )
    try:
        other = plan_install(machine, choice, PIP, plan.torch, torch_works=plan.torch is None)
    except NbkitError as misfit:
        evidence = {
            **cause.evidence,
            **{f"PyPI's {k}": v for k, v in misfit.finding.evidence.items()},
        }
        remedy = f"Nothing was changed. {cause.remedy} With pip, an older torch that fits is taken."
        raise NbkitError(replace(cause, evidence=evidence, remedy=remedy)) from None
    fall_back(cause, "Using pip's own sources instead.")
    return other


def _summary(plan: Plan) -> dict[str, Any]:
    steps = [
        {
            "requirements": list(step.requirements),
            "pip_options": list(map(without_secrets, step.pip_options)),
            "reason": step.reason,
        }
        for step in plan.steps
    ]
    state = {"applied": False, "check": None, "restart_needed": False}
    return {"device": plan.device, "steps": steps, "notes": list(plan.notes), **state}


def _describe(plan: Plan) -> str:
    lines = [f"Plan for {plan.device}:" if plan.steps else f"Nothing to install for {plan.device}."]
    for number, step in enumerate(plan.steps, 1):
        words = [*step.requirements, *map(without_secrets, step.pip_options)]
        lines += [f"  {number}. pip install {shlex.join(words)}", f"     {step.reason}"]
    return "\n".join([*lines, *(f"  {note}" for note in plan.notes)])
