"""A symbol, or a symbol version such as GLIBC_2.29, that a library needs and did not get."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nbkit.display.message import command, message
from nbkit.doctor.clues.clue import Clue
from nbkit.doctor.remedies import TORCH_COMPANIONS, to_replace
from nbkit.doctor.search import Search
from nbkit.doctor.trace import Trace, package_of
from nbkit.errors import Finding
from nbkit.host import elf
from nbkit.machine import Machine, numbers
from nbkit.survey import PYG_COMPANIONS
from nbkit.vendors import plugins
from nbkit.vendors.known import LIBRARY, doubted

_SYMBOL = (
    rf"{LIBRARY}: (undefined symbol|symbol(?= \S+ version \S+ not defined))(:? (?P<symbol>\w+))?"
    r"(,? version (?P<version>[\w.+-]*\w))?"
)
_VERSION = (
    rf"({LIBRARY}: )?version .(?P<version>[\w.+-]+)' not found( \(required by (?P<by>[^)]+))?"
)
_OF_TORCH = re.compile(r"_Z[A-Z]*(2at|3c10|5torch|6caffe2)|aoti_torch_|torch_")  # its namespaces
_ANOTHER_COPY = (
    "Before Python starts, take the other copy's folder (often a CUDA toolkit's lib64) out of "
    "LD_LIBRARY_PATH, or put the package's own (such as site-packages/nvidia/NAME/lib) first."
)


def find(trace: Trace) -> Iterator[Clue]:
    for line, found in trace.matches(_VERSION):
        yield MissingVersion(line, found["by"] or "", found["version"], found["library"] or "")
    for line, found in trace.matches(_SYMBOL):
        yield MissingSymbol(line, found["library"], found["symbol"] or "", found["version"])


@dataclass(frozen=True)
class MissingSymbol(Clue):
    file: str  # that needs it
    symbol: str
    version: str | None

    @property
    def hint(self) -> str:
        if self._is_shadowed:
            return (
                "Another copy of a library was loaded in place of the one that the package needs."
            )
        if _OF_TORCH.match(self.symbol):
            return f"{_package(self.file) or 'A compiled extension'} was built for another torch."
        name = posixpath.basename(self.file)
        return f"{name} was built for another version of a library than the one that was loaded."

    @property
    def _is_shadowed(self) -> bool:
        """torch and NVIDIA's wheels come with all that they need."""
        return bool(self.version or re.search(r"/(torch/lib|nvidia)/", self.file))

    def investigate(self, search: Search) -> Finding | None:
        library = elf.read(self.file)
        if library is None or (_OF_TORCH.match(self.symbol) and not self._is_shadowed):
            return None  # such an extension gets the torch that Python has imported
        for name in library.needs:
            loaded = search.loaded(name, library)
            if loaded and self.symbol in loaded.defined and not self.version:
                return Finding(
                    "library-shadowed",
                    f"Here the loader takes a {name} that has the symbol. So the program that "
                    "failed had another LD_LIBRARY_PATH, or had already loaded another copy.",
                    f"Import {_package(self.file) or 'that package'} before any other package, in "
                    "a Python that has this one's environment.",
                    {"error": self.line, "found": loaded.path},
                )
            if loaded and (finding := _shadowed(self.line, self.symbol, loaded, search)):
                return finding
        return None

    def infer(self, machine: Machine, search: Search | None) -> Finding:
        package = _package(self.file)
        evidence = {"error": self.line, **(_how_built(self.file, search) if search else {})}
        if self._is_shadowed:
            return _probably_shadowed(self.hint, evidence, machine)
        if not _OF_TORCH.match(self.symbol) and package not in plugins():
            return Finding("symbol-missing", self.hint, to_replace(package, machine), evidence)
        if torch := machine.packages.get("torch"):
            evidence["torch here"] = f"{torch}, built for {machine.torch_build}"
        code = "extension-mismatch"
        if package in plugins():
            code = "plugin-mismatch"
        elif package in TORCH_COMPANIONS:
            code = "companion-mismatch"
        return Finding(code, self.hint, to_replace(package, machine), evidence)


@dataclass(frozen=True)
class MissingVersion(Clue):
    file: str  # that needs it
    version: str
    library: str  # that was loaded, and lacks it

    @property
    def _code(self) -> str:
        if self.version.startswith("GLIBC_"):
            return "glibc-too-old"
        is_cxx = self.version.startswith(("GLIBCXX_", "CXXABI_"))
        return "libstdcxx-too-old" if is_cxx else "library-shadowed"

    @property
    def hint(self) -> str:
        name = "glibc" if self._code == "glibc-too-old" else posixpath.basename(self.library)
        user = _package(self.file) or "a package"
        return f"The {name or 'library'} that was loaded is older than {user} needs."

    def investigate(self, search: Search) -> Finding | None:
        loaded = elf.read(self.library)
        if loaded is None or self._code == "glibc-too-old":  # no other glibc can be loaded
            return None
        finding = _shadowed(self.line, self.version, loaded, search)
        return finding and replace(finding, code=self._code)

    def infer(self, machine: Machine, search: Search | None) -> Finding:
        evidence = {"error": self.line, **(_how_built(self.file, search) if search else {})}
        rebuild = to_replace(_package(self.file), machine)
        if self._code == "library-shadowed":
            return _probably_shadowed(self.hint, evidence, machine)
        if self._code == "libstdcxx-too-old":
            remedy = message(
                "In conda, run {}. Before Python starts, put the folder of the newer libstdc++ "
                "(conda's lib, or a newer GCC's lib64) first on LD_LIBRARY_PATH. Or replace the "
                "package. {}",
                command("install -c conda-forge libstdcxx-ng", "conda"),
                rebuild,
            )
            return Finding(self._code, self.hint, remedy, evidence)
        glibc = machine.system.glibc
        remedy = message("{} An older release of it, or a newer system, may serve too.", rebuild)
        finding = Finding(self._code, self.hint, remedy, {**evidence, "glibc": glibc or "none"})
        is_new_enough = glibc and numbers(glibc) >= numbers(self.version) > ()
        return doubted(finding, f"glibc is {glibc}") if is_new_enough else finding


def _package(file: str) -> str | None:
    """Those that nbkit knows are found outside site-packages too."""
    known = (*PYG_COMPANIONS, *TORCH_COMPANIONS, *plugins(), "dgl")
    return package_of(file) or next(
        (name for name in known if re.search(rf"{name}(/|\.so)", file)), None
    )


def _shadowed(line: str, symbol: str, loaded: elf.SharedLibrary, search: Search) -> Finding | None:
    """If `loaded` lacks the symbol, and another copy of that library has it."""
    name = posixpath.basename(loaded.path)
    good = next((copy for copy in search.copies(name) if symbol in copy.defined), None)
    if good is None or symbol in loaded.defined:
        return None
    evidence = {"error": line, "loaded": loaded.path, "has it": good.path}
    if owner := search.owner(good.path):
        evidence["has it"] += f", from {owner}"
    folder = posixpath.dirname(loaded.path)
    remedy = f"Before Python starts, run:\nexport LD_PRELOAD={shlex.quote(good.path)}"
    if folder in search.library_path:
        first = shlex.quote(posixpath.dirname(good.path))
        remedy = (
            f"LD_LIBRARY_PATH leads the loader to {folder}. Before Python starts, put the right "
            f'folder first:\nexport LD_LIBRARY_PATH={first}:"$LD_LIBRARY_PATH"'
        )
    summary = f"The loader takes a {name} that lacks {symbol}, though another copy here has it."
    return Finding("library-shadowed", summary, remedy, evidence)


def _probably_shadowed(summary: str, evidence: dict[str, str], machine: Machine) -> Finding:
    if path := machine.variables.get("LD_LIBRARY_PATH"):
        evidence = {**evidence, "LD_LIBRARY_PATH": path}
        return Finding("library-shadowed", summary, _ANOTHER_COPY, evidence)
    remedy = message(
        "LD_LIBRARY_PATH is not set here, so the copy may be another wheel's or conda's: "
        "{} lists wheels of the wrong version, and importing torch first loads its own. "
        "If it was set where the error arose: {}",
        command("check", "pip"),
        _ANOTHER_COPY,
    )
    return Finding("library-shadowed", summary, remedy, evidence)


def _how_built(file: str, search: Search) -> dict[str, str]:
    """The distribution of a file, and the torch and toolkit that it was built for."""
    owner, library = search.owner(file), elf.read(file)
    built_for = []
    if owner and (tagged := re.search(r"\+pt(\d)(\d+)", owner.version)):  # as PyG tags its wheels
        built_for.append("torch {}.{}".format(*tagged.groups()))
    elif owner and (torch := owner.requirement_on("torch")) and torch.specifier:
        built_for.append(str(torch))
    runtimes = {"libcudart": "CUDA", "libamdhip64": "HIP", "libgalaxyhip": "DTK's HIP"}
    for name in library.needs if library else ():
        stem, _, version = name.partition(".so")
        if stem in runtimes:
            built_for.append(f"{runtimes[stem]} {version.lstrip('.')}".strip())
    facts = {"package": str(owner or ""), "built for": ", ".join(built_for)}
    return {name: fact for name, fact in facts.items() if fact}
