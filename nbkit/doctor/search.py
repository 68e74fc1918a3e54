"""Look on this machine for copies of a library or a module, and for the package that owns one."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from nbkit.host import Host, elf
from nbkit.host.distributions import metadata_of, version_of
from nbkit.machine import Machine
from nbkit.vendors import VENDORS, components
from nbkit.vendors.tools import ask

_SYSTEM = ("/lib64", "/usr/lib64", "/usr/lib/*-linux-gnu", "/lib", "/usr/lib")
_IN_PACKAGES = ("", "*", "*/lib", "*/lib64", "nvidia/*/lib")
_IN_TOOLKITS = ("lib", "lib64", "lib64/*", "*/lib", "*/lib64", "*/lib64/*", "*/*/lib", "*/*/lib64")
_HOMES = ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH")
_FOR_LINKING_ONLY = re.compile(r"/(stubs?|devlib)/")  # these have a library's names and no code
_SCRIPTS = ("set_env.sh", "env.sh")
_OTHER_PYTHONS = (
    *("/usr/lib/python3*", "/usr/local/lib/python3*", "/opt/conda/lib/python3*"),
    *("/opt/conda/envs/*/lib/python3*", "~/.local/lib/python3*", "~/*conda*/lib/python3*"),
    *("~/*conda*/envs/*/lib/python3*", "~/.conda/envs/*/lib/python3*", "~/*forge*/lib/python3*"),
    *("~/*forge*/envs/*/lib/python3*", "./.venv/lib/python3*", "./*env/lib/python3*"),
)


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    requirements: tuple[Requirement, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def requirement_on(self, name: str) -> Requirement | None:
        """Those that belong to an extra, or to another Python, do not count."""
        for needed in self.requirements:
            applies = needed.marker is None or needed.marker.evaluate({"extra": ""})
            if applies and canonicalize_name(needed.name) == canonicalize_name(name):
                return Requirement(f"{needed.name}{needed.specifier}")
        return None


class Search:
    """It only reads files, except that `script_for` tries a vendor's environment script."""

    def __init__(self, host: Host, machine: Machine) -> None:
        self.host, self.machine = host, machine
        self.python_path = list(dict.fromkeys(map(os.path.abspath, sys.path)))
        self.sites = [folder for folder in self.python_path if folder.endswith("-packages")]

    @property
    def library_path(self) -> list[str]:
        folders = self.machine.variables.get("LD_LIBRARY_PATH", "").split(":")
        return [os.path.normpath(folder) for folder in folders if folder]

    def loaded(self, name: str, by: elf.SharedLibrary | None = None) -> elf.SharedLibrary | None:
        """The copy that the loader would take, in the order of ld.so(8)."""
        first = by.rpath if by and not by.runpath else ()
        folders = [*first, *self.library_path, *(by.runpath if by else ()), *self._system_folders]
        return next(self._usable(os.path.join(folder, name) for folder in folders), None)

    def copies(self, name: str, any_version: bool = False) -> Iterator[elf.SharedLibrary]:
        """Those in packages come first, then those in toolkits, then the system's."""
        stem = name.partition(".so")[0]
        names = (
            [n for n in self._libraries if n.startswith(f"{stem}.so")] if any_version else [name]
        )
        paths = [path for each in names for path in self._libraries.get(each, ())]
        distinct: dict[str, str] = {}
        for path in paths:
            distinct.setdefault(self.host.resolve(path), path)
        return self._usable(iter(distinct.values()))

    def _usable(self, paths: Iterator[str]) -> Iterator[elf.SharedLibrary]:
        for library in filter(None, map(elf.read, paths)):
            if library.processor in (None, self.machine.system.arch):
                yield library

    @cached_property
    def _libraries(self) -> dict[str, list[str]]:
        prefixes = [*filter(None, map(self.host.env.get, _HOMES)), sys.prefix, "/usr/local"]
        places: list[tuple[str, tuple[str, ...]]] = [(root, _IN_PACKAGES) for root in self.sites]
        places += [(root, _IN_TOOLKITS) for root in self.toolkit_roots]
        places += [(root, ("lib", "lib64")) for root in [*prefixes, *self.host.glob("/opt/*")]]
        places += [(root, ("",)) for root in [*self.library_path, *self._system_folders]]
        found: dict[str, list[str]] = {}
        for root, folders in places:
            for folder in folders:
                for path in self.host.glob(os.path.join(folder, "lib*.so*"), root):
                    if not _FOR_LINKING_ONLY.search(path):
                        found.setdefault(os.path.basename(path), []).append(path)
        return found

    @cached_property
    def _system_folders(self) -> list[str]:
        ldconfig = self.host.which("ldconfig") or self.host.which("/sbin/ldconfig")
        cached = re.findall(r"=> (/.*)/", ask(self.host, ldconfig, "-p").output) if ldconfig else []
        usual = [folder for pattern in _SYSTEM for folder in self.host.glob(pattern)]
        return list(dict.fromkeys([*cached, *usual]))

    @cached_property
    def toolkit_roots(self) -> list[str]:
        """The toolkit that nbkit would choose for this torch comes first."""
        chosen = [vendor.toolkit_on(self.machine) for vendor in VENDORS.values()]
        roots = [kit.root for kit in [*chosen, *self.machine.toolkits] if kit and kit.root]
        places = [place for component in components() for place in component.places]
        roots += [root for place in places for root in self._glob(place)]
        return [root for root in dict.fromkeys(roots) if root not in ("/", "/usr")]

    def script_for(self, folder: str, variable: str) -> str | None:
        """The vendor's script that, when it is tried, puts `folder` on the path in `variable`."""
        scripts = []
        for root in self.toolkit_roots:
            if folder.startswith(f"{root}/"):
                above = [*Path(folder).parents][: folder.count("/") - root.count("/") + 1]
                scripts += [f"{parent}/{name}" for parent in above for name in _SCRIPTS]
        for script in filter(self.host.exists, dict.fromkeys(scripts)):
            said = ask(self.host, "printenv", variable, activation=f"source {shlex.quote(script)}")
            path = said.output.strip().rpartition("\n")[2].split(":")
            if self.host.resolve(folder) in map(self.host.resolve, filter(None, path)):
                return script
        return None

    def modules(self, name: str, folders: list[str]) -> list[str]:
        """What `import name` could be in each of `folders`: a package's folder, or a file."""
        found = []
        for folder in dict.fromkeys(folders):
            if self.host.exists(f"{folder}/{name}/__init__.py"):
                found.append(f"{folder}/{name}")
            for pattern in (f"{name}.so", f"{name}.*.so", f"{name}.py"):
                found += self.host.glob(pattern, folder)
        return found

    def toolkit_python_folders(self) -> list[str]:
        patterns = ("python/site-packages", "*/python/site-packages")
        return [f for root in self.toolkit_roots for p in patterns for f in self.host.glob(p, root)]

    def other_python_folders(self) -> list[str]:
        found = [f for place in _OTHER_PYTHONS for f in self._glob(f"{place}/*-packages")]
        return [folder for folder in map(os.path.abspath, found) if folder not in self.python_path]

    def _glob(self, pattern: str) -> list[str]:
        if pattern.startswith("~/"):
            return self.host.glob(pattern[2:], self.host.env.get("HOME", "/"))
        return self.host.glob(pattern)

    def owner(self, path: str) -> Distribution | None:
        """The distribution that installed a file or a package's folder, in any Python here."""
        site, separator, inside = os.path.normpath(path).rpartition("-packages/")
        if not separator:
            return None
        for info in map(Path, self.host.glob("*.dist-info", f"{site}-packages")):
            record = "\n" + (self.host.read(f"{info}/RECORD") or "")
            if f"\n{inside}," in record or f"\n{inside}/" in record:
                return self._distribution(info)
        return None

    def provider(self, module: str | None) -> Distribution | None:
        """The distribution that this Python imports `module` from."""
        found = self.modules(module, self.python_path) if module else []
        return self.owner(found[0]) if found else None

    def _distribution(self, info: Path) -> Distribution:
        requirements = []
        for line in re.findall(r"(?m)^Requires-Dist: (.+)", metadata_of(info, self.host.read)):
            try:
                requirements.append(Requirement(line))
            except InvalidRequirement:
                continue  # old releases have some that today's pip refuses too
        name = canonicalize_name(info.stem.partition("-")[0])
        return Distribution(name, version_of(info, self.host.read), tuple(requirements))
