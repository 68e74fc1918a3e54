"""The `nbkit` command."""

from __future__ import annotations

import errno
import io
import os
import sys
from contextlib import suppress

from nbkit.commands import run
from nbkit.errors import NbkitError


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale lacks must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        result = run("nbkit", sys.argv[1:], show=lambda report: sys.stdout.write(f"{report}\n"))
        sys.stdout.flush()
    except NbkitError as failure:
        sys.stderr.write(f"{failure}\n")
        if failure.finding.code == "script-failed":
            return int(failure.finding.evidence["status"])
        return 2 if failure.finding.code == "bad-option" else 1
    except KeyboardInterrupt:
        sys.stderr.write("Interrupted.\n")
        return 130
    except OSError as failure:
        if failure.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        return _cannot_write(failure)
    return 130 if result.get("interrupted") else 0


def _cannot_write(failure: OSError) -> int:
    """A closed pipe, as under `| head`, is nothing to complain of."""
    is_pipe = isinstance(failure, BrokenPipeError)
    if not is_pipe:
        with suppress(OSError):
            what = failure.filename or "The output"
            sys.stderr.write(f"{what} cannot be written: {failure.strerror}. Free some space.\n")
    for stream in (sys.stdout, sys.stderr):  # or Python would fail again as it flushes them
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return 141 if is_pipe else 1


if __name__ == "__main__":
    sys.exit(main())
