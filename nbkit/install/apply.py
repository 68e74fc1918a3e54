"""Apply a Plan: download all, put the old files aside, install, and go back on failure."""

from __future__ import annotations

import importlib
from collections.abc import Callable

from nbkit.display.message import command, message, option
from nbkit.errors import error
from nbkit.install.fetch import Downloads
from nbkit.install.journal import Journal
from nbkit.install.pip import Pip
from nbkit.install.plan import Plan
from nbkit.install.record import Change
from nbkit.machine import Machine


def apply(
    plan: Plan,
    machine: Machine,
    pip: Pip,
    break_system: bool,
    add_more: Callable[[Downloads], object] = lambda downloads: None,
) -> list[Change]:
    """`add_more` may add to the downloads once the plan's own are there."""
    consent = {"PIP_BREAK_SYSTEM_PACKAGES": "1"} if break_system else {}
    if machine.python.externally_managed and not (consent or pip.setting("break-system-packages")):
        raise error(
            "externally-managed",
            f"{machine.python.executable} belongs to the system's package manager (PEP 668).",
            message(
                "Nothing was changed. Make an environment with `python3 -m venv .venv` and "
                "use that, or add {}; {} can reverse it.",
                option("break_system_packages"),
                command("undo"),
            ),
        )
    journal, wheels, installed = Journal(pip.host), pip.scratch / "wheels", pip.host.packages()
    wheels.mkdir()
    with journal.locked() as lock:
        downloads = Downloads(plan, pip, wheels, installed)
        downloads.add_planned()
        add_more(downloads)
        got, steps = downloads.wheels, downloads.steps
        if not steps:
            return []
        named = list(dict.fromkeys(got[name] for step in steps for name in step.names))
        alone = list(dict.fromkeys(got[n] for step in steps if step.alone for n in step.names))
        replaced = [name for step in steps for name in step.replaces]
        # pip takes another build of the same version for the one that it has.
        same = [wheel.name for wheel in named if installed.get(wheel.name) == wheel.version]
        held = pip.scratch / "held.txt"
        pins = [f"{n}==={version}" for n, version in plan.held.items() if got.get(n) not in named]
        held.write_text("\n".join([*pins, *plan.limits]))
        install = ["install", "--no-index", "--find-links", str(wheels), "--constraint", str(held)]
        rounds = {(): [wheel for wheel in named if wheel not in alone], ("--no-deps",): alone}
        # Only what was put aside may be installed, whatever else pip's configuration offers.
        env = {**consent, "PIP_FIND_LINKS": wheels.as_uri()}

        title = message("Installing (if this is cut short, run {})", command("undo"))
        pip.steps.begin(pip.steps.total - 1, title)
        new = (w for w in got.values() if w in named or installed.get(w.name) != w.version)
        journal.begin(new, replaced)
        try:
            pip.locks = [lock]
            state = "The earlier packages have been put back."
            if going := [*same, *replaced]:
                pip.run(["uninstall", "--yes", *going], f"remove {' '.join(going)}", state, env)
            for options, some in rounds.items():
                if pins := [f"{wheel.name}==={wheel.version}" for wheel in some]:
                    words = [*install, *options, *pins]
                    pip.run(words, "install what it had downloaded", state, env)
            return journal.commit(same)
        except BaseException:
            if journal.is_pending():
                journal.undo(checked=False)
            raise
        finally:
            importlib.invalidate_caches()
