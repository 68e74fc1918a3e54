"""The stack's own packages that only some projects need, in the builds that fit this machine."""

from __future__ import annotations

import re
from dataclasses import replace

from nbkit.display.message import message, option
from nbkit.install import releases
from nbkit.install.plan import Plan
from nbkit.install.stacks import pyg, upstream
from nbkit.install.steps import Extra, Request, Stack
from nbkit.machine import Machine, numbers, release_of


def supply(machine: Machine, request: Request, plan: Plan, needed: set[str]) -> Stack:
    """PyG projects seldom list the companions that they import, so any of them brings all."""
    wants_pyg = not request.pyg and needed & {pyg.NAME, *pyg.COMPANIONS}
    result = pyg.companions(machine, request) if wants_pyg else Stack()
    torch = plan.torch or release_of(machine.packages.get("torch"))
    build = (plan.build or "cpu") if plan.torch else machine.torch_build or ""
    is_upstream = re.fullmatch(r"cpu|cu\d+|rocm[\d.]+", build) and not request.wheel("torch")
    for name in sorted(needed.intersection(upstream.COMPANIONS) - machine.packages.keys()):
        if is_upstream and numbers(torch) >= releases.RELEASES[-1].line:
            release = releases.named(torch)
            step = upstream.torch_step(
                replace(machine, packages={name: ""}), release, build, request.index, ""
            )
            result.steps.append(
                replace(step, requirements=step.requirements[1:], optional=Extra(name), sdists=())
            )
        else:
            advice = "Only its vendor builds a {} for this torch. Give one to {}."
            result.notes.append(message(advice, name, option("wheel")))
    return result
