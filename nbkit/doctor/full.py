"""`check --full`: the whole operator suite on a device, as a report that its owner can send."""

from __future__ import annotations

from typing import Any

import nbkit
from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.errors import error
from nbkit.host import Host
from nbkit.machine import Machine
from nbkit.survey import Selection

SUITE = "nbkit.bench.full_check:run_all"  # named, not imported: it needs torch, and might crash
SUITE_SECONDS = 1800  # it may have ten libraries to build


def check_in_full(
    machine: Machine, selection: Selection, device: dict[str, Any], host: Host, console: Console
) -> tuple[dict[str, Any], Report]:
    """`device` is one that check_device passed. A wrong answer raises, with the whole report."""
    place = device["device"]
    console.say(f"Running every operator on {place}. Building them all takes a few minutes, once.")
    outcome = host.call(SUITE, SUITE_SECONDS, place=place, plugin=selection.vendor.plugin)
    facts = {
        "nbkit": nbkit.__version__,
        "device": f"{place}, {device['name']}",
        "framework": f"{device['framework']}, built for {machine.torch_build}",
        "toolkit": str(selection.toolkit or "none"),
        "driver": next((card.driver for card in selection.devices if card.driver), "none"),
        "system": f"{machine.system.os} {machine.system.arch}, Python {machine.python.version}",
    }
    remedy = "Please send us this report."
    if not outcome.answer:
        summary = f"The suite crashed on {place}."
        raise error("suite-failed", summary, remedy, **facts, error=outcome.last_error_line)
    results, notes = outcome.answer["results"], outcome.answer["notes"]
    rows = [
        (r["group"], r["dtype"], r["backend"], "right" if r["passed"] else "WRONG", r["detail"])
        for r in results
    ]
    if not all(result["passed"] for result in results):
        verdicts = {f"{group}, {dtype}": " ".join(rest) for group, dtype, *rest in rows}
        raise error("suite-failed", f"The suite failed on {place}.", remedy, **facts, **verdicts)
    tables = (
        Table(f"Every operator is right on {place}", list(facts.items())),
        Table("Against float64", rows, ("group", "type", "back end", "", "")),
    )
    closing = "A report from an accelerator helps us: please send this one."
    return {**facts, "results": results, "notes": notes}, Report(*tables, *notes, closing)
