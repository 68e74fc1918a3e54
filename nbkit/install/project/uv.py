"""uv's resolver, on pip's sources. Unlike pip's, it can override what a dependency pins."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nbkit.errors import without_secrets
from nbkit.install.fetch import write_placeholders
from nbkit.install.pip import NO_COMPILERS, UNCHANGED, Pip
from nbkit.install.wheels import is_version
from nbkit.machine import numbers

_OLDEST = "0.8"
_SECONDS = 900
_RENAMED = {"--trusted-host": "--allow-insecure-host", "--pre": "--prerelease=allow"}


class Answer(NamedTuple):
    pins: dict[str, Requirement] | None  # None if uv failed
    output: str

    @property
    def is_unsatisfiable(self) -> bool:
        return "No solution found" in self.output

    @property
    def unbuildable(self) -> str | None:
        found = re.search(r"Failed to (?:download and )?build `([\w.-]+)", self.output)
        return canonicalize_name(found[1]) if found else None

    @property
    def names(self) -> set[str]:
        """Every word of uv's explanation, spelt as a package's name would be."""
        return set(map(canonicalize_name, re.findall(r"\w[\w.-]*\w", self.explanation)))

    @property
    def disputed(self) -> list[Requirement]:
        """The requirements that uv's explanation names, in its order."""
        clause = r"(?:[<>=!~]=?\d[\w+!*]*(?:\.[\w+*]+)*)"
        pattern = rf"\b(?:on|requires?|and) ([a-z0-9][\w.-]*)(?:\[\S*\])?({clause}(?:,{clause})*)"
        found = dict.fromkeys(map("".join, re.findall(pattern, self.explanation)))
        return list(map(Requirement, found))

    @property
    def explanation(self) -> str:
        words = re.sub(r"[×│├╰─▶]|\bcause:", " ", re.split(r"\bhint:", self.output)[0]).split()  # noqa: RUF001
        return without_secrets(" ".join(words))


class Uv:
    """`sources` are options for pip, and the folder `coming` holds further wheels."""

    def __init__(
        self,
        pip: Pip,
        sources: Sequence[tuple[str, ...]],
        coming: Path,
        installed: Mapping[str, str],
    ) -> None:
        self.pip, self.sources = pip, sources
        ignored = (word for name in pip.host.env if name.startswith("UV_") for word in ("-u", name))
        self.command = ["/usr/bin/env", *ignored, self._program(), "pip", "compile", "--quiet"]
        self.command += ["--python", sys.executable, "--no-config", "--no-header", "--no-annotate"]
        self.command += ["--no-strip-extras", "--color=never", f"--cache-dir={pip.scratch}/cache"]
        self.command += ["--index-strategy=unsafe-best-match", *self._options()]  # as pip does
        self.command += [f"--find-links={coming.as_uri()}", *self._offer(installed)]
        certificate = pip.setting("cert") or pip.host.env.get("REQUESTS_CA_BUNDLE")
        proxy = pip.setting("proxy")
        settings = {"SSL_CERT_FILE": certificate, "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
        self.env = {**NO_COMPILERS, **{name: value for name, value in settings.items() if value}}

    def resolve(
        self,
        wanted: Iterable[object],
        options: Iterable[str] = (),
        constraints: Iterable[object] = (),
        overrides: Iterable[object] = (),
        preferred: Mapping[str, str] | None = None,
    ) -> Answer:
        folder = Path(tempfile.mkdtemp(dir=self.pip.scratch))

        def file(name: str, lines: Iterable[object]) -> str:
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
            return name

        pins = (f"{name}=={version}" for name, version in (preferred or {}).items())
        words = [f"--directory={folder}", file("wanted.in", wanted), *options]
        words += ["--constraint", file("constraints.txt", constraints)]
        words += ["--override", file("overrides.txt", overrides)]
        words += ["--output-file", file("pins.txt", pins)]  # uv keeps these where it can
        outcome = self.pip.host.run([*self.command, *words], _SECONDS, self.env)
        if outcome.status != 0:
            return Answer(None, outcome.output or outcome.last_error_line)
        found = map(Requirement, (folder / "pins.txt").read_text(encoding="utf-8").splitlines())
        return Answer({canonicalize_name(pin.name): pin for pin in found}, outcome.output)

    def _offer(self, installed: Mapping[str, str]) -> list[str]:
        """uv knows nothing of what is installed, and some of that may be on no index."""
        folder, unusable = self.pip.scratch / "installed", self.pip.scratch / "placeholders.txt"
        write_placeholders(folder, installed, with_requirements=True)
        # A placeholder is empty, so no build may take it for its setuptools.
        unusable.write_text("\n".join(f"{n}!={v}" for n, v in installed.items() if is_version(v)))
        return [f"--find-links={folder.as_uri()}", f"--build-constraint={unusable.as_uri()}"]

    def _program(self) -> str:
        """The environment's own uv, or one that is borrowed for this install."""
        beside = os.path.join(os.path.dirname(sys.executable), "uv")
        for program in filter(None, map(self.pip.host.which, [beside, "uv"])):
            version = self.pip.host.run([program, "--version"], 60, is_probe=True)
            if version.status == 0 and numbers(version.output) >= numbers(_OLDEST):
                return program
        private = self.pip.scratch / "uv"
        borrow = ["install", "--target", str(private), "--only-binary=:all:", f"uv>={_OLDEST}"]
        sources = (word for option in self.sources for word in option)
        self.pip.run([*borrow, *sources], "get uv, which resolves the requirements", UNCHANGED)
        return str(private / "bin/uv")

    def _options(self) -> list[str]:
        """pip's settings and then `sources`, in uv's spelling."""
        options: list[tuple[str, ...]] = [
            (f"--{name}", value)
            for name in ("index-url", "extra-index-url", "find-links", "trusted-host", "constraint")
            for value in (self.pip.setting(name) or "").replace("\\n", " ").split()
        ]
        if (self.pip.setting("no-index") or "no").lower() in ("1", "true", "yes", "on"):
            options.append(("--no-index",))
        words = {}
        for name, *values in [*options, *self.sources]:
            value = "".join(values)
            if name in ("--find-links", "--constraint") and "://" not in value:
                if not os.path.exists(value := os.path.abspath(os.path.expanduser(value))):
                    continue  # pip passes over it too
                value = Path(value).as_uri()  # uv would split a path at its spaces
            word = "=".join(filter(None, [_RENAMED.get(name, name), value]))
            words[name if name == "--index-url" else word] = word  # the last index counts
        return list(words.values())
