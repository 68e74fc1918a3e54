"""Start a program so that neither it nor anything that it starts outlives this process.

A process that gets SIGKILL cannot clean up, so a program has a watchdog: a shell that waits on
a pipe from this process. If the pipe closes without a goodbye, it runs this file, which kills the
program's session. A process group would not do, because ninja gives each compiler its own.

This file runs without site-packages, so it imports only the standard library.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

_WATCHDOG = 'read session; read goodbye || exec "$@" $session'
_FORCE_COLOR = ("FORCE_COLOR", "CLICOLOR_FORCE")  # ipykernel sets them, but we read the output
_KILL_SECONDS = 2  # a tool that is stuck inside a driver cannot be killed


@contextmanager
def started(
    argv: Sequence[str],
    env: Mapping[str, str] | None = None,
    locks: Sequence[int] = (),
    watched: bool = True,
) -> Iterator[subprocess.Popen[bytes]]:
    """Yields the running program, whose `stdout` also has its errors.

    If the block raises, the program is killed with all that it started. `locks` are file
    descriptors that stay open for as long as any of that may be running. A program that only
    reads, and soon ends, need not be `watched`.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _FORCE_COLOR}
    reader, writer = os.pipe()
    watchdog = _watchdog(reader, locks) if watched else nullcontext(lambda line: None)
    with open(reader, "rb") as output, open(writer, "wb") as input_end, watchdog as tell:
        process = subprocess.Popen(
            argv,
            env={**inherited, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=input_end,
            stderr=subprocess.STDOUT,
            pass_fds=locks,
            start_new_session=True,
        )
        try:
            tell(str(process.pid))
            input_end.close()
            process.stdout = output
            yield process
        except BaseException:
            kill_session(process.pid)
            process.poll()
            tell("goodbye")
            raise
        tell("goodbye")


@contextmanager
def _watchdog(pipe: int, locks: Sequence[int]) -> Iterator[Callable[[str], None]]:
    """Yields a function that sends the watchdog a line."""
    killer = [sys.executable, "-I", "-S", __file__, str(os.fstat(pipe).st_ino)]
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "nbkit-watchdog", *killer],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=locks,
        start_new_session=True,
    ) as watchdog:

        def tell(line: str) -> None:
            assert watchdog.stdin
            with suppress(BrokenPipeError):
                watchdog.stdin.write(f"{line}\n".encode())

        yield tell


def kill_session(session: int) -> None:
    """Kill its processes and those of the sessions that they began, and wait for them to end."""
    sessions, deadline = {session}, time.monotonic() + _KILL_SECONDS
    while members := _members(sessions):
        for member in members:
            with suppress(OSError):
                os.kill(member, signal.SIGKILL)
        if time.monotonic() > deadline:
            break
        time.sleep(0.005)
    with suppress(OSError):  # all that can be done where there is no /proc
        os.killpg(session, signal.SIGKILL)


def _members(sessions: set[int]) -> set[int]:
    """The live processes of `sessions`, which grows by the sessions of their descendants."""
    family = _living()
    members: set[int] = set()
    while more := {
        process
        for process, (parent, session) in family.items()
        if process not in members and (session in sessions or parent in members)
    }:
        members |= more
        sessions.update(family[process][1] for process in more)
    return members


def _living() -> dict[int, tuple[int, int]]:
    """Each process's parent and session."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # it has just ended
            state, parent, _, session = (
                (folder / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            )
            if state != b"Z":
                found[int(folder.name)] = int(parent), int(session)
    return found


def _leaders_writing_to(pipe: str) -> Iterator[int]:
    """For a command that was killed after it started the program, and before it could say so."""
    for process, (_, session) in _living().items():
        with suppress(OSError):
            if process == session and os.readlink(f"/proc/{process}/fd/1") == f"pipe:[{pipe}]":
                yield session


if __name__ == "__main__":
    for orphaned in map(int, sys.argv[2:]) if sys.argv[2:] else _leaders_writing_to(sys.argv[1]):
        kill_session(orphaned)
