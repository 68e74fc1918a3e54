"""`nbkit check --full`: the stages of `nbkit validate` that try every kernel, as a report."""

from __future__ import annotations

from typing import Any

from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.errors import error
from nbkit.host import Host
from nbkit.machine import Machine
from nbkit.survey import Selection
from nbkit.validate.runner import facts_of, run_stage
from nbkit.validate.stage import PASSED, Job

STAGES = ("float32 kernels", "half-precision kernels")
STAGE_SECONDS = 1800  # a stage may have a dozen libraries to build


def check_in_full(
    machine: Machine, selection: Selection, device: dict[str, Any], host: Host, console: Console
) -> tuple[dict[str, Any], Report]:
    """`device` is one that check_device passed. A wrong answer raises, with the whole report."""
    place = device["device"]
    console.say(f"Running every operator on {place}. Building them all takes a few minutes, once.")
    job = Job(place, dataset=None, small=False)
    verdicts = {name: run_stage(name, job, STAGE_SECONDS, selection, host) for name in STAGES}
    facts = {**facts_of(machine, selection), "device": f"{place}, {device['name']}"}
    tables = [table for verdict in verdicts.values() for table in verdict.tables]
    rows = [row for table in tables for row in table.rows if len(row) > 1]  # a log has one column
    if any(verdict.status != PASSED for verdict in verdicts.values()):
        evidence = {name: verdict.detail for name, verdict in verdicts.items()}
        evidence.update(
            {f"{group}, {dtype}": " ".join(map(str, rest)) for group, dtype, *rest in rows}
        )
        summary = f"The suite failed on {place}."
        raise error("suite-failed", summary, "Attach this to a bug report.", **facts, **evidence)
    results = [
        {"group": group, "dtype": dtype, "backend": backend, "passed": True, "detail": detail}
        for group, dtype, backend, _, detail in rows
    ]
    notes = list(dict.fromkeys(note for verdict in verdicts.values() for note in verdict.notes))
    heading = Table(f"Every operator is right on {place}", list(facts.items()))
    return {**facts, "results": results, "notes": notes}, Report(heading, *tables, *notes)
