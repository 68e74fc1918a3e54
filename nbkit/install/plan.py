"""What to install and why: a pure function of a Machine and a Request."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nbkit.display.message import joined, message, option
from nbkit.errors import Finding, NbkitError, error
from nbkit.install import releases
from nbkit.install.index import UNVERIFIED
from nbkit.install.stacks import LIBRARIES, planner_for
from nbkit.install.steps import Extra, Request, Stack, Step, name_of
from nbkit.machine import Device, DeviceChoice, Machine, numbers, release_of
from nbkit.survey import NOTEBOOK_STACK, TAKES_NUMPY_2, Selection, frameworks, select
from nbkit.vendors import VENDORS, cpu

NUMERIC = ("numpy", "scipy", "matplotlib")
READERS = ("pyarrow", "python-calamine")


@dataclass(frozen=True)
class Plan:
    """No steps means that all is well."""

    selection: Selection
    steps: tuple[Step, ...]
    notes: tuple[str, ...]
    held: dict[str, str]  # installed versions that no step may move
    limits: tuple[str, ...]
    general: tuple[str, ...]  # pip's options for ordinary packages
    torch: str | None  # the release that a step installs
    changes_stack: bool  # more than adding the numeric packages, the readers and the libraries
    build: str | None = None  # of that torch, where it is one of PyTorch's own

    @property
    def is_optional(self) -> bool:
        return all(step.optional for step in self.steps)


def plan_install(machine: Machine, request: Request) -> Plan:
    selection = _select(machine, request)
    for wheel in request.wheels:
        wheel.require_fit(machine)
    _refuse_other_vendors_options(selection, request)
    try:
        stack = planner_for(selection.kind).stack(machine, _for_arch(selection, request), request)
    except NbkitError as refusal:
        # Many of AMD's processors have a graphics part that no build of torch supports.
        if request.device.kind != "auto" or refusal.finding.code != "unsupported-card":
            raise
        selection = Selection("cpu", passed_over=refusal.finding)
        stack = planner_for("cpu").stack(machine, selection, request)

    changes_stack = bool(stack.steps)
    changes_stack |= _hold_numpy_for_old_torch(machine, request, stack)
    if selection.devices and (unread := machine.failed_probe(selection.kind)):
        stack.notes.append(message("{} Going by {}.", unread.summary, option("device")))
    if old := cpu.old_compiler(machine):
        stack.notes.append(message("{} {}", old.summary, old.remedy))
    steps = [*stack.steps, *_other_steps(machine, request, stack)]
    for library in LIBRARIES:
        coming = {**dict.fromkeys(_named(steps), ""), **machine.packages}
        its = library.stack(replace(machine, packages=coming), selection, request, stack)
        steps += its.steps
        stack.notes += its.notes
        stack.limits += its.limits
    moving = _named(steps)
    _protect_vendor_torch(machine, selection, moving)
    if steps and UNVERIFIED.intersection(request.index.general):
        stack.notes.append("That mirror's address is unverified.")
    kept = [name for name in (*frameworks(), *NOTEBOOK_STACK) if name not in moving]
    held = {name: machine.packages[name] for name in kept if name in machine.packages}
    return Plan(
        selection,
        tuple(steps),
        tuple(stack.notes),
        held,
        stack.limits,
        request.index.general,
        stack.torch,
        changes_stack,
        stack.build,
    )


def _select(machine: Machine, request: Request) -> Selection:
    on_login_node = machine.runtime == "slurm-login"
    selection = select(
        machine,
        request.device,
        not (on_login_node or request.elsewhere or request.arch),
        request.arch,
    )
    undecided = request.device == DeviceChoice("auto") and selection.kind == "cpu"
    if on_login_node and undecided and "torch" not in machine.packages:
        raise NbkitError(LOGIN_NODE)
    return selection


LOGIN_NODE = Finding(
    "login-node",
    "This is a cluster's login node, so its lack of a GPU says nothing about the jobs.",
    message(
        "Say what they will have, as in {} {} or {}.",
        option("device", "cuda"),
        option("arch", "sm_80"),
        option("device", "cpu"),
    ),
)


def _refuse_other_vendors_options(selection: Selection, request: Request) -> None:
    takes = planner_for(selection.kind).options
    given = {
        option("paddle"): request.paddle,
        option("from_source"): request.source,
        option("dgl_index"): request.dgl_index,
    }
    for asked in filter(given.get, given):
        if asked in takes or message("{} {}", option("dgl", request.dgl), asked) in takes:
            continue
        uses = [
            message("{} {}", option("device", kind), use)
            for kind in VENDORS
            for use in planner_for(kind).options
            if use.endswith(asked)
        ]
        summary = message("{} does not apply to this install for {}.", asked, selection.kind)
        raise error("bad-option", summary, message("It is used as in {}.", joined(" or ", uses)))


def _for_arch(selection: Selection, request: Request) -> Selection:
    """--arch stands for a device that is elsewhere, or fills in what no tool here would say."""
    if not request.arch:
        return selection
    driver = selection.devices[0].driver if selection.devices else None
    return replace(
        selection, devices=(Device(selection.kind, 0, selection.vendor.name, driver, request.arch),)
    )


def _hold_numpy_for_old_torch(machine: Machine, request: Request, stack: Stack) -> bool:
    """Whether an installed NumPy has to go."""
    supplied = request.wheel("torch")
    torch = supplied.version if supplied else stack.torch or machine.packages.get("torch")
    if not torch or numbers(torch) >= TAKES_NUMPY_2 or "numpy<2" in stack.limits:
        return False
    stack.limits += ("numpy<2",)
    if numbers(machine.packages.get("numpy", "2")) < (2,):
        return False
    reason = f"torch {release_of(torch)} cannot use NumPy 2."
    stack.steps.append(Step(("numpy<2",), reason, request.index.general))
    return "numpy" in machine.packages


def _named(steps: list[Step]) -> set[str]:
    return {name for step in steps for name in step.names}


def _other_steps(machine: Machine, request: Request, stack: Stack) -> list[Step]:
    steps, named, general = [], _named(stack.steps), request.index.general
    supplied = [
        wheel.location
        for wheel in request.wheels
        if wheel.name not in named and machine.packages.get(wheel.name) != wheel.version
    ]
    if supplied:
        torch = request.wheel("torch")
        sdists = releases.sdists_for(torch.version.partition("+")[2]) if torch else ()
        steps.append(Step(tuple(supplied), "You supplied these.", general, sdists=sdists))
    named = {*named, *map(name_of, supplied)}
    if missing := tuple(name for name in NUMERIC if name not in {*machine.packages, *named}):
        steps.append(Step(missing, "Training and its plots need these.", general))
    if wanted := _readers(machine, stack, named):
        reason = "Tables and workbooks are read with these."
        steps.append(Step(wanted, reason, general, optional=Extra("the readers of tables")))
    return steps


def _readers(machine: Machine, stack: Stack, named: set[str]) -> tuple[str, ...]:
    """Recent pyarrows refuse NumPy 1 without declaring it. 21 is known to take it."""
    wanted = {name: name for name in READERS if name not in {*machine.packages, *named}}
    has_numpy_1 = numbers(machine.packages.get("numpy", "2")) < (2,)
    gets_numpy_1 = "numpy<2" in stack.limits and not has_numpy_1
    too_new = gets_numpy_1 and numbers(machine.packages.get("pyarrow")) >= (22,)
    if too_new or ("pyarrow" in wanted and (has_numpy_1 or gets_numpy_1)):
        wanted["pyarrow"] = "pyarrow<22"
    return tuple(wanted.values())


def _protect_vendor_torch(machine: Machine, selection: Selection, moving: set[str]) -> None:
    """A torch that a vendor's device depends on is replaced only for that device."""
    for kind, vendor in VENDORS.items():
        if "torch" in moving and selection.kind != kind and vendor.depends_on_torch(machine):
            raise error(
                "vendor-torch",
                f"The {kind} depends on the installed torch {machine.packages.get('torch')}, and "
                f"a build for {selection.kind} would break it.",
                message(
                    "Nothing was changed. Use {}, or another environment.", option("device", kind)
                ),
            )
