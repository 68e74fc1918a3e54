"""The door to the operating system. Tests put a simulated machine behind it."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from nbkit.host import memory
from nbkit.host.distributions import version_of
from nbkit.host.processes import started
from nbkit.machine import Python, System

_ANSWER = "nbkit-answer "
_BUILD_ERROR = re.compile(
    r"^.*(\berror( #\S+)?\s*:|\bfatal\s*:|undefined reference|cannot find -l|CMake Error).*$",
    re.MULTILINE,
)

# The child sees the modules that its parent sees, whatever a notebook did to sys.path. It
# leaves by _exit because unloading torch takes half a second.
_CHILD = f"""
import sys
module, function, arguments, *paths = sys.argv[1:]
sys.path[:] = paths + [path for path in sys.path if path]
import importlib, json, os
answer = getattr(importlib.import_module(module), function)(**json.loads(arguments))
print("\\n{_ANSWER}" + json.dumps(answer), flush=True)
os._exit(0)
"""


@dataclass(frozen=True)
class Outcome:
    """How a program ended. `status` is None if it ran out of time."""

    status: int | None
    output: str

    @property
    def answer(self) -> Any:
        """What the function given to Host.call returned, or None if it did not return."""
        found = re.search(f"^{_ANSWER}(.*)$", self.output, re.MULTILINE)
        return json.loads(found[1]) if found else None

    @property
    def first_error(self) -> str:
        """Of a build, where all that follows the first error is noise."""
        found = _BUILD_ERROR.search(self.output)
        return found[0].strip() if found else self.last_error_line

    @property
    def last_error_line(self) -> str:
        if self.status is None:
            return "it did not finish in time"
        if self.status < 0:
            return f"it was killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        raised = [line for line in lines if re.match(r"[\w.]*(Error|Exception): ", line)]
        return (raised or lines or [f"it ended with status {self.status}"])[-1]


class Host:
    @property
    def env(self) -> Mapping[str, str]:
        return os.environ

    def which(self, program: str) -> str | None:
        found = shutil.which(program)
        return os.path.abspath(found) if found else None

    def glob(self, pattern: str, under: str = "") -> list[str]:
        return sorted(glob.glob(os.path.join(glob.escape(under), pattern)))

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def read(self, path: str) -> str | None:
        try:
            return Path(path).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return None

    def run(
        self,
        argv: Sequence[str],
        timeout: float,
        env: Mapping[str, str] | None = None,
        activation: str = "",
        is_probe: bool = False,
    ) -> Outcome:
        """Run a program. On a timeout or an interrupt it is killed with all that it started.

        So it is if this process is killed, unless it `is_probe`, which changes nothing.
        """
        try:
            with started(_activated(argv, activation), env, watched=not is_probe) as process:
                output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as late:
            return Outcome(None, (late.output or b"").decode(errors="replace"))
        except OSError as failure:
            return Outcome(127, f"{argv[0]}: {failure.strerror}")
        return Outcome(process.returncode, output.decode(errors="replace"))

    def stream(
        self,
        argv: Sequence[str],
        on_line: Callable[[str], None],
        env: Mapping[str, str] | None = None,
        activation: str = "",
        locks: Sequence[int] = (),
    ) -> Outcome:
        """Run a program that takes its time. One interrupt lets it clean up; a second kills it.

        `locks` are file descriptors that it holds too, so that they outlast a kill of this process.
        """
        argv, lines = _activated(argv, activation), []
        if self.which(argv[0]) is None:
            return Outcome(127, f"{argv[0]} is not installed")
        with started(argv, {"PYTHONUNBUFFERED": "1", **(env or {})}, locks) as process:
            try:
                for line in process.stdout or ():
                    lines.append(line.decode(errors="replace"))
                    on_line(lines[-1])
                process.wait()
            except KeyboardInterrupt:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGINT)
                process.communicate()
                raise
        return Outcome(process.returncode, "".join(lines))

    def call(
        self,
        function: Callable[..., object] | str,
        timeout: float,
        env: Mapping[str, str] | None = None,
        activation: str = "",
        **arguments: Any,
    ) -> Outcome:
        """Call a function in a new Python, where a broken torch can crash harmlessly."""
        return self.run(call_command(function, **arguments), timeout, env, activation)

    def env_at_start(self, name: str) -> str:
        """What the loader saw, whatever os.environ has been told since."""
        block = self.read("/proc/self/environ")
        if block is None:
            return self.env.get(name, "")
        entries = (entry.partition("=") for entry in block.split("\0"))
        return next((value for key, _, value in entries if key == name), "")

    def system(self) -> System:
        libc, libc_version = platform.libc_ver()
        model = re.search(r"^model name\s*: (.+)$", self.read("/proc/cpuinfo") or "", re.MULTILINE)
        has_affinity = hasattr(os, "sched_getaffinity")
        return System(
            os=platform.system(),
            arch=platform.machine(),
            glibc=libc_version if libc == "glibc" else None,
            cpu=model[1] if model else platform.machine(),
            cores=len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1,
        )

    def python(self) -> Python:
        marked = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists()
        return Python(
            platform.python_version(), sys.executable, marked and sys.prefix == sys.base_prefix
        )

    def packages(self) -> dict[str, str]:
        """Every installed distribution's version, by its normalised name."""
        found: dict[str, str] = {}
        for folder in sys.path:
            for info in map(Path, self.glob("*.*-info", under=folder or ".")):
                name, version = info.stem.partition("-")[0], version_of(info, self.read)
                if version and not name.startswith("~"):  # ~ marks what pip was about to remove
                    found.setdefault(canonicalize_name(name), version)
        return found

    def package_file(self, name: str, path: str) -> str | None:
        """The text of a file of an installed distribution, without importing it."""
        from importlib import metadata

        try:
            return self.read(str(metadata.distribution(name).locate_file(path)))
        except metadata.PackageNotFoundError:
            return None

    def free_memory(self) -> int | None:
        """Bytes that this process can still take, under its ulimits and cgroups too."""
        return memory.free_memory(self.read)

    def cache_dir(self) -> Path:
        if chosen := self.env.get("NBKIT_CACHE"):
            return Path(chosen).expanduser().absolute()
        import platformdirs

        return Path(platformdirs.user_cache_dir("nbkit"))


def call_command(function: Callable[..., object] | str, **arguments: Any) -> list[str]:
    """The command line of a new Python that calls `function` with arguments that JSON can hold.

    A function whose module cannot be imported here, as it imports torch, is "module:function".
    """
    if not isinstance(function, str):
        function = f"{function.__module__}:{function.__name__}"
    call = [*function.split(":"), json.dumps(arguments), *map(str, sys.path)]
    return [sys.executable, "-c", _CHILD, *call]


def after_activation(activation: str) -> str:
    """Bash that activates a toolkit and then becomes the command in its arguments."""
    # A sourced script sees the arguments as its own options, so they are put aside first.
    return f'nbkit_command=("$@")\nset --\n{activation}\nexec "${{nbkit_command[@]}}"\n'


def _activated(argv: Sequence[str], activation: str) -> Sequence[str]:
    return ["bash", "-c", after_activation(activation), "nbkit", *argv] if activation else argv
