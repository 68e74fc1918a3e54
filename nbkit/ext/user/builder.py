"""Build the user's own HIP, CUDA or C++ files into a program or a library.

Nothing is reused from an earlier build, because only the compiler knows which headers went in.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nbkit.display.console import Console
from nbkit.display.message import message, option
from nbkit.errors import NbkitError, error
from nbkit.ext.builder import BUILD_SECONDS, place_to_build, unusable
from nbkit.ext.cache import workspace_in
from nbkit.ext.toolchains import DRIVERS
from nbkit.ext.toolchains.contract import rpath
from nbkit.ext.user.functions import Declaration, declaration_of
from nbkit.ext.user.sources import CUDA, Source
from nbkit.files import replacing
from nbkit.host import Host, Outcome
from nbkit.machine import Target

KEPT_SECONDS = 30 * 24 * 3600

_SHARED = ["-shared", "-Xlinker", "--no-undefined"]  # a missing library shows now, not on loading
# Ends each copy that --out makes, so that only those are replaced. The loader never reads it.
_SIGNATURE = b"\nBuilt by nbkit.\n"


@dataclass(frozen=True)
class Flags:
    includes: Sequence[str] = ()
    defines: Sequence[str] = ()
    folders: Sequence[str] = ()  # of libraries, for now and for when the result is loaded
    libraries: Sequence[str] = ()
    others: Sequence[str] = ()

    def for_compiling(self) -> list[str]:
        includes = (f"-I{_absolute(folder)}" for folder in self.includes)
        return [*includes, *(f"-D{define}" for define in self.defines), *self.others]

    def for_linking(self) -> list[str]:
        folders = map(_absolute, self.folders)
        search = (word for folder in folders for word in (f"-L{folder}", *rpath(folder)))
        return [*self.others, *search, *(f"-l{name}" for name in self.libraries)]


@dataclass(frozen=True)
class Artifact:
    path: Path
    is_program: bool
    functions: dict[
        str, Declaration | None
    ]  # a library's, by C name; None if Python cannot call it
    commands: list[list[str]]
    activation: str
    seconds: float


def build_own(
    sources: Sequence[Source], flags: Flags, target: Target, host: Host, console: Console
) -> Artifact:
    """A program if the sources define `main`, and otherwise a library."""
    names, start = ", ".join(source.path.name for source in sources), time.perf_counter()
    console.say(f"Compiling {names} for {target.arch}...")
    driver = DRIVERS[target.kind](target, host)
    root = place_to_build(host.cache_dir() / "own")
    if target.kind in CUDA:
        paths = [*(str(s.path) for s in sources), *flags.includes, *flags.folders, str(root)]
        _refuse_what_nvcc_would_expand([_absolute(path) for path in paths])
    commands: list[list[str]] = []

    def run(command: list[str], failed: str) -> None:
        commands.append(command)
        outcome = host.run(command, BUILD_SECONDS, {"LC_ALL": "C.UTF-8"}, driver.activation)
        said = outcome.output.strip()
        for folder in {workspace, *(source.path.parent for source in sources)} - {Path("/")}:
            said = re.sub(rf"(?<![\w/]){re.escape(str(folder))}/(?=[^/\s]+[:(])", "", said)
        if said:
            console.say(said)
        if outcome.status != 0:
            remedy = "The compiler's output is above. -I, -L and -l name headers and libraries."
            first = Outcome(outcome.status, said).first_error
            raise error("build-failed", failed, remedy, error=first, compiler=command[0])

    try:
        with workspace_in(root) as workspace:
            objects = [str(workspace / f"{n}.o") for n in range(len(sources))]
            for source, output in zip(sources, objects):
                files = ["-c", str(source.path), "-o", output]
                failed = f"{source.path.name} did not compile."
                run([*driver.compile, *flags.for_compiling(), *files], failed)
            exported = _functions(objects, host)
            is_program = "main" in exported
            result = workspace / "linked"
            own = driver.for_program if is_program else [*_SHARED, *driver.for_library]
            link = [*driver.link, *objects, *flags.for_linking(), *own, "-o", str(result)]
            run(link, f"{sources[0].path.name} compiled, but did not link.")
            stem = sources[0].path.stem
            path = _keep(result, root, stem if is_program else f"lib{stem}.so")
    except OSError as failure:
        raise unusable(root, str(failure)) from None
    code = ";".join(source.code for source in sources)
    functions = {} if is_program else {name: declaration_of(name, code) for name in exported}
    seconds = time.perf_counter() - start
    return Artifact(path, is_program, functions, commands, driver.activation, seconds)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _refuse_what_nvcc_would_expand(paths: Sequence[str]) -> None:
    """nvcc hands paths to a shell inside double quotes, and splits its lists at commas."""
    for path in paths:
        if special := re.search(r'[$`"\\,\n]', path):
            summary = f"nvcc cannot take a path with {special[0]!r} in it."
            raise error("bad-option", summary, "Rename it, or link to it.", path=path)


def _functions(objects: list[str], host: Host) -> list[str]:
    outcome = host.run(["nm", "-P", "-g", "--defined-only", *objects], BUILD_SECONDS)
    if outcome.status != 0:
        summary = "nm cannot list what the compiled files define."
        raise error("no-compiler", summary, "Install binutils.", error=outcome.last_error_line)
    return re.findall(r"^([A-Za-z]\w*) T ", outcome.output, re.MULTILINE)


def _keep(result: Path, root: Path, name: str) -> Path:
    """In a folder named for its bytes: a process that has loaded a path never reads it again."""
    for old in root.glob("built-*"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > KEPT_SECONDS:
                shutil.rmtree(old)
    folder = root / f"built-{hashlib.sha256(result.read_bytes()).hexdigest()[:16]}"
    folder.mkdir(exist_ok=True)
    return result.replace(folder / name)


def check_out(out: Path) -> None:
    """Refuse an --out that would cost the user a file, before any time is spent."""
    if not out.parent.is_dir():
        raise error(
            "bad-option",
            f"There is no folder {out.parent}.",
            message("Choose another {}.", option("out")),
        )
    with contextlib.suppress(OSError):
        if not os.path.lexists(out):
            return
        if out.is_file():
            with out.open("rb") as present:
                is_compiled = present.read(4) == b"\x7fELF"
                present.seek(-len(_SIGNATURE), os.SEEK_END)
                if is_compiled and present.read() == _SIGNATURE:
                    return
    remedy = message("Nothing was changed. Choose another {}, or delete that file.", option("out"))
    raise error("file-exists", f"{out} exists, and is not a file that nbkit built.", remedy)


def copy_out(built: Path, out: Path) -> None:
    """Whatever runs the old file goes on undisturbed."""
    try:
        with replacing(out) as file:
            file.write(built.read_bytes() + _SIGNATURE)
    except NbkitError as failure:
        raise error(
            "cannot-write",
            failure.finding.summary,
            message("Choose another {}.", option("out")),
            built=built,
        ) from None
    with contextlib.suppress(OSError):  # the file that it replaces may not have been executable
        shutil.copymode(built, out)
