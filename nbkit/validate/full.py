"""`nbkit check --full`: every kernel on a device, as a report."""

from __future__ import annotations

from typing import Any

from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.errors import error
from nbkit.host import Host
from nbkit.machine import Machine
from nbkit.survey import Selection
from nbkit.validate.runner import facts_of

SUITE = f"{__package__}.kernels:run_all"  # named, since importing it would import torch
SUITE_SECONDS = 1800  # it may have ten libraries to build


def check_in_full(
    machine: Machine, selection: Selection, device: dict[str, Any], host: Host, console: Console
) -> tuple[dict[str, Any], Report]:
    """`device` is one that check_device passed. A wrong answer raises, with the whole report."""
    place = device["device"]
    console.say(f"Running every operator on {place}. Building them all takes a few minutes, once.")
    outcome = host.call(SUITE, SUITE_SECONDS, place=place, plugin=selection.vendor.plugin)
    facts = {**facts_of(machine, selection), "device": f"{place}, {device['name']}"}
    remedy = "Attach this to a bug report."
    if not outcome.answer:
        summary = f"The suite crashed on {place}."
        raise error("suite-failed", summary, remedy, **facts, error=outcome.last_error_line)
    results, notes = outcome.answer["results"], outcome.answer["notes"]
    table = table_of(results)
    if not all(result["passed"] for result in results):
        verdicts = {
            f"{group}, {dtype}": " ".join(map(str, rest)) for group, dtype, *rest in table.rows
        }
        raise error("suite-failed", f"The suite failed on {place}.", remedy, **facts, **verdicts)
    heading = Table(f"Every operator is right on {place}", list(facts.items()))
    return {**facts, "results": results, "notes": notes}, Report(heading, table, *notes)


def table_of(results: list[dict[str, Any]]) -> Table:
    rows = [
        (r["group"], r["dtype"], r["backend"], "right" if r["passed"] else "WRONG", r["detail"])
        for r in results
    ]
    return Table(
        "Against Reference on the CPU", rows, ("group", "type", "back end", "result", "error")
    )
