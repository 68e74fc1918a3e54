"""A library of one function, for tests of the builder and the cache; and self-checks for it."""

import ctypes
import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from nbkit.ext.builder import SelfCheck, build
from nbkit.ext.recipe import cpu_target, recipe_for
from nbkit.host import Host


def recipe(body="return 42;", **changes):
    sources = {"cpu/tiny.cpp": f'extern "C" int answer() {{ {body} }}\n'}
    return dataclasses.replace(recipe_for(cpu_target(), Host()), sources=sources, **changes)


def passes(path, target, variant, index):
    if ctypes.CDLL(path).answer() != 42:
        raise RuntimeError("answer differs from the reference")


def hangs(*_):
    time.sleep(600)


def only_in_process(path, target, variant, index):
    """Like a GPU in exclusive mode. The index is that of the process which holds it."""
    return passes(path, target, variant, index) if os.getpid() == index else "busy"


def start(check="passes"):
    """A build in a process of its own, which prints the result as JSON."""
    command = [sys.executable, "-c", "from support.tiny_build import main; main()", check]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE)


def main():
    library = build(recipe(), Host(), check=SelfCheck(globals()[sys.argv[1]]))
    print(json.dumps({"cached": library.cached, "path": str(library.path)}))
