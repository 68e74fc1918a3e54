"""The `nbkit` command."""

from __future__ import annotations

import io
import os
import sys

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
    except BrokenPipeError:  # as under `| head`; Python would complain again on leaving
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 130 if result.get("interrupted") else 0


if __name__ == "__main__":
    sys.exit(main())
