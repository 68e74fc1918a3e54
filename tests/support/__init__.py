"""What the tests share."""

import importlib.metadata
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nbkit.commands import run
from nbkit.host import Host
from nbkit.vendors import cpu

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("NBKIT_SHARED", ROOT.parent / "shared"))


def unavailable(reason):
    """A missing tool skips the test on a user's machine, and fails it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(program):
    return shutil.which(program) or unavailable(f"{program} is not installed")


def need_processor(feature):
    if platform.machine() != "x86_64" or feature not in cpu.instruction_set(Host()).split():
        pytest.skip(f"this processor has no {feature}")


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"the outside data {path} is not in {SHARED}")
    return SHARED / path


def environment(**changes):
    """os.environ with changes; None removes a variable."""
    merged = {**os.environ, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


def mock_cuda(**changes):
    """Changes to the environment that give a subprocess two mock GPUs. See tests/mock_cuda."""
    need("g++")
    if "+cpu" not in importlib.metadata.version("torch") and platform.machine() == "x86_64":
        unavailable("the mock cuda device needs a CPU build of torch")
    return {"PYTHONPATH": ROOT / "tests/mock_cuda", **changes}


def shell(*argv, cwd=None, input="", **changes):
    return subprocess.run(
        list(map(str, argv)),
        cwd=cwd,
        input=input,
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


def interruptible(argv, **options):
    """A shell's background jobs ignore SIGINT, and pass that on; this process will not."""
    return subprocess.Popen(
        argv, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    )


def wait_for(condition):
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


IN_IPYTHON = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
print("success", [shell.run_cell(cell).success for cell in ["%load_ext nbkit", *sys.argv[1:]]])
print("imported", [name for name in ("torch", "numpy", "scipy") if name in sys.modules])
"""


def in_ipython(*cells):
    done = shell(sys.executable, "-c", IN_IPYTHON, *cells)
    return done.stdout + done.stderr


def here(*words):
    return run("nbkit", list(map(str, words)), show=print)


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
