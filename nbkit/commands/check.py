"""Compute on the device and compare with the CPU."""

from __future__ import annotations

import argparse
from typing import Any

from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.doctor.check import CHECK_SECONDS, check_device
from nbkit.doctor.full import check_in_full
from nbkit.errors import Finding, NbkitError, error, fall_back, not_installed
from nbkit.ext.builder import SELF_CHECK, build
from nbkit.ext.recipe import cpu_target, recipe_for
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.survey import Selection, hip_arch, select, survey


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    text = "also run every kernel and graph operator there, and print a report to send us"
    parser.add_argument("--full", action="store_true", help=text)


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    machine = survey(host)
    selection = select(machine, options.device)
    if selection.passed_over:
        fall_back(selection.passed_over, "Only the CPU is checked.")
    result = check_device(machine, selection, host)
    if result["needs_activation"]:
        raise NbkitError(needs_new_kernel(selection))
    on_torch = [device for device in result["devices"] if device["framework"].startswith("torch")]
    if options.full and not on_torch:
        raise not_installed("torch")
    more: list[Any] = []
    if on_torch and selection.kind in ("cpu", "cuda", "rocm", "dcu"):
        try:
            for device in on_torch:
                _add_on_our_kernel(device, selection.kind, host, console)
        except NbkitError as failure:
            fall_back(failure.finding, "Training would run on the slower reference kernels.")
    elif not options.full:
        more.append(
            "`nbkit check --full` also tries the graph operators."
            if on_torch
            else "nbkit has no kernels of its own to try here."
        )
    for device in on_torch if options.full else ():
        device["full"], report = check_in_full(machine, selection, device, host, console)
        more += report.blocks
    return result, Report(*tables(result), *more)


def _add_on_our_kernel(device: dict[str, Any], kind: str, host: Host, console: Console) -> None:
    library = build(recipe_for(_target(host, kind, device["properties"]), host), host, console)
    where = {"library": str(library.path), "kind": kind, "place": device["device"]}
    outcome = host.call(f"{SELF_CHECK}:add_vectors", CHECK_SECONDS, None, "", **where)
    if not outcome.answer:
        raise error(
            "self-check-failed",
            f"nbkit's kernel cannot add two vectors on {device['device']}.",
            f"Delete {library.path.parent} and check again.",
            error=outcome.last_error_line,
        )
    device["passed"].append("addition on nbkit's kernel")


def _target(host: Host, kind: str, properties: dict[str, str]) -> Target:
    if kind == "cpu":
        return cpu_target()
    if kind == "cuda":
        return Target(kind, "sm_{major}{minor}".format_map(properties))
    return Target(kind, hip_arch(host, kind, properties.get("gcnArchName", "")))


def needs_new_kernel(selection: Selection) -> Finding:
    toolkit = selection.toolkit
    return Finding(
        "toolkit-not-loaded",
        f"The {selection.kind} works, but not in this process: it was started without {toolkit}.",
        "In a notebook, run `%accel kernel` and choose the kernel that it adds; a restart is not "
        f"enough. In a shell, run:\n{selection.activation}",
        {"toolkit": f"{toolkit} in {toolkit and toolkit.root}"},
    )


def tables(result: dict[str, Any]) -> list[Table]:
    def rows(device: dict[str, Any]) -> list[tuple[str, str]]:
        facts = dict(device["properties"])
        memory, major, minor = (facts.pop(name, "") for name in ("total_memory", "major", "minor"))
        gfx = facts.get("gcnArchName", "")  # NVIDIA's builds put the card's name there
        known = {
            "name": device["name"],
            "memory": memory.isdigit() and f"{int(memory) / 2**30:.0f} GiB",
            "architecture": gfx if gfx.startswith("gfx") else major and f"{major}.{minor}",
            "multiprocessors": facts.get("multi_processor_count"),
            "got right": ", ".join(device["passed"]),
        }
        return [(name, value) for name, value in known.items() if value]

    return [Table(f"{d['framework']} works on {d['device']}", rows(d)) for d in result["devices"]]
