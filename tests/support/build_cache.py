"""Compile a test library once for all workers and runs. This file imports only filelock."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

CACHE = Path(os.environ.get("NBKIT_TEST_CACHE") or Path(__file__).parents[2] / ".test-cache")


def compiled(command, inputs, roots=()):
    """The file that `command -o FILE` makes. `inputs` are all the files that it may read.

    Where the `roots` lie is no part of the key, so copies of the sources share their builds.
    """
    words = repr(list(map(str, command)))
    for root in roots:
        words = words.replace(str(root), "")
    compiler = os.stat(shutil.which(command[0]))
    digest = hashlib.sha256(repr([words, compiler.st_size, compiler.st_mtime]).encode())
    for file in inputs:
        digest.update(Path(file).read_bytes())
    output = CACHE / "test-builds" / digest.hexdigest()[:20]
    output.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{output}.lock"):
        if not output.exists():
            subprocess.run([*command, "-o", f"{output}.part"], check=True)
            os.replace(f"{output}.part", output)
    return output
