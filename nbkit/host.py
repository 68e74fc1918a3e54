"""The door to the operating system. Tests put a recorded machine behind it."""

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

from nbkit.machine import Python, System

_ANSWER = "nbkit-answer "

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
    def last_words(self) -> str:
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

    def glob(self, pattern: str) -> list[str]:
        return sorted(glob.glob(pattern))

    def read(self, path: str) -> str | None:
        try:
            return Path(path).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return None

    def run(
        self, argv: Sequence[str], timeout: float, env: Mapping[str, str] | None = None
    ) -> Outcome:
        """Run a program. On a timeout or an interrupt it is killed with all that it started."""
        try:
            process = _start(argv, env)
        except OSError as failure:
            return Outcome(127, f"{argv[0]}: {failure.strerror}")
        try:
            output, _ = process.communicate(timeout=timeout)
            return Outcome(process.returncode, output.decode(errors="replace"))
        except subprocess.TimeoutExpired as late:
            return Outcome(None, (late.output or b"").decode(errors="replace"))
        finally:
            if process.returncode is None:
                _kill(process)

    def stream(self, argv: Sequence[str], on_line: Callable[[str], None]) -> Outcome:
        """Run a program that must not be killed halfway. An interrupt lets it clean up."""
        lines = []
        with _start(argv, {"PYTHONUNBUFFERED": "1"}) as process:
            try:
                for line in process.stdout or ():
                    lines.append(line.decode(errors="replace"))
                    on_line(lines[-1])
            except BaseException:
                process.send_signal(signal.SIGINT)
                process.communicate()
                raise
        return Outcome(process.returncode, "".join(lines))

    def call(
        self, function: str, timeout: float, env: Mapping[str, str] | None = None, **arguments: Any
    ) -> Outcome:
        """Call "module:function" in a new Python, where a broken torch can crash harmlessly."""
        call = [*function.split(":"), json.dumps(arguments)]
        return self.run([sys.executable, "-c", _CHILD, *call, *map(str, sys.path)], timeout, env)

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

    def package_version(self, name: str) -> str | None:
        from importlib import metadata

        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            return None

    def package_file(self, name: str, path: str) -> str | None:
        """The text of a file of an installed distribution, without importing it."""
        from importlib import metadata

        try:
            return self.read(str(metadata.distribution(name).locate_file(path)))
        except metadata.PackageNotFoundError:
            return None

    def free_memory(self) -> int | None:
        """Bytes that can still be had, where the system says."""
        free = re.search(r"MemAvailable:\s*(\d+) kB", self.read("/proc/meminfo") or "")
        limit = (self.read("/sys/fs/cgroup/memory.max") or "").strip()
        bounds = [int(free[1]) * 1024] if free else []
        return min([*bounds, int(limit)] if limit.isdigit() else bounds, default=None)

    def cache_dir(self) -> Path:
        if chosen := self.env.get("NBKIT_CACHE"):
            return Path(chosen).expanduser().absolute()
        import platformdirs

        return Path(platformdirs.user_cache_dir("nbkit"))


def _start(argv: Sequence[str], env: Mapping[str, str] | None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def _kill(process: subprocess.Popen[bytes]) -> None:
    # A tool stuck inside a driver cannot be killed, so the wait is bounded too.
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait(timeout=1)
    if process.stdout:
        process.stdout.close()
