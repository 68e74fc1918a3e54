"""Build Paddle's GCU plug-in from its repository, without touching the environment."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from nbkit.errors import error, without_secrets
from nbkit.install.pip import Pip


def build_plugin(repository: str, pip: Pip, wheels: Path, work: Path) -> Path:
    """The built wheel. The build needs Paddle, so the downloaded one is unpacked to the side."""
    side, source = work / "paddle", work / "source"
    backend = source / "backends/gcu"
    unpack = ["install", "--target", str(side), "--no-index", "--no-deps"]
    files = map(str, wheels.glob("*.whl"))
    pip.run([*unpack, *files], "unpack Paddle for the build", "Nothing was changed.")
    env = {
        "PADDLE_CUSTOM_PATH": str(side / "paddle"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(side), pip.host.env.get("PYTHONPATH")])),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), pip.host.env.get("PATH", "")]),
        "GIT_TERMINAL_PROMPT": "0",
    }
    python = "{}.{}".format(*sys.version_info)
    commands = (
        ["git", "clone", "--", repository, str(source)],
        ["cmake", "-S", str(backend), "-B", str(backend / "build"), f"-DPY_VERSION={python}"],
        ["cmake", "--build", str(backend / "build"), "--parallel", str(pip.host.system().cores)],
    )
    for command in commands:
        pip.console.say(f"  {without_secrets(' '.join(command))}")
        outcome = pip.host.stream(command, lambda line: None, env)
        if outcome.status != 0:
            break
    built = sorted(backend.glob("build/dist/paddle_custom_gcu*.whl"))
    if outcome.status == 0 and built:
        return built[0]
    log = pip.host.cache_dir() / "paddle-custom-gcu.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(without_secrets(outcome.output), encoding="utf-8")
    raise error(
        "build-failed",
        "Paddle's GCU plug-in did not build.",
        "Nothing was changed. It needs git, cmake, make, g++ and TopsRider.",
        error=without_secrets(outcome.first_error if outcome.status else "no wheel came out"),
        log=log,
    )
