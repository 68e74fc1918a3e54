"""Compute on the device and compare with the CPU."""

from __future__ import annotations

import argparse
from typing import Any

from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.doctor.check import CHECK_SECONDS, check_device
from nbkit.errors import Finding, NbkitError, error, fall_back
from nbkit.ext.builder import SELF_CHECK, build
from nbkit.ext.recipe import cpu_target, recipe_for
from nbkit.ext.toolchains import TOOLCHAINS
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.survey import Selection, select, survey


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    machine = survey(host)
    selection = select(machine, options.device)
    if selection.passed_over:
        fall_back(selection.passed_over, "Only the CPU is checked.")
    result = check_device(machine, selection, host)
    if result["needs_activation"]:
        raise NbkitError(needs_new_kernel(selection))
    if selection.kind not in TOOLCHAINS or "torch" not in machine.packages:
        return result, Report(*tables(result), "nbkit has no kernels of its own to try here.")
    try:
        for device in result["devices"]:
            _add_on_our_kernel(device, selection.kind, host, console)
    except NbkitError as failure:
        fall_back(failure.finding, "Training would run on the slower reference kernels.")
    return result, Report(*tables(result))


def _add_on_our_kernel(device: dict[str, Any], kind: str, host: Host, console: Console) -> None:
    arch = "sm_{major}{minor}".format_map(device["properties"]) if kind == "cuda" else None
    library = build(recipe_for(Target(kind, arch) if arch else cpu_target(), host), host, console)
    where = {"library": str(library.path), "kind": kind, "place": device["device"]}
    outcome = host.call(f"{SELF_CHECK}:add_vectors", CHECK_SECONDS, None, "", **where)
    if not outcome.answer:
        raise error(
            "self-check-failed",
            f"nbkit's kernel cannot add two vectors on {device['device']}.",
            f"Delete {library.path.parent} and check again.",
            error=outcome.last_words,
        )
    device["passed"].append("addition on nbkit's kernel")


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
            "right": ", ".join(device["passed"]),
        }
        return [(name, value) for name, value in known.items() if value]

    return [Table(f"{d['framework']} works on {d['device']}", rows(d)) for d in result["devices"]]
