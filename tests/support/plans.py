"""Install plans for simulated machines."""

from dataclasses import replace

from nbkit.install.index import parse_index
from nbkit.install.plan import plan_install
from nbkit.install.steps import Request, Wheel
from nbkit.survey import parse_device


def whole_plan(found, device="auto", index="pytorch", wheels=(), **options):
    wheels = tuple(map(Wheel.parse, wheels))
    request = Request(parse_device(device), parse_index(index), wheels=wheels, **options)
    return plan_install(found, request)


def plan(*args, **options):
    """Without DGL and the readers of tables, which install/test_dgl.py plans."""
    planned = whole_plan(*args, dgl="none", **options)
    return replace(planned, steps=tuple(step for step in planned.steps if not step.optional))


def requirements(planned):
    return [wanted for step in planned.steps for wanted in step.requirements]
