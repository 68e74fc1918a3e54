"""Read the user's files, and tell from their language what to build them for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nbkit.display.message import any_of, message
from nbkit.errors import error
from nbkit.ext.recipe import cpu_target
from nbkit.ext.toolchains import DRIVERS, TOOLCHAINS, cuda, hip
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.survey import kinds_here, select, survey, target_for
from nbkit.vendors import VENDORS

SUFFIXES = (".hip", ".cu", ".cpp", ".cc", ".cxx")
HIP = tuple(kind for kind in VENDORS if TOOLCHAINS.get(kind) is hip.TOOLCHAIN)
CUDA = tuple(kind for kind in VENDORS if TOOLCHAINS.get(kind) is cuda.TOOLCHAIN)

_COMMENT_OR_TEXT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')""", re.S
)


@dataclass(frozen=True)
class Source:
    path: Path
    code: str  # without its comments

    @classmethod
    def read(cls, name: str) -> Source:
        path = Path(name).expanduser().absolute()
        if path.suffix not in SUFFIXES:
            remedy = f"Name files that end in {', '.join(SUFFIXES)}. Headers are found through -I."
            raise error("bad-option", f"{name} is not a HIP, CUDA or C++ source.", remedy)
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as failure:
            summary = f"{name} cannot be read: {failure.strerror}."
            raise error("bad-option", summary, "Check the path.") from None
        return cls(path, _COMMENT_OR_TEXT.sub(lambda found: found[1] or " ", text))

    @property
    def kinds(self) -> tuple[str, ...]:
        """The devices that it is written for; none for plain C++. Guides put HIP in .cpp files."""
        headers = "\n".join(re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)', self.code, re.M))
        hip = HIP if self.path.suffix == ".hip" or re.search("^hip/", headers, re.M) else ()
        cuda = CUDA if re.search(r"^cuda(_\w+)?\.h$|^cuda/", headers, re.M) else ()
        # nvcc includes its runtime's header unasked, and hipcc does not.
        looks_like_cuda = self.path.suffix == ".cu" or re.search(r"\b__global__\b", self.code)
        return (*cuda, *hip) or (CUDA if looks_like_cuda else ())


def target_by_language(
    host: Host, sources: Sequence[Source], choice: DeviceChoice, arch: str | None
) -> tuple[Target, bool]:
    """What to build for, and whether such a device is here. The language decides, not the GPU."""
    written = [source for source in sources if source.kinds]
    kinds = [kind for kind in VENDORS if all(kind in source.kinds for source in written)]
    if not kinds:
        summary = "Some of these files are HIP and some are CUDA."
        raise error("bad-option", summary, "Build them apart, or write them in one language.")
    if not written and not arch and choice.kind in ("auto", "cpu"):
        return cpu_target(), True
    machine = survey(host, compilers=False)
    if choice.kind == "auto" and not arch:
        here = kinds_here(machine)
        choice = DeviceChoice(next((kind for kind in here if kind in kinds), kinds[-1]))
    selection = select(machine, choice, device_needed=False, arch=arch)
    if selection.kind not in DRIVERS:
        summary = f"nbkit builds HIP, CUDA and C++, and none of those runs on {selection.kind}."
        raise error("bad-option", summary, message("Use {}.", any_of("device", DRIVERS)))
    if selection.kind not in kinds:
        misfit = next(source for source in written if selection.kind not in source.kinds)
        language = "HIP" if HIP[0] in misfit.kinds else "CUDA"
        raise error(
            "bad-option",
            f"{misfit.path.name} is {language}, which does not run on {selection.kind}.",
            message(
                "Use {}. HIP is known by `#include <hip/hip_runtime.h>`.",
                any_of("device", kinds),
            ),
        )
    target = target_for(machine, selection, arch)
    return target, any(gpu.arch in (target.arch, None) for gpu in selection.devices)
