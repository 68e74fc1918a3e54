"""Build a wheel from a vendor's repository, without touching the environment.

A build needs packages that are only downloaded so far, so those are unpacked to the side.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbkit.errors import error, without_secrets
from nbkit.files import replacing
from nbkit.install.pip import UNCHANGED, Pip
from nbkit.install.plan import Plan


def build(name: str, repository: str, plan: Plan, pip: Pip, wheels: Path, work: Path) -> Path:
    """The wheel of the package `name`."""
    side, source = work / "side", work / "source"
    if files := list(map(str, wheels.glob("*.whl"))):
        unpack = ["install", "--target", str(side), "--no-index", "--no-deps"]
        pip.run([*unpack, *files], "unpack what the build needs", UNCHANGED)
    # Both end in `setup.py bdist_wheel`, a command that setuptools has had only since 70.1.
    tools = ["setuptools>=70.1", "Cython==3.0.12"] if name == "dgl" else ["setuptools>=70.1"]
    beside = ["install", "--target", str(side), "--upgrade", *plan.general, "--only-binary=:all:"]
    pip.run([*beside, *tools], "get the build tools", UNCHANGED)
    clone = ["git", "clone", "--", repository, str(source)]
    commands: Sequence[list[str]]
    if name == "dgl":
        commands = (
            clone,
            ["git", "-C", str(source), "submodule", "update", "--init", "--recursive"],
            ["bash", str(source / "script/build_dgl_ascend.sh"), "-t", "release"],  # else -O0
            ["env", "-C", str(source / "python"), sys.executable, "setup.py", "bdist_wheel"],
        )
        env = {"DGL_HOME": str(source), "DGL_PACKAGE_SUFFIX": ""}
        product, title, toolkit = "python/dist/dgl-*.whl", "DGL for Ascend", "CANN"
        activation = plan.selection.activation
    else:
        backend, cores = source / "backends/gcu", pip.host.system().cores
        python = "-DPY_VERSION={}.{}".format(*sys.version_info)
        commands = (
            clone,
            ["cmake", "-S", str(backend), "-B", str(backend / "build"), python],
            ["cmake", "--build", str(backend / "build"), "--parallel", str(cores)],
        )
        env = {"PADDLE_CUSTOM_PATH": str(side / "paddle")}
        product = "backends/gcu/build/dist/paddle_custom_gcu*.whl"
        title, toolkit, activation = "Paddle's GCU plug-in", "TopsRider", ""
    failure, output = _run_in_turn(commands, pip, side, env, activation)
    built = sorted(source.glob(product))
    if failure is None and built:
        return built[0]
    log = pip.host.cache_dir() / f"{name}.log"
    with replacing(log) as file:
        file.write(without_secrets(output).encode())
    raise error(
        "build-failed",
        f"{title} did not build.",
        f"{UNCHANGED} It needs git, cmake, make, g++ and {toolkit}.",
        error=without_secrets(failure or "no wheel came out"),
        log=log,
    )


def _run_in_turn(
    commands: Sequence[list[str]], pip: Pip, side: Path, own: Mapping[str, str], activation: str
) -> tuple[str | None, str]:
    """The first error if there was one, and the output of the last command that ran."""
    env = {
        **own,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(side), pip.host.env.get("PYTHONPATH")])),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), pip.host.env.get("PATH", "")]),
        "GIT_TERMINAL_PROMPT": "0",
    }
    for command in commands:
        pip.steps.log(shlex.join(map(without_secrets, command)), is_news=True)
        outcome = pip.host.stream(
            command, lambda line: pip.steps.log(without_secrets(line)), env, activation
        )
        if outcome.status != 0:
            return outcome.first_error, outcome.output
    return None, outcome.output
