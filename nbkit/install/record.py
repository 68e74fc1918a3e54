"""What an install changed, as it is stored in the journal's record.json.

Format 2 holds the paths inside the environment relative to its root, so that a moved or copied
environment undoes itself. Format 1 held absolute paths, and no checksums or list of packages.
"""

from __future__ import annotations

import json
import os
import zlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from nbkit.errors import NbkitError, error
from nbkit.files import replacing
from nbkit.install.layout import Layout, Package, is_file, is_info, packages_in, real

FORMAT = 2
FILE = "record.json"


class Copy(NamedTuple):
    name: str  # in the record's folder
    checksum: int | None


@dataclass(frozen=True)
class Change:
    name: str
    before: str | None
    after: str | None  # None for a package that made way for another
    saved: dict[Path, Copy]
    created: set[Path]
    fingerprint: int | None = None  # of the new package, once it is installed

    @property
    def paths(self) -> set[Path]:
        return {*self.saved, *self.created}


@dataclass(frozen=True)
class Record:
    root: Path  # where the environment was then; all other paths are where they are now
    changes: list[Change]
    packages: dict[Path, str]  # every .dist-info from before the install, with its version
    stashes: set[Path]  # the ~ folders that earlier runs of pip had left behind

    @cached_property
    def saved(self) -> dict[Path, Copy]:
        return {path: copy for change in self.changes for path, copy in change.saved.items()}

    @cached_property
    def paths(self) -> set[Path]:
        return {path for change in self.changes for path in change.paths}

    @cached_property
    def infos(self) -> set[Path]:
        """The .dist-info and .egg-info of the old packages and the new, not those they vendor."""
        return {
            info
            for change in self.changes
            for info in {*change.paths, *(path.parent for path in change.paths)}
            if is_info(info) and Package(info).name == change.name
        }


def checksum(path: Path) -> int | None:
    """None if there is no such file."""
    if os.path.islink(path):
        return zlib.crc32(os.fsencode(os.readlink(path)))
    if not is_file(path):
        return None
    crc = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 2**20), b""):
            crc = zlib.crc32(block, crc)
    return crc


def write(folder: Path, record: Record) -> None:
    def stored(path: Path) -> str:
        return str(path).removeprefix(os.path.join(record.root, ""))

    changes = [
        {
            **vars(change),
            "saved": {stored(path): copy for path, copy in change.saved.items()},
            "created": sorted(map(stored, change.created)),
        }
        for change in record.changes
    ]
    data = {
        "format": FORMAT,
        "root": str(record.root),
        "changes": changes,
        "packages": {stored(info): version for info, version in record.packages.items()},
        "stashes": sorted(map(stored, record.stashes)),
    }
    with replacing(folder / FILE) as file:
        file.write(json.dumps(data).encode())


def read(folder: Path, layout: Layout) -> Record:
    try:
        data = json.loads((folder / FILE).read_bytes())
        if data["format"] > FORMAT:
            raise error("newer-format", "A newer nbkit made that install.", "Upgrade this one.")
        return _from_format_1(data, folder, layout) if data["format"] == 1 else _parse(data, layout)
    except (ValueError, LookupError, TypeError, AttributeError) as failure:
        raise damaged(folder, error=repr(failure)) from None


def damaged(folder: Path, /, **evidence: object) -> NbkitError:
    return error(
        "damaged-record",
        "The record of the latest install is damaged, so it cannot be undone.",
        f"Nothing was changed. Delete {folder}, and install the versions that you want.",
        **evidence,
    )


def _parse(data: dict[str, Any], layout: Layout) -> Record:
    here = layout.root.joinpath  # which leaves an absolute path as it is
    changes = [
        replace(
            Change(**change),
            saved={here(path): Copy(*copy) for path, copy in change["saved"].items()},
            created=set(map(here, change["created"])),
        )
        for change in data["changes"]
    ]
    packages = {here(info): version for info, version in data["packages"].items()}
    return Record(Path(data["root"]), changes, packages, set(map(here, data["stashes"])))


def _from_format_1(data: dict[str, Any], folder: Path, layout: Layout) -> Record:
    """Its new packages' .dist-info show where the environment was."""
    depth, root = len(layout.site.parts) - len(layout.root.parts), layout.root
    for kind in ("saved", "created"):
        folders = {Path(path).parent for change in data["changes"] for path in change[kind]}
        if infos := sorted(filter(is_info, folders), key=lambda info: len(info.parts)):
            root = infos[0].parents[depth]

    def here(text: str) -> Path:
        path = layout.root / text.removeprefix(os.path.join(root, ""))
        (resolved,) = real([path])  # as through lib64
        return resolved if resolved.is_relative_to(layout.root) else path

    changes = []
    for change in data["changes"]:
        copies = {here(path): name for path, name in change["saved"].items()}
        saved = {
            path: Copy(name, checksum(folder / name))
            for path, name in copies.items()
            if layout.may_change(path)
        }
        created = set(map(here, change["created"]))
        changes.append(replace(Change(**change), saved=saved, created=created))
    names, created = {c.name for c in changes}, {path for c in changes for path in c.created}
    packages = {
        package.info: package.version
        for package in packages_in(layout.sites)
        if not (package.name in names and package.info.parent == layout.site)
        and created.isdisjoint(package.listed)
    }
    return Record(Path(os.path.realpath(root)), changes, packages, set())
