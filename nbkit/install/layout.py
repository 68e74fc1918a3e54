"""Where pip puts a wheel's files in this environment, and which files a package has there."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
import re
import site
import sys
import sysconfig
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from nbkit.host.distributions import metadata_of, version_of
from nbkit.install.wheels import Wheel


@dataclass(frozen=True)
class Layout:
    """No path here, or from here, has a symbolic link among its folders."""

    scheme: Mapping[str, Path]  # sysconfig's names: purelib, platlib, scripts, data, include
    is_venv: bool

    @classmethod
    def current(cls) -> Layout:
        paths = sysconfig.get_paths()
        if not is_writable(Path(paths["purelib"])):  # pip then installs for the user
            preferred = getattr(sysconfig, "get_preferred_scheme", "posix_{}".format)
            paths = sysconfig.get_paths(preferred("user"))
        scheme = {name: Path(os.path.realpath(path)) for name, path in paths.items()}
        return cls(scheme, sys.prefix != sys.base_prefix)

    @property
    def root(self) -> Path:
        return self.scheme["data"]

    @property
    def site(self) -> Path:
        return self.scheme["purelib"]

    @property
    def sites(self) -> set[Path]:
        """Every folder of packages that pip may change."""
        known = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            known = [*known, site.getusersitepackages()]
        others = filter(self.may_change, (Path(os.path.realpath(folder)) for folder in known))
        return {self.site, self.scheme["platlib"], *others}

    def may_change(self, path: Path) -> bool:
        """Elsewhere, pip leaves the old package in place and only hides it."""
        return path.is_relative_to(self.root) or (not self.is_venv and is_writable(path))

    def files_of(self, package: Package) -> set[Path]:
        """All that pip would remove with it."""
        if not self.may_change(package.info):
            return set()
        if package.info.suffix == ".egg-info" and package.info.parent not in self.sites:
            links = (link for link in self.site.glob("*.egg-link") if _name(link) == package.name)
            paths = [*links, self.site / "easy-install.pth"]  # `setup.py develop`: sources stay
        else:
            paths = [*package.listed, package.info, *package.info.rglob("*")]
            if package.info.suffix == ".egg-info" and not package.listed:  # pip goes by folder
                for top in package.text("top_level.txt").split():
                    folder = package.info.parent / top
                    paths += [folder.with_name(f"{top}.py"), *folder.rglob("*")]
            paths += self._scripts(package.text("entry_points.txt"))
        return set(filter(is_file, real(paths)))

    def targets(self, wheel: Wheel) -> set[Path]:
        """All that pip would write for it, except compiled Python."""
        with zipfile.ZipFile(wheel.location) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
            notes = [name for name in names if re.fullmatch(r"[^/]+\.dist-info/[^/]+", name)]
            texts = {Path(name).name: archive.read(name).decode(errors="replace") for name in notes}
        is_pure = re.search(r"(?im)^Root-Is-Purelib: *true", texts.get("WHEEL", ""))
        top = self.scheme["purelib" if is_pure else "platlib"]
        in_venv = self.root / "include/site/python{}.{}".format(*sys.version_info)
        headers = (in_venv if self.is_venv else self.scheme["include"]) / wheel.name
        places = {**self.scheme, "headers": headers}
        paths = self._scripts(texts.get("entry_points.txt", ""))
        paths += [
            top / Path(note).with_name(n) for note in notes for n in ("INSTALLER", "REQUESTED")
        ]
        for name in names:
            if name.startswith("/") or ".." in name.split("/"):
                continue  # pip refuses such a wheel
            data = re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", name)
            paths.append(places.get(data[1], top) / data[2] if data else top / name)
        return real(paths)

    def _scripts(self, entry_points: str) -> list[Path]:
        groups = re.findall(r"(?ms)^\[(?:console|gui)_scripts\](.*?)(?=^\[|\Z)", entry_points)
        names = re.findall(r"(?m)^\s*([^\s=#/]+)\s*=", "\n".join(groups))
        return [self.scheme["scripts"] / name for name in names]


@dataclass(frozen=True)
class Package:
    """A .dist-info or .egg-info, which a killed pip may have left half written."""

    info: Path

    @property
    def name(self) -> str:
        return _name(self.info)

    @property
    def version(self) -> str:
        named = self.info.stem.partition("-")[2].partition("-")[0]
        return version_of(self.info, _read) or named

    @property
    def metadata(self) -> str:
        return metadata_of(self.info, _read)

    @cached_property
    def listed(self) -> list[Path]:
        recorded = (self.info.parent / row[0] for row in self._record)
        return [*recorded, *map(self.info.joinpath, self.text("installed-files.txt").splitlines())]

    @property
    def fingerprint(self) -> int:
        """Tells two builds of one version apart, wherever and however they were installed."""
        varies = r"^\.\./|\.dist-info/|\.pyc$"
        rows = sorted(",".join(row) for row in self._record if not re.search(varies, row[0]))
        return zlib.crc32("\n".join(rows).encode())

    def edited_since(self, time: float) -> list[Path]:
        """Its files that were written after `time`, and differ from what the wheel held."""
        rows = (row for row in self._record if row[1:2] and row[1].startswith("sha256="))
        hashes = {self.info.parent / row[0]: row[1] for row in rows if not row[0].startswith("..")}
        newer = (path for path in hashes if path.is_file() and path.stat().st_mtime > time)
        return [path for path in newer if record_hash(path.read_bytes()) != hashes[path]]

    @cached_property
    def _record(self) -> list[list[str]]:
        return [row for row in csv.reader(self.text("RECORD").splitlines()) if row]

    def text(self, name: str) -> str:
        return _read(str(self.info / name))


def record_hash(content: bytes) -> str:
    """As a wheel's RECORD spells it."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.decode().rstrip('=')}"


def _read(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def packages_in(folders: Iterable[str | Path]) -> list[Package]:
    real_folders = dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders)
    infos = (info for folder in real_folders for info in sorted(folder.glob("[!~]*.*-info")))
    return list(map(Package, filter(is_info, infos)))


def is_info(path: Path) -> bool:
    return path.suffix in (".dist-info", ".egg-info")


def is_file(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def is_writable(path: Path) -> bool:
    """Whether it, or else the nearest folder above it that exists, can be written."""
    return os.access(next(filter(os.path.exists, (path, *path.parents))), os.W_OK)


def real(paths: Iterable[Path]) -> set[Path]:
    """With the links among their folders resolved. A file that is a link stays one."""
    paths = list(paths)
    folders = {folder: Path(os.path.realpath(folder)) for folder in {path.parent for path in paths}}
    return {folders[path.parent] / path.name for path in paths}


def _name(info: Path) -> str:
    return canonicalize_name(info.stem.partition("-")[0])
