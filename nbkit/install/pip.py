"""pip, always as a subprocess of the Python that asked."""

from __future__ import annotations

import importlib.util
import re
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from nbkit.display.console import Console
from nbkit.errors import error, without_secrets
from nbkit.host import Host

_NEWS = ("Downloading", "Installing", "Uninstalling", "Successfully installed", "WARNING: Retry")


class Pip:
    def __init__(self, host: Host, console: Console, scratch: Path) -> None:
        self.host, self.console, self.scratch = host, console, scratch

    @cached_property
    def command(self) -> list[str]:
        """An environment made by uv has no pip, so one is borrowed, and none is left behind."""
        if importlib.util.find_spec("pip"):
            return [sys.executable, "-m", "pip"]
        ensurepip = importlib.util.find_spec("ensurepip")
        folders = [str(Path(ensurepip.origin or "").with_name("_bundled"))] if ensurepip else []
        for folder in [*folders, "/usr/share/python-wheels"]:
            for wheel in self.host.glob("pip-*.whl", under=folder):
                return [sys.executable, f"{wheel}/pip"]
        private = self.scratch / "pip"
        borrow = ["uv", "pip", "install", "--python", sys.executable, "--target", str(private)]
        outcome = self.host.run([*borrow, "pip"], 300)
        if outcome.status != 0:
            raise error(
                "no-pip",
                f"{sys.executable} has no pip, and none could be borrowed.",
                "Nothing was changed. Add it with `python -m ensurepip` or `uv pip install pip`.",
                uv=without_secrets(outcome.last_error_line),
            )
        return [sys.executable, str(private / "pip")]

    def setting(self, name: str) -> str | None:
        """One of pip's settings, from its files or its variables."""
        found = re.findall(rf"^[\w:]+\.{name}='(.*)'$", self._settings, re.MULTILINE)
        return found[0] if found else None

    @cached_property
    def _settings(self) -> str:
        return self.host.run([*self.command, "config", "list"], 60).output

    def run(
        self, words: Sequence[str], doing: str, state: str, env: Mapping[str, str] | None = None
    ) -> None:
        """On failure, say that pip could not be `doing` this, and what `state` things are in."""
        quiet = {"PIP_PROGRESS_BAR": "off", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        outcome = self.host.stream([*self.command, *words], self._tell, {**quiet, **(env or {})})
        if outcome.status == 0:
            return
        errors = [line for line in outcome.output.splitlines() if line.startswith("ERROR")]
        conflict = re.search(r"The conflict is caused by:\n((?: +\S.*\n)+)", outcome.output)
        said = {"pip": errors[0] if errors else outcome.last_error_line}
        if conflict:
            said["conflict"] = "; ".join(map(str.strip, conflict[1].splitlines()))
        raise error(
            "install-failed",
            without_secrets(f"pip could not {doing}."),
            f"{state} Fix the cause or choose another --index, then install again.",
            **{name: without_secrets(text)[:400] for name, text in said.items()},
        )

    def _tell(self, line: str) -> None:
        if line.lstrip().startswith(_NEWS) or "which is incompatible" in line:
            self.console.say(f"  {without_secrets(line.strip())[:160]}")
