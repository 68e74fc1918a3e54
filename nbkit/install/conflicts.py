"""What may have happened since an install that would make undoing it do harm.

Each check raises before anything is touched, and its remedy lets the next undo go through.
"""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from nbkit.display.message import command, message
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error
from nbkit.install import record as records
from nbkit.install.layout import Layout, Package, is_info, is_writable, packages_in, real
from nbkit.install.record import Record
from nbkit.install.wheels import meets, requirements_in


class Present:
    """The environment as it is now, beside the record in `folder`."""

    def __init__(self, record: Record, folder: Path, layout: Layout) -> None:
        self.record, self.folder, self.layout = record, folder, layout
        self.changes = {change.name: change for change in record.changes}
        self.sites = {*layout.sites, *(info.parent for info in record.infos)}
        self.packages = packages_in(self.sites)
        untouched = record.packages.keys() - record.infos
        touched = [package for package in self.packages if package.info not in untouched]
        self.ours = [package for package in touched if package.name in self.changes]
        self.newcomers = [
            package
            for package in touched
            if package.name not in self.changes and package.info.parent in layout.sites
        ]
        # All that an undo removes or restores.
        wheels = (package for package in self.ours if package.info.suffix == ".dist-info")
        self.paths = record.paths.union(*map(layout.files_of, wheels))

    def require_safe_undo(self, finished: bool) -> None:
        self._require_whole_copies()
        self._require_own_folders()
        self._require_known_versions(finished)
        self._require_unshared_files()
        if finished:
            self._require_no_edits()
        self._require_no_unknown_code()
        self._require_met_requirements()

    def _require_whole_copies(self) -> None:
        for path, copy in self.record.saved.items():
            found = records.checksum(self.folder / copy.name)
            if found is None or found != copy.checksum:
                state = "is missing" if found is None else "has been modified"
                raise records.damaged(self.folder, error=f"the saved copy of {path} {state}")

    def _require_own_folders(self) -> None:
        for folder in sorted({path.parent for path in self.paths}):
            if (target := Path(os.path.realpath(folder))) != folder:
                summary = f"{folder} now leads to {target}, which undoing would overwrite."
                raise self._refusal(summary, "Remove the symbolic link")
            if self.record.root != self.layout.root and not folder.is_relative_to(self.layout.root):
                summary = (
                    f"This environment was moved or copied from {self.record.root}, and the "
                    f"install also changed {folder}, which is outside it."
                )
                raise self._refusal(summary, "Go back to that place")
            if not is_writable(folder):
                raise self._refusal(f"{folder} cannot be written.", "Fix its permissions")

    def _require_known_versions(self, finished: bool) -> None:
        for package in self.ours:
            change = self.changes[package.name]
            if not finished:  # either version may be there, in whole or in part
                known = package.info in self.record.infos or package.version == change.after
            elif change.fingerprint is None:
                known = package.version == change.after
            else:
                known = package.info in self.record.infos
                known &= package.fingerprint == change.fingerprint
            if not known:
                summary = (
                    f"{package.name} {package.version} was installed since, and undoing would "
                    "remove it or mix two versions."
                )
                raise self._refusal(
                    summary, message("Run {}", command(f"uninstall {package.name}", "pip"))
                )

    def _require_unshared_files(self) -> None:
        for package in self.newcomers:
            if shared := real(package.listed) & self.paths:
                summary = (
                    f"{package.name} {package.version} was installed since, and undoing would "
                    f"remove or overwrite its file {min(shared)}."
                )
                raise self._refusal(
                    summary, message("Run {}", command(f"uninstall {package.name}", "pip"))
                )

    def _require_no_edits(self) -> None:
        since = (self.folder / records.FILE).stat().st_mtime
        if edited := sorted(file for package in self.ours for file in package.edited_since(since)):
            summary = (
                f"Undoing would discard edits made since the install, to "
                f"{plural(len(edited), 'file')}: {', '.join(map(str, edited[:5]))}."
            )
            raise self._refusal(summary, "Move each edited file out of its package")

    def _require_no_unknown_code(self) -> None:
        """Another pip that was killed leaves files of a third version, and no list of them."""
        whole = {package.name for package in self.ours if package.listed}
        tops = {
            folder
            for change in self.record.changes
            if change.name not in whole
            for folder in {up for path in change.paths for up in path.parents}
            if folder.parent in self.sites and not is_info(folder)
        }
        since = (self.folder / records.FILE).stat().st_mtime
        # pip puts what it is removing in folders that begin with ~.
        code = (f for top in tops for f in top.rglob("*") if "/~" not in f"/{f.relative_to(top)}")
        unknown = {file for file in code if file.suffix in (".py", ".so")} - self.paths
        unknown = {file for file in unknown if file.lstat().st_mtime > since}
        for package in self.packages if unknown else ():
            unknown -= set(package.listed)
        if unknown:
            summary = (
                f"Code that belongs to no package was added since ({plural(len(unknown), 'file')}, "
                f"such as {min(unknown)}), and undoing would mix it into the earlier version."
            )
            raise self._refusal(summary, "Move it away")

    def _require_met_requirements(self) -> None:
        """Those between a restored package and one that was installed since."""
        for package in self.newcomers:
            for name, wanted in requirements_in(package.metadata).items():
                change = self.changes.get(name)
                if change and meets(change.after, wanted) and not meets(change.before, wanted):
                    summary = (
                        f"{package.name} {package.version} was installed since and needs {wanted}, "
                        "which undoing would take away."
                    )
                    raise self._refusal(
                        summary, message("Run {}", command(f"uninstall {package.name}", "pip"))
                    )
        then = {Package(info).name: version for info, version in self.record.packages.items()}
        now = {package.name: package.version for package in self.newcomers}
        for path, copy in self.record.saved.items():
            if path.name == "METADATA" and path.parent in self.record.infos:
                old, text = Package(path.parent), Package(self.folder).text(copy.name)
                for name, wanted in requirements_in(text).items():
                    if name in now and meets(then.get(name), wanted) > meets(now[name], wanted):
                        summary = (
                            f"{name} {now[name]} was installed since, and the earlier {old.name} "
                            f"{old.version} needs {wanted}."
                        )
                        pin = shlex.quote(f"{name}=={then[name]}")
                        raise self._refusal(
                            summary, message("Run {}", command(f"install {pin}", "pip"))
                        )

    def _refusal(self, summary: str, fix: str) -> NbkitError:
        remedy = message(
            "Nothing was changed. {}, then run {} again. To keep the environment as it "
            "is and give up that undo, delete {}.",
            fix,
            command("undo"),
            self.folder,
        )
        return error("changed-since", summary, remedy)
