"""Import what is installed beside torch, in a subprocess. A device may work while these do not."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

import nbkit
from nbkit.display.message import message
from nbkit.doctor.check import CHECK_SECONDS
from nbkit.doctor.explain import explain
from nbkit.doctor.remedies import TORCH_COMPANIONS, to_replace
from nbkit.errors import Finding, NbkitError
from nbkit.host import Host, Outcome
from nbkit.machine import Machine
from nbkit.survey import PYG_COMPANIONS

STACK = ("numpy", "scipy.sparse", "dgl")  # what nbkit itself works with
OTHERS = (*TORCH_COMPANIONS, *PYG_COMPANIONS)
_IMPORTING = "nbkit-importing "


def check_imports(
    machine: Machine, host: Host, modules: Sequence[str], activation: str = ""
) -> dict[str, Finding | None]:
    """For each of `modules` that is installed, why it does not import, or None if it does."""
    quiet = {"NBKIT_STRICT": "0", "DGLBACKEND": host.env.get("DGLBACKEND", "pytorch")}
    outcome = host.call(_import_each, CHECK_SECONDS, quiet, activation, modules=list(modules))
    if outcome.answer is not None:
        return {
            module: _failure(module, Outcome(1, text), machine, host) if text else None
            for module, text in outcome.answer.items()
        }
    # It crashed or hung in the last one that it announced. The others get a new process.
    culprit = ["torch", *re.findall(rf"{_IMPORTING}(\S+)", outcome.output)][-1]
    others = [module for module in modules if module != culprit]
    rest = check_imports(machine, host, others, activation) if culprit in modules else {}
    return {culprit: _failure(culprit, outcome, machine, host), **rest}


def _failure(module: str, outcome: Outcome, machine: Machine, host: Host) -> Finding:
    package, known = module.partition(".")[0], explain(outcome.output, machine, host)
    summary, evidence = f"`import {module}` fails.", {"error": outcome.last_error_line[:400]}
    if known:
        summary, evidence = message("{} {}", summary, known.summary), {**known.evidence, **evidence}
        return Finding(known.code, summary, known.remedy, evidence)
    return Finding("import-failed", summary, to_replace(package, machine), evidence)


def _import_each(modules: list[str]) -> dict[str, str]:
    """Each one's traceback, which is empty if it imports."""
    tracebacks = {}
    for module in modules:
        spec = importlib.util.find_spec(module.partition(".")[0])
        if spec is None or spec.origin is None:  # absent, or only a folder of that name
            continue
        os.write(sys.stdout.fileno(), f"\n{_IMPORTING}{module}\n".encode())
        try:
            if module == "dgl":
                with suppress(NbkitError):  # a DGL that the bridge does not serve is on its own
                    nbkit.enable_dgl()
            importlib.import_module(module)
            tracebacks[module] = ""
        except (Exception, SystemExit):
            tracebacks[module] = traceback.format_exc()
    return tracebacks
