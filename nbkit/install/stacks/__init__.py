"""For each kind of device, a function from (Machine, Selection, Request) to the Stack it needs."""

from __future__ import annotations

from nbkit.install.stacks import ascend, enflame, hygon, upstream

STACKS = {
    "cpu": upstream.stack,
    "cuda": upstream.stack,
    "rocm": upstream.stack,
    "dcu": hygon.stack,
    "npu": ascend.stack,
    "gcu": enflame.stack,
}
