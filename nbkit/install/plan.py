"""What to install and why: a pure function of a Machine and a Request."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nbkit.errors import Finding, NbkitError, error
from nbkit.install.index import UNVERIFIED
from nbkit.install.stacks import STACKS
from nbkit.install.steps import Request, Step, name_of
from nbkit.machine import Device, DeviceChoice, Machine
from nbkit.survey import FRAMEWORKS, NOTEBOOK_STACK, Selection, select

NUMERIC = ("numpy", "scipy", "matplotlib")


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
    changes_stack: bool  # more than adding the numeric packages


def plan_install(machine: Machine, request: Request) -> Plan:
    selection = _select(machine, request)
    for wheel in request.wheels:
        wheel.require_fit(machine)
    if (request.paddle or request.source) and selection.kind != "gcu":
        raise error("bad-option", "--paddle and --from-source are for a GCU.", "Add --device gcu.")
    try:
        stack = STACKS[selection.kind](machine, _for_cards(selection, request), request)
    except NbkitError as refusal:
        # Many of AMD's processors have a graphics part that no build of torch supports.
        if request.device.kind != "auto" or refusal.finding.code != "unsupported-card":
            raise
        selection = Selection("cpu", passed_over=refusal.finding)
        stack = STACKS["cpu"](machine, selection, request)

    changes_stack = bool(stack.steps)
    named = {name_of(wanted) for step in stack.steps for wanted in step.requirements}
    steps = [*stack.steps, *_other_steps(machine, request, named)]
    moving = {name_of(wanted) for step in steps for wanted in step.requirements}
    _protect_vendor_torch(machine, selection, moving)
    if steps and UNVERIFIED.intersection(request.index.general):
        stack.notes.append("That mirror's address is unverified.")
    kept = [name for name in (*FRAMEWORKS, *NOTEBOOK_STACK) if name not in moving]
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
    "This is a cluster's login node, so its lack of a card says nothing about the jobs.",
    "Say what they will have, as in `--device cuda --arch sm_80` or `--device cpu`.",
)


def _for_cards(selection: Selection, request: Request) -> Selection:
    """--arch stands for a card that is elsewhere, or fills in what no tool here would say."""
    if not request.arch:
        return selection
    driver = selection.cards[0].driver if selection.cards else None
    return replace(selection, cards=(Device(selection.kind, 0, "card", driver, request.arch),))


def _other_steps(machine: Machine, request: Request, named: set[str]) -> list[Step]:
    steps = []
    supplied = [
        wheel.location
        for wheel in request.wheels
        if wheel.name not in named and machine.packages.get(wheel.name) != wheel.version
    ]
    if supplied:
        steps.append(Step(tuple(supplied), "You supplied these.", request.index.general))
    named = {*named, *map(name_of, supplied)}
    if missing := tuple(name for name in NUMERIC if name not in {*machine.packages, *named}):
        steps.append(Step(missing, "Training and its plots need these.", request.index.general))
    return steps


def _protect_vendor_torch(machine: Machine, selection: Selection, moving: set[str]) -> None:
    """A torch that a vendor's card depends on is replaced only for that card."""
    owners = {
        "dcu": (machine.torch_build or "").startswith("dtk"),
        "npu": "torch-npu" in machine.packages,
        "gcu": "torch-gcu" in machine.packages,
    }
    for kind, depends in owners.items():
        if depends and "torch" in moving and selection.kind != kind:
            raise error(
                "vendor-torch",
                f"The {kind} depends on the installed torch {machine.packages.get('torch')}, and "
                f"a build for {selection.kind} would break it.",
                f"Nothing was changed. Use --device {kind}, or another environment.",
            )
