"""Enflame: Paddle and its GCU plug-in at one version, or a torch_gcu that the user supplies."""

from __future__ import annotations

import re

from nbkit.display.message import command, message, option
from nbkit.errors import error
from nbkit.install.stacks.supplied import add_cpu_torch
from nbkit.install.steps import Request, Stack, Step
from nbkit.machine import Machine, release_of
from nbkit.survey import Selection

PADDLE, PLUGIN = "paddlepaddle", "paddle-custom-gcu"
REPOSITORY = "https://github.com/PaddlePaddle/PaddleCustomDevice"
DOCUMENTED = ("3.3.0", "3.1.1", "3.0.0")  # in Paddle's and FastDeploy's guides; best first


def stack(machine: Machine, selection: Selection, request: Request) -> Stack:
    packages, result = machine.packages, Stack()
    if selection.toolkit is None:
        result.notes.append("TopsRider is not in /opt/tops. The plug-ins cannot load without it.")
    torch_gcu = request.wheel("torch-gcu")
    if request.torch and not torch_gcu:
        summary = "On a GCU the release of torch is decided by torch_gcu."
        raise error(
            "bad-option",
            summary,
            message("Supply TopsRider's torch_gcu with {} instead.", option("wheel")),
        )
    if version := (torch_gcu.version if torch_gcu else packages.get("torch-gcu")):
        if torch_gcu or not request.works:
            add_cpu_torch(result, machine, request, release_of(version), f"torch_gcu {version}")
        result.notes.append("Training on a GCU runs on the reference kernels.")
    if request.paddle or request.source or request.wheel(PLUGIN) or not version:
        _add_paddle(result, machine, request)
    return result


def _add_paddle(result: Stack, machine: Machine, request: Request) -> None:
    packages, supplied = machine.packages, request.wheel(PLUGIN)
    if request.paddle and not re.fullmatch(r"nightly|[0-9]+(\.[0-9]+){2}(\.?\w+)?", request.paddle):
        summary = f"{request.paddle!r} is not a Paddle version."
        raise error("bad-option", summary, f"Give one like {DOCUMENTED[0]}, or nightly.")
    if "paddlepaddle-gpu" in packages:
        summary = "paddlepaddle-gpu is installed, and the GCU plug-in needs the CPU build."
        raise error(
            "conflict",
            summary,
            message("Nothing was changed. Run {}.", command("uninstall paddlepaddle-gpu", "pip")),
        )
    have = packages.get(PADDLE)
    paired = PLUGIN in packages and (packages[PLUGIN] == have or request.works)
    as_asked = request.paddle in (None, have) or (
        request.paddle == "nightly" and "dev" in f"{have}"
    )
    if paired and as_asked and (not supplied or supplied.version == packages[PLUGIN]):
        result.notes.append(f"Paddle {have} and its plug-in are in place, and stay.")
        return

    # The repository's head follows the nightlies.
    default = "nightly" if request.source else have if have in DOCUMENTED else DOCUMENTED[0]
    version = request.paddle or (supplied.version if supplied else default) or ""
    channel = "nightly" if version == "nightly" or "dev" in version else "stable"
    pin = "" if version == "nightly" else f"=={version}"

    def step(requirement: str, folder: str, reason: str) -> Step:
        options = request.index.for_paddle(channel, folder)
        if options is None and folder == "gcu":
            raise error(
                "vendor-only",
                f"{PLUGIN} is not on PyPI, so whatever has that name there is a stranger's.",
                message(
                    "Nothing was changed. Use {} for the makers' own indexes, a folder or a "
                    "mirror that has it, {} or {}.",
                    option("index", "pytorch"),
                    option("wheel"),
                    option("from_source"),
                ),
            )
        if options is None:
            return Step((requirement,), reason, request.index.general)
        pre = ("--pre",) if channel == "nightly" else ()
        return Step((requirement,), reason, (*pre, *options), vendor_only=True)

    reason = "The plug-in needs Paddle's CPU build, at its own version."
    if supplied or request.source:
        result.steps.append(step(f"{PADDLE}{pin}", "cpu", reason))
        if request.source:
            built = "Built against that Paddle with cmake and make."
            result.steps.append(
                Step((PLUGIN,), built, request.index.general, source=request.source)
            )
    elif pin:
        result.steps.append(step(f"{PADDLE}{pin}", "cpu", reason))
        result.steps.append(step(f"{PLUGIN}{pin}", "gcu", "Paddle's plug-in for the GCU."))
    else:
        result.steps.append(step(PLUGIN, "gcu", "The newest nightly of the plug-in leads."))
        result.steps.append(step(f"{PADDLE}=={{{PLUGIN}}}", "cpu", reason))
    if version not in DOCUMENTED:
        result.notes.append(f"Paddle {version} is unverified; {DOCUMENTED[0]} is documented.")
    elif version == DOCUMENTED[0]:
        result.notes.append(
            message(
                "Paddle {} is documented with TopsRider 3.5; {} picks another.",
                version,
                option("paddle"),
            )
        )
