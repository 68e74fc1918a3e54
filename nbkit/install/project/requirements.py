"""What a project asks for: the lines of its requirements files, and the words after `install`."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from nbkit.display.message import command, message
from nbkit.errors import NbkitError, error, without_secrets
from nbkit.files import path_of
from nbkit.install.project import stack_names
from nbkit.install.wheels import Wheel
from nbkit.vendors import device_kinds

TYPED = "the command line"
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"}
_SHORT |= {"-i": "--index-url", "-f": "--find-links"}
_SOURCES = ("--index-url", "--extra-index-url", "--find-links", "--trusted-host")
_SWITCHES = ("--no-index", "--pre")
_IGNORED = ("--prefer-binary", "--only-binary", "--no-binary", "--require-hashes", "--use-feature")
# On PyPI, sklearn only raises an error, and pyg and nbkit are other people's packages.
_RENAMED = {"sklearn": "scikit-learn", "pyg": "torch-geometric", "nbkit": "nbkit-accel"}


class Need(NamedTuple):
    requirement: Requirement
    asked_by: str  # a file, a package and its version, or TYPED
    hashes: tuple[str, ...] = ()  # pip's --hash options

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)


class Revision(NamedTuple):
    """A line that the install does not follow to the letter."""

    asked: str
    asked_by: str
    instead: str
    reason: str


@dataclass
class Project:
    title: str
    needs: list[Need] = field(default_factory=list)
    constraints: list[Need] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)  # a folder or URL to build, and who asks
    pip_options: list[tuple[str, ...]] = field(default_factory=list)
    revisions: list[Revision] = field(default_factory=list)


def read_project(files: Sequence[str], words: Sequence[str]) -> Project | None:
    if not files and not words:
        return None
    title = shlex.join([*(word for file in files for word in ("-r", str(file))), *words])
    project = Project(without_secrets(title))
    for file in files:
        if str(file).endswith((".yml", ".yaml")):
            raise error(
                "bad-requirements",
                f"{file} is for conda, whose package names and versions are not pip's.",
                message("Name what the project imports, as in {}.", command("install ogb rdkit")),
            )
        _add_file(project, path_of(file), project.needs, ())
    for word in words:
        try:
            if word.endswith(".txt"):
                raise ValueError("it is a file; put -r before it")
            if word.partition(":")[0] in device_kinds():
                raise ValueError("it is a device; put --device before it")
            _add_requirement(project, word, TYPED, project.needs)
        except ValueError as failure:
            raise _unreadable(word, TYPED, failure) from None
    return project


def _add_file(project: Project, path: Path, into: list[Need], within: tuple[Path, ...]) -> None:
    for number, line in _lines(path):
        try:
            if not line.startswith("-"):
                _add_requirement(project, line, str(path), into)
                continue
            for name, value in _options(line):
                if name in ("--requirement", "--constraint"):
                    other = path.parent / value
                    if other.resolve() in (*within, path.resolve()):
                        raise ValueError("the file includes itself")
                    kind = into if name == "--requirement" else project.constraints
                    _add_file(project, other, kind, (*within, path.resolve()))
                else:
                    _add_option(project, name, value, path)
        except ValueError as failure:
            raise _unreadable(line, f"line {number} of {path}", failure) from None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """As pip reads them: continued lines joined, comments dropped, and ${NAME} filled in."""
    try:
        data = path.read_bytes()
    except OSError as failure:
        summary = without_secrets(f"{path} cannot be read: {failure.strerror}.")
        raise error("bad-requirements", summary, "Give the path of a file on this disk.") from None
    whole = ""
    text = data.decode(json.detect_encoding(data), "replace")  # PowerShell writes UTF-16
    for number, line in enumerate([*text.splitlines(), ""], 1):
        whole += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if whole.endswith("\\"):
            whole = whole[:-1]
        elif whole:
            filled = re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), whole)
            yield number, filled.strip()
            whole = ""


def _options(line: str) -> Iterator[tuple[str, str]]:
    words = iter(shlex.split(line))
    for word in words:
        name, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
        name = _SHORT.get(name, name)
        if name not in (*_SHORT.values(), *_SOURCES, *_SWITCHES, *_IGNORED):
            raise ValueError(f"a requirements file cannot have the option {word}")
        if name not in (*_SWITCHES, "--prefer-binary", "--require-hashes"):
            value = value or next(words, "")
            if not value:
                raise ValueError(f"{name} needs a value")
        yield name, value


def _add_option(project: Project, name: str, value: str, path: Path) -> None:
    line = without_secrets(f"{name} {value}")
    if name == "--editable":
        _add_requirement(project, value, str(path), project.needs)
        reason = "Edits to its source take effect when you install again."
        project.revisions.append(Revision(line, str(path), "a copy", reason))
    elif name in _SOURCES and stack_names.serves_the_stack(value):
        reason = "It serves builds of torch, DGL or their companions."
        project.revisions.append(Revision(line, str(path), "not used", reason))
    elif name == "--find-links" and (path.parent / value).exists():
        project.pip_options.append((name, str((path.parent / value).absolute())))
    elif name not in _IGNORED:
        project.pip_options.append((name, value) if value else (name,))


def _add_requirement(project: Project, line: str, asked_by: str, into: list[Need]) -> None:
    text, *options = re.split(r"\s+(?=--?[a-z])", line)
    pairs = (re.split(r"[=\s]+", option, maxsplit=1) for option in options)
    hashes = []
    for name, *value in pairs:
        if name == "--hash" and value:
            hashes.append(f"--hash={value[0]}")
        elif name not in ("-f", "-i", *_SOURCES) or not value:
            raise ValueError(f"nbkit cannot pass on the option {name}")
        else:  # as a README has it: dgl -f https://...
            _add_option(project, _SHORT.get(name, name), value[0], Path(asked_by))
    wanted = _parsed(text)
    if wanted is None:
        project.places[os.path.expanduser(text)] = asked_by
    elif wanted.marker is None or wanted.marker.evaluate({"extra": ""}):
        wanted.marker = None
        into.append(Need(_usable(project, wanted, asked_by), asked_by, tuple(hashes)))


def _parsed(text: str) -> Requirement | None:
    """None for a folder, an archive or a repository, whose name only a build can tell."""
    place = os.path.expanduser(text)
    if re.search(r"\.whl($|[#?])", text) and not re.match(r"[\w.\[\], -]+@", text):
        wheel = Wheel.find(text)
        url = wheel.location if "://" in wheel.location else Path(wheel.location).as_uri()
        return Requirement(f"{wheel.name} @ {url}")
    if re.match(r"[a-z+]+://", text):
        egg = re.search(r"[#&]egg=([\w.-]+)", text)
        return Requirement(f"{egg[1]} @ {text}") if egg else None
    if re.fullmatch(r"[./~].*|[^@;=<>]*/.*|\S+\.(zip|tar\.gz)", text) and "@ " not in text:
        if os.path.exists(re.sub(r"\[.*\]$", "", place)):
            return None
        if "://" not in text:
            raise ValueError("there is no such file or folder")
    try:
        return Requirement(text)
    except InvalidRequirement as failure:
        if re.match(r"[\w.-]+ *=[^=]", text):
            raise ValueError("that is conda's spelling, and pip writes name==version") from None
        raise ValueError(str(failure).splitlines()[0]) from None


def _usable(project: Project, wanted: Requirement, asked_by: str) -> Requirement:
    url = urlsplit(wanted.url or "")
    if name := _RENAMED.get(canonicalize_name(wanted.name)):
        reason = "That is the package's name for pip."
    elif url.scheme == "file" and asked_by != TYPED and not os.path.exists(unquote(url.path)):
        name, reason = wanted.name, "That path is on the machine where `pip freeze` ran."
    else:
        return wanted
    project.revisions.append(Revision(str(wanted), asked_by, name, reason))
    return Requirement(name)


def _unreadable(line: str, where: str, failure: ValueError) -> NbkitError:
    return error(
        "bad-requirements",
        without_secrets(f"{line[:200]!r}, on {where}, cannot be read: {failure}."),
        "Nothing was changed. Correct it and install again.",
    )
