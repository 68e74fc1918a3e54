"""Run the stages within a time limit, going on after a failure, and write the report."""

from __future__ import annotations

import time
from pathlib import Path

import nbkit
from nbkit.display.console import Console
from nbkit.display.message import message, option
from nbkit.display.report import Table
from nbkit.errors import error
from nbkit.files import check_writable, replacing
from nbkit.host import Host
from nbkit.machine import Machine
from nbkit.survey import Selection
from nbkit.validate.markdown import HEADING, markdown_of
from nbkit.validate.stage import FAILED, SKIPPED, TIMED_OUT, Job, Verdict

WORKER = f"{__package__}.worker:run_stage"  # named, since importing it would import torch

# Each stage's share of the time, in order. What one leaves unused goes to the next.
SHARES = {
    "float32 kernels": 0.19,
    "half-precision kernels": 0.22,
    "training": 0.10,
    "CUDA graph": 0.04,
    "timings": 0.14,
    "DGL": 0.07,
    "PyG": 0.07,
    "several ranks": 0.06,
    "sanitizer": 0.11,
}


def facts_of(machine: Machine, selection: Selection) -> dict[str, str]:
    """What a reader needs in order to place the results."""
    names = [f"{device.name} ({device.arch})" for device in selection.devices]
    return {
        "nbkit": nbkit.__version__,
        "device": f"{selection}: {', '.join(names) or machine.system.cpu}",
        "framework": f"torch {machine.packages.get('torch')}, built for {machine.torch_build}",
        "toolkit": str(selection.toolkit or "none"),
        "driver": next((device.driver for device in selection.devices if device.driver), "none"),
        "system": f"{machine.system.os} {machine.system.arch}, Python {machine.python.version}",
    }


def validate(
    machine: Machine,
    selection: Selection,
    job: Job,
    minutes: float,
    out: Path,
    host: Host,
    console: Console,
) -> dict[str, Verdict]:
    """The report is written after each stage, so an interrupt or a lost machine leaves one."""
    _refuse_other_files(out)
    facts = {**facts_of(machine, selection), "date": time.strftime("%Y-%m-%d")}
    verdicts = {name: Verdict(SKIPPED, "the run ended before this stage") for name in SHARES}
    deadline = time.monotonic()
    for number, (name, share) in enumerate(SHARES.items(), 1):
        console.say(f"[{number}/{len(SHARES)}] {name}...")
        start, deadline = time.monotonic(), deadline + 60 * minutes * share
        verdicts[name] = verdict = run_stage(name, job, deadline - start, selection, host)
        verdict.seconds = round(time.monotonic() - start, 1)
        console.say(f"      {verdict.status} ({verdict.seconds:.0f} s)")
        with replacing(out) as file:
            file.write(markdown_of(facts, verdicts).encode())
    return verdicts


def run_stage(name: str, job: Job, seconds: float, selection: Selection, host: Host) -> Verdict:
    outcome = host.call(WORKER, max(seconds, 0), None, selection.activation, name=name, job=job)
    if answer := outcome.answer:
        return Verdict.unpack(answer)
    if outcome.status is None:
        return Verdict(
            TIMED_OUT,
            message("Built kernels are kept, so run it again, or raise {}.", option("minutes")),
        )
    log = Table(
        "The end of its output", [[line] for line in outcome.output.splitlines()[-30:]], [""]
    )
    return Verdict(FAILED, outcome.last_error_line, [log])


def _refuse_other_files(out: Path) -> None:
    check_writable(out)
    if out.exists():
        with out.open("rb") as file:
            if file.read(len(HEADING)) not in (b"", HEADING.encode()):
                summary = f"{out} exists and is not a validation report."
                raise error(
                    "file-exists",
                    summary,
                    message("It was left as it is. Give another {}.", option("out")),
                )
