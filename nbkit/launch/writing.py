"""The one way in which a kernel's or a job's files are written."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from nbkit.errors import NbkitError
from nbkit.files import replacing


def write_own(path: Path, text: str, remedy: str) -> None:
    try:
        with replacing(path) as file:
            file.write(os.fsencode(text))  # it holds paths and arguments as the system gave them
    except NbkitError as failure:
        raise NbkitError(replace(failure.finding, remedy=remedy)) from None
