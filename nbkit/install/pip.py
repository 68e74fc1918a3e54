"""pip, always as a subprocess of the Python that asked."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from nbkit.display.message import message, option
from nbkit.display.steps import Steps
from nbkit.errors import Finding, NbkitError, error, without_secrets
from nbkit.host import Host

_NEWS = ("Downloading", "Installing", "Uninstalling", "Successfully installed", "WARNING: Retry")
_DISK_FULL = "No space left on device|Disk quota exceeded|File too large"

UNCHANGED = "Nothing was changed."
# Under these, a source package of plain Python builds, and one that would compile fails at once.
NO_COMPILERS = dict.fromkeys(("CC", "CXX", "FC", "CUDACXX", "CARGO", "RUSTC"), "false")


class PipError(NbkitError):
    def __init__(self, finding: Finding, output: str) -> None:
        super().__init__(finding)
        self.output = output

    @property
    def unbuildable(self) -> str | None:
        """The package whose source did not build, if that is why pip failed."""
        if failed := re.search(r"Failed building wheel for ([\w.-]+)", self.output):
            return canonicalize_name(failed[1])
        collected = re.findall(
            r"(?m)^(?:Collecting |Processing \S*/)(\w[\w.-]*?)(?=-\d|[^\w.-])", self.output
        )
        ran_a_build = collected and "subprocess-exited-with-error" in self.output
        return canonicalize_name(collected[-1]) if ran_a_build else None


class Pip:
    def __init__(self, host: Host, steps: Steps, scratch: Path) -> None:
        self.host, self.steps, self.scratch = host, steps, scratch
        self.offers = scratch / "offers"  # wheels made here, which a download may take
        self.offers.mkdir()
        self.locks: Sequence[int] = ()  # that each run holds until it is dead

    @cached_property
    def command(self) -> list[str]:
        """An environment made by uv has no pip, so one is borrowed, and none is left behind."""
        # Asking the import system would switch off setuptools' own distutils in this process.
        if any(self.host.exists(os.path.join(path, "pip/__main__.py")) for path in sys.path):
            return [sys.executable, "-m", "pip"]
        bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip/_bundled")
        for folder in (bundled, "/usr/share/python-wheels"):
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
        env = {**quiet, "TMPDIR": str(self.scratch), **(env or {})}
        outcome = self.host.stream([*self.command, *words], self._tell, env, locks=self.locks)
        if outcome.status == 0:
            return
        errors = [line for line in outcome.output.splitlines() if line.startswith("ERROR")]
        conflict = re.search(r"The conflict is caused by:\n((?: +\S.*\n)+)", outcome.output)
        said = {"pip": errors[0] if errors else outcome.last_error_line}
        if conflict:
            said["conflict"] = "; ".join(map(str.strip, conflict[1].splitlines()))
        fix: str = message("Fix the cause or choose another {}", option("index"))
        if re.search(_DISK_FULL, outcome.output):
            fix = f"The disk is full. Free some space for {sys.prefix} and {self.scratch.parent}"
        finding = Finding(
            "install-failed",
            without_secrets(f"pip could not {doing}."),
            message("{} {}, then install again.", state, fix),
            {name: without_secrets(text)[:400] for name, text in said.items()},
        )
        raise PipError(finding, outcome.output)

    def _tell(self, line: str) -> None:
        line = without_secrets(line.strip())
        if "which is incompatible" in line:  # too important to be folded away
            self.steps.console.say(f"  {line}")
        else:
            self.steps.log(line[:200], is_news=line.startswith(_NEWS))
