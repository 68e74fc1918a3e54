"""Carry out a Plan with pip, as a subprocess of the Python that asked."""

from __future__ import annotations

import importlib
import tempfile
from pathlib import Path

from nbkit.display.console import Console
from nbkit.errors import error, without_secrets
from nbkit.host import Host
from nbkit.install.plan import Plan
from nbkit.machine import Machine

_NEWS = (
    "Downloading",
    "Processing",
    "Installing",
    "Uninstalling",
    "Successfully",
    "WARNING: Retry",
)


def apply(plan: Plan, machine: Machine, host: Host, console: Console) -> None:
    """In each step pip fetches everything before it removes anything."""
    _require_pip(machine, host)

    def tell(line: str) -> None:
        if line.lstrip().startswith(_NEWS):
            console.say(f"  {without_secrets(line.strip())[:160]}")

    with tempfile.TemporaryDirectory(prefix="nbkit-") as folder:
        held = Path(folder, "held.txt")
        held.write_text("".join(f"{name}==={version}\n" for name, version in plan.held.items()))
        pip = [machine.python.executable, "-m", "pip", "install", "--constraint", str(held)]
        for done, step in enumerate(plan.steps):
            # Wheels only: a failed match must not turn into an hour of compiling.
            options = ["--only-binary", ":all:", "--progress-bar", "off", *step.pip_options]
            outcome = host.stream([*pip, *options, *step.requirements], tell)
            importlib.invalidate_caches()
            if outcome.status != 0:
                errors = [line for line in outcome.output.splitlines() if line.startswith("ERROR")]
                state = "The steps before it are done" if done else "No step is done"
                raise error(
                    "install-failed",
                    f"pip could not install {' '.join(step.requirements)}.",
                    f"{state}. Mend the cause or choose another --index, then install again.",
                    pip=without_secrets(errors[0] if errors else outcome.last_words)[:400],
                )


def _require_pip(machine: Machine, host: Host) -> None:
    python = machine.python.executable
    if machine.python.externally_managed and not host.env.get("PIP_BREAK_SYSTEM_PACKAGES"):
        raise error(
            "externally-managed",
            f"{python} belongs to the system's package manager, so pip will not change it.",
            "Nothing was changed. Make an environment with `python3 -m venv .venv`, and use that.",
        )
    if "pip" not in machine.packages:
        raise error(
            "no-pip",
            f"{python} has no pip.",
            "Nothing was changed. Add it with `python -m ensurepip` or `uv pip install pip`.",
        )
