"""Try the graph libraries on the device: before an install, to see what may stay, and after it."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from nbkit.dgl_bridge import probe as dgl_probe
from nbkit.display.markup import in_kernel
from nbkit.display.message import command, message
from nbkit.doctor.check import CHECK_SECONDS
from nbkit.errors import Finding, NbkitError, fall_back
from nbkit.host import Host, Outcome
from nbkit.install.stacks import LIBRARIES, dgl, pyg
from nbkit.install.steps import Request
from nbkit.machine import DeviceChoice, Machine
from nbkit.provision import autoload, pyg_probe
from nbkit.survey import Selection, survey


class Verdict(NamedTuple):
    remark: str | None = None
    lacking: str | None = None  # what does not work; a warning has said why


def survey_with_libraries(host: Host) -> Machine:
    """A library may be installed under names that no list has, such as dgl-cu113."""
    machine, installed = survey(host), host.packages()
    theirs = {n: v for n, v in installed.items() if any(each.owns(n) for each in LIBRARIES)}
    return replace(machine, packages={**theirs, **machine.packages})


@dataclass(frozen=True)
class Libraries:
    machine: Machine
    selection: Selection
    request: Request
    host: Host

    def working(self) -> dict[str, bool]:
        """For each installed build that is not nbkit's choice, whether it computes by itself."""
        found = {}
        if self.request.dgl != "none" and dgl.installed(self.machine) and self.selection.devices:
            found["dgl"] = bool(self._call(dgl_probe.compute, bridged=False).answer)
        if self.request.pyg or self.request.has_project:
            found |= {name: bool(outcome.answer) for name, outcome in self._real_companions()}
        return found

    def verify(self, changed: set[str]) -> Iterator[Verdict]:
        yield from self._verify_dgl(changed)
        if self.request.pyg or changed & {pyg.NAME, *pyg.COMPANIONS}:
            yield from self._verify_pyg(changed)

    def _verify_dgl(self, changed: set[str]) -> Iterator[Verdict]:
        is_bridged = not dgl.installed(self.machine)
        if any(map(dgl.owns, changed)) or (autoload.NAME in changed and self.request.dgl != "none"):
            outcome = self._call(dgl_probe.compute, bridged=is_bridged)
            yield self._verdict("DGL", "dgl-check-failed", outcome, bool(self.request.dgl))
        # Every notebook begins with an install, and need not begin with advice on DGL.
        is_news = changed or self.request.dgl_autoload or not in_kernel()
        if is_bridged and is_news and "dgl" in self.machine.packages and not self.request.pyg:
            yield Verdict(autoload.advice(self.host.packages()))

    def _verify_pyg(self, changed: set[str]) -> Iterator[Verdict]:
        trusted = {name for name, works in self.request.working.items() if works}
        for name, outcome in self._real_companions(set() if "torch" in changed else trusted):
            if not outcome.answer:
                cause = pyg.broken(name, error=outcome.last_error_line[:400])
                fall_back(cause, "It was left as it is.", every_time=True)
                yield Verdict(lacking=f"a working {name}")
        if pyg.NAME in self.machine.packages and changed:
            outcome = self._call(pyg_probe.compute, module="torch_geometric")
            yield self._verdict("PyG", "pyg-check-failed", outcome, bool(self.request.pyg))

    def _real_companions(self, besides: Collection[str] = ()) -> Iterator[tuple[str, Outcome]]:
        importlib.invalidate_caches()
        for name, module in pyg.COMPANIONS.items():
            is_ours = pyg.is_standin(self.machine.packages.get(name))
            spec = None if is_ours or name in besides else importlib.util.find_spec(module)
            if spec and spec.origin:
                yield name, self._call(pyg_probe.compute, module=module)

    def _verdict(self, title: str, code: str, outcome: Outcome, was_asked_for: bool) -> Verdict:
        if outcome.answer:
            return Verdict(f"{title} {outcome.answer} computes on {self.selection}.")
        cause = Finding(
            code,
            f"{title} is installed, but does not compute on {self.selection}.",
            message(
                "{} may say why, and {} puts the earlier packages back.",
                command("doctor"),
                command("undo"),
            ),
            {"error": outcome.last_error_line[:400]},
        )
        if was_asked_for:
            raise NbkitError(cause)
        fall_back(cause, "Everything else works.", every_time=True)
        return Verdict(lacking=title)

    def _call(self, probe: Callable[..., str], **arguments: object) -> Outcome:
        vendor, activation = self.selection.vendor, self.selection.activation
        device = str(DeviceChoice(vendor.torch_device, self.selection.index))
        return self.host.call(
            probe, CHECK_SECONDS, None, activation, device=device, plugin=vendor.plugin, **arguments
        )
