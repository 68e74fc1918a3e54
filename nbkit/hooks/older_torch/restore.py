"""Restore what names.py lists, and the arguments that torch has dropped, with one notice."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from typing import Any

from nbkit.errors import Finding
from nbkit.hooks.notices import notify
from nbkit.hooks.older_torch import names
from nbkit.hooks.patches import Patches
from nbkit.hooks.removed import Old, Restorer


def _announce(old: str, now: str) -> None:
    notify(
        "older-torch",
        f"{old} has been removed, so nbkit uses {now} in its place. It does the same for other "
        "names of an older torch or NumPy; NBKIT_OLDER_TORCH=0 turns that off.",
    )


def _refusal(old: str, now: str) -> Finding:
    return Finding("torch-removed", f"{old} was removed from torch.", f"Use {now}.")


# A library that asks `hasattr(np, "trapz")` has code for both answers, and gets the true one.
_RESTORER = Restorer(_announce, _refusal, answers_probes=False)


def torch_names() -> Patches:
    return _names(names.TORCH)


def numpy_names() -> Patches:
    return _names(names.NUMPY)


def _names(modules: Mapping[str, Mapping[str, Old]]) -> Patches:
    table = Patches("Restore a name that has been removed, or name its replacement.")
    for name, olds in modules.items():
        if (module := sys.modules.get(name)) and not olds.keys() <= vars(module).keys():
            _RESTORER.add(table, module, olds)
    return table


def old_module(name: str) -> ModuleSpec | None:
    return _RESTORER.module(name, names.MODULES[name]) if name in names.MODULES else None


def arguments() -> Patches:
    from torch.optim import lr_scheduler
    from torch.utils.data import Sampler

    table = Patches("Take an argument that torch has removed, and that changed no result.")
    for name in lr_scheduler.__all__:
        _accept_verbose(table, getattr(lr_scheduler, name))
    if "__init__" not in vars(Sampler):
        _accept_data_source(table, Sampler)
    return table


def _accept_verbose(table: Patches, scheduler_class: type) -> None:
    """It was each scheduler's last argument, and printed the learning rate."""
    parameters = inspect.signature(scheduler_class).parameters
    if "verbose" in parameters:
        return

    @table.around(scheduler_class, "__init__")
    def new(original: Any, scheduler: Any, *args: Any, **options: Any) -> None:
        if len(args) == len(parameters) + 1:
            args, options = args[:-1], {**options, "verbose": args[-1]}
        if "verbose" in options:
            _announce("The schedulers' `verbose`", "a scheduler that prints nothing")
            scheduler.verbose = options.pop("verbose")  # subclasses read it
        original(scheduler, *args, **options)


def _accept_data_source(table: Patches, sampler_class: Any) -> None:
    def new(sampler: Any, *args: Any, **options: Any) -> None:
        is_last = super(sampler_class, type(sampler)).__init__ is object.__init__
        if is_last and len(args) + len(options) == 1 and options.keys() <= {"data_source"}:
            _announce("Sampler's unused `data_source`", "Sampler()")
        else:
            super(sampler_class, sampler).__init__(*args, **options)

    table.set(sampler_class, "__init__", new)
