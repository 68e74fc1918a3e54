"""What the tests share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("NBKIT_SHARED", ROOT.parent / "shared"))


def need(program):
    """A missing tool skips the test on a user's machine, and fails it in CI."""
    found = shutil.which(program)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"the outside data {path} is not in {SHARED}")
    return SHARED / path


def environment(**changes):
    """os.environ with changes; None removes a variable."""
    merged = {**os.environ, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


def shell(*argv, cwd=None, **changes):
    return subprocess.run(
        list(map(str, argv)),
        cwd=cwd,
        env=environment(**changes),
        capture_output=True,
        text=True,
        timeout=1200,
    )


def nbkit_command(*words, python=sys.executable, **changes):
    return shell(python, "-m", "nbkit", *words, **changes)


def nbkit_json(*words, **changes):
    done = nbkit_command(*words, "--json", **changes)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def write_dataset(folder, train, test):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in (("train.txt", train), ("test.txt", test)):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
