"""What each kind of device needs installed. A vendor that is not listed gets `supplied.stack`.

Each of `LIBRARIES` then adds a graph library, beside whichever torch that leaves.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from nbkit.display.message import option
from nbkit.install.stacks import ascend, dgl, enflame, hygon, pyg, supplied, upstream
from nbkit.install.steps import Request, Stack
from nbkit.machine import Machine
from nbkit.survey import Selection


class Planner(NamedTuple):
    stack: Callable[[Machine, Selection, Request], Stack] = supplied.stack
    native_dgl: dgl.Native | None = None
    options: tuple[str, ...] = ()  # those of `install` that only some vendors take


_NATIVE = option("dgl", "native") + " "
_PLANNERS = {
    "cpu": Planner(upstream.stack),
    "cuda": Planner(upstream.stack, dgl.for_cuda, (_NATIVE + option("dgl_index"),)),
    "rocm": Planner(upstream.stack),
    "dcu": Planner(hygon.stack, dgl.for_hygon),
    "npu": Planner(ascend.stack, dgl.for_ascend, (_NATIVE + option("from_source"),)),
    "gcu": Planner(enflame.stack, options=(option("paddle"), option("from_source"))),
}


def planner_for(kind: str) -> Planner:
    return _PLANNERS.get(kind, Planner())


class Library(NamedTuple):
    owns: Callable[[str], bool]  # whether an installed package is part of it
    stack: Callable[[Machine, Selection, Request, Stack], Stack]  # given the device's own stack


def _dgl_stack(machine: Machine, selection: Selection, request: Request, base: Stack) -> Stack:
    return dgl.stack(machine, selection, request, base, planner_for(selection.kind).native_dgl)


LIBRARIES = (Library(dgl.owns, _dgl_stack), Library(pyg.owns, pyg.stack))
