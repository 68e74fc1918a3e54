"""CUDA with no toolkit, through the NVRTC that torch ships. csrc/nvrtc/ says how it launches."""

from __future__ import annotations

import ctypes
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nbkit.ext.sources import Variant, sources_of
from nbkit.ext.toolchains.contract import Recipe, log
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.vendors import cpu

IMAGE = "device.bin"  # runtime.cpp embeds it
LAUNCHERS = "nvrtc/launchers.cpp"
INCLUDE = "-Icsrc/nvrtc"
FLAGS = ["-std=c++17", "-default-device"]
# The sources include these, and csrc/nvrtc/cuda_runtime.h has what little they use of them.
EMPTY_HEADERS = ("cstdint", "math.h", "string.h")


def recipe(target: Target, host: Host, variant: Variant, library: str) -> Recipe:
    units = variant.units("gpu")
    sources = sources_of([*units, "nvrtc/runtime.cpp"])
    return Recipe(
        target,
        variant,
        {**sources, LAUNCHERS: f'#include "../{units[0]}"\n'},
        cpu.compiler(host),
        # Optimising would spend its time on the kernels' stubs, and might merge them.
        host_flags=["-O0", INCLUDE, *variant.defines],
        link_flags=["-ldl", "-lpthread"],
        device_compiler=library,
        device_flags=[*FLAGS, *variant.defines],
    )


def is_used_by(recipe: Recipe) -> bool:
    return INCLUDE in recipe.host_flags


def compile_device(recipe: Recipe) -> list[str]:
    (unit,), library = Path("csrc").glob("*/*.cu"), str(recipe.device_compiler)
    compiler = Nvrtc(library)
    flags = [f"-arch={code_for(recipe.target.arch, compiler.levels())}", *recipe.device_flags]
    log(shlex.join([library, *flags, str(unit)]))
    image, said = compiler.compile(unit, flags)
    log(said)
    Path(IMAGE).write_bytes(image)
    return []


def code_for(arch: str, known: list[int]) -> str:
    """Machine code for `arch`; for a GPU newer than the compiler, PTX that the driver compiles."""
    level = int(arch.removeprefix("sm_"))
    older = [other for other in known if other < level]
    # A GPU that is too old for the compiler is refused in its own words.
    return arch if level in known or not older else f"compute_{max(older)}"


class Nvrtc:
    def __init__(self, library: str) -> None:
        # It opens this by name, and in a wheel that folder is on no search path.
        for builtins in Path(library).parent.glob("libnvrtc-builtins.so.*"):
            with suppress(OSError):  # another version's
                ctypes.CDLL(str(builtins))
        self._library = ctypes.CDLL(library)
        self._library.nvrtcGetErrorString.restype = ctypes.c_char_p

    def levels(self) -> list[int]:
        count = ctypes.c_int()
        self._call("GetNumSupportedArchs", ctypes.byref(count))
        levels = (ctypes.c_int * count.value)()
        self._call("GetSupportedArchs", levels)
        return list(levels)

    def compile(self, unit: Path, flags: list[str]) -> tuple[bytes, str]:
        """The machine code or PTX of a file in csrc/gpu/, and the compiler's messages."""
        program, names = ctypes.c_void_p(), _strings(EMPTY_HEADERS)
        texts = _strings([""] * len(names))
        source = unit.read_bytes(), bytes(unit)
        self._call("CreateProgram", ctypes.byref(program), *source, len(names), texts, names)
        try:
            options = _strings([*flags, f"-I{unit.parent}", f"-I{unit.parent.with_name('nvrtc')}"])
            status = self._library.nvrtcCompileProgram(program, len(options), options)
            said = self._output("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
            if status:
                raise RuntimeError(f"NVRTC failed, {self._describe(status)}\n{said}")
            return self._output("CUBIN", program) or self._output("PTX", program), said
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def _output(self, what: str, program: ctypes.c_void_p) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"Get{what}Size", program, ctypes.byref(size))
        if not size.value:
            return b""
        output = ctypes.create_string_buffer(size.value)
        self._call(f"Get{what}", program, output)
        return output.raw

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"nvrtc{name}")(*arguments):
            raise RuntimeError(f"nvrtc{name} failed, {self._describe(status)}")

    def _describe(self, status: int) -> str:
        return str(self._library.nvrtcGetErrorString(status).decode())


def _strings(words: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(words))(*(word.encode() for word in words))
