"""What a toolchain module provides, and the little that they share."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

from nbkit.ext.sources import Variant, variants_in
from nbkit.host import Host
from nbkit.machine import Target


@dataclass(frozen=True)
class Recipe:
    """A build as a value. Flags are plain words, with no shell quoting."""

    target: Target
    variant: Variant
    sources: dict[str, str] = field(repr=False)  # path under csrc/ -> text
    host_compiler: str  # compiles every .cpp among the sources, and links
    host_flags: list[str]
    link_flags: list[str]
    device_compiler: str | None = None
    device_flags: list[str] = field(default_factory=list)
    instruction_set: str = ""
    activation: str = ""  # bash that sets the toolkit up, for the build and the self-check
    runtime: str | None = None  # a linked library that may be replaced where it lies
    fallback: Recipe | None = field(default=None, repr=False)  # to try if this one fails

    @property
    def key(self) -> str:
        """A name that changes whenever the library would."""
        files = filter(None, (self.host_compiler, self.device_compiler, self.runtime))
        own = asdict(replace(self, fallback=None))
        del own["fallback"]
        facts = [own, list(map(_identity, files)), platform.machine(), platform.libc_ver()]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
        return f"{self.target.kind}-{self.target.arch}-{digest[:16]}"


@dataclass(frozen=True)
class Driver:
    """How to build the user's own files."""

    compile: list[str]  # before `-c SOURCE -o OBJECT`
    link: list[str]  # before the objects
    for_program: list[str] = field(default_factory=list)  # after the objects
    for_library: list[str] = field(default_factory=list)
    activation: str = ""


@dataclass(frozen=True)
class Toolchain:
    # Compiles nothing, so that a cache hit is quick. Raises NbkitError if one is missing.
    recipe: Callable[[Target, Host, Variant], Recipe]
    advice: str  # for when the kernels do not compile
    # Runs in the worker, in the folder that holds csrc/, and returns words for the linker.
    # The recipe comes without its sources.
    compile_device: Callable[[Recipe], list[str]] = lambda recipe: []
    variants: Callable[[], list[Variant]] = lambda: variants_in("gpu")  # all that it can build
    driver: Callable[[Target, Host], Driver] | None = None


def rpath(folder: str) -> list[str]:
    """In the one spelling that g++, nvcc and hipcc all take."""
    return ["-Xlinker", f"-rpath={folder}"]


def run(command: list[str]) -> None:
    """Run a compiler in the worker, with the command and its output in the build's log."""
    log(shlex.join(command))
    subprocess.run(command, check=True)


def log(line: str) -> None:
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def _identity(file: str) -> tuple[str, int, int]:
    """Stands for a version: an upgrade changes the file."""
    status = os.stat(file)
    return os.path.realpath(file), status.st_size, int(status.st_mtime)
