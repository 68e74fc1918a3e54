"""The kernel sources, built in ways that a user's machine would not: emulated, for other
processors, and with sanitizers."""

import ctypes
import re
import shutil
import struct
import subprocess
from pathlib import Path

import torch

from nbkit.backends.families.training import Training
from nbkit.backends.library import Library
from nbkit.ext.recipe import CPU_FLAGS, SOURCES, TRAINING
from nbkit.ext.sources import sources_of
from support import ROOT, need
from support.build_cache import compiled

CPU = torch.device("cpu")
EMULATOR = ROOT / "tests/emulator"
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "--param=asan-stack=0"]
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Werror"]


def compile_cpu(output, *flags, compiler="g++", variant=TRAINING):
    sources = [SOURCES / unit for unit in variant.units("cpu")]
    command = [need(compiler), *STRICT, *CPU_FLAGS, *variant.defines, *sources, *flags]
    return _build(output, command, SOURCES, variant.units("cpu"))


def compile_emulated(output, *flags, sources=SOURCES, variant=TRAINING, lanes=None):
    """As CUDA; or, given `lanes` (32 or 64), as HIP with warps of so many."""
    flags = [*flags, "-D__HIP__", f"-DEMULATOR_LANES={lanes}"] if lanes else flags
    command = [need("g++"), *STRICT, "-Wno-unknown-pragmas", "-Wno-clobbered", "-O1", *flags]
    command += ["-fno-strict-aliasing", "-fcf-protection=none", "-shared", "-fPIC", f"-I{EMULATOR}"]
    command += [*variant.defines, "-x", "c++", *(sources / unit for unit in variant.units("gpu"))]
    return _build(output, command, sources, variant.units("gpu"))


def _build(output, command, sources, units):
    """With an `output`, a copy there, which has its own global variables once it is loaded."""
    inputs = [*(sources / name for name in sources_of(units)), *EMULATOR.rglob("*.h")]
    inputs += [word for word in command if isinstance(word, Path)]
    shared = compiled(command, sorted(inputs, key=lambda file: file.parts[-2:]), [sources, ROOT])
    return shared if output is None else Path(shutil.copy(shared, output))


def with_fault(tmp_path, file, right, wrong):
    sources = shutil.copytree(SOURCES, tmp_path / "csrc")
    text = (sources / file).read_text()
    assert right in text
    (sources / file).write_text(text.replace(right, wrong))
    return sources


class Emulated(Training):
    def __init__(self, library):
        super().__init__(CPU, library=Library(library, "cuda", CPU))
        self.reverse = self.library._library.emulator_reverse


def _field_types(structure):
    for _, kind in structure._fields_:
        yield from _field_types(kind) if hasattr(kind, "_fields_") else [kind]


class UnderQemu(Library):
    """Sends each call, with the memory that it names, to tests/emulator/one_call.cpp."""

    def __init__(self, folder, variant=TRAINING):
        self.device, self.name, self.is_for_cpu = CPU, "native-aarch64", True
        text = "".join(sources_of(variant.units("cpu")).values())
        self._kernels = re.findall(r"int (nb_\w+)\([^)]*\) {", text)
        listed = "".join(f"KERNEL({name})" for name in self._kernels)
        extra = [EMULATOR / "one_call.cpp", f"-I{SOURCES}", f"-DKERNELS={listed}", "-static"]
        program = compile_cpu(
            folder / "one_call", *extra, compiler="aarch64-linux-gnu-g++", variant=variant
        )
        self._command = [need("qemu-aarch64"), program]
        self._memory = {}

    def exports(self, primitive):
        return f"nb_{primitive}" in self._kernels

    def address(self, tensor):
        if tensor is not None:
            storage = tensor.untyped_storage()
            self._memory[storage.data_ptr()] = storage.nbytes()
        return super().address(tensor)

    def call(self, name, arguments):
        memory, self._memory = self._memory, {}
        image, places = b"", {}
        for address, size in memory.items():
            places[address] = len(image)
            image += ctypes.string_at(address, size).ljust(-(-size // 8) * 8, b"\0")
        words = memoryview(bytes(arguments)).cast("q")
        message = [len(words)]
        for kind, word in zip(_field_types(type(arguments)), words):
            is_address = kind is ctypes.c_void_p and word
            start = max(a for a in memory if a <= word) if is_address else None
            message += [0, word] if start is None else [1, places[start] + word - start]
        request = struct.pack(f"{len(message) + 1}q", *message, len(image)) + image
        reply = subprocess.check_output([*self._command, name], input=request)
        assert len(reply) == len(image)
        for address, size in memory.items():
            ctypes.memmove(address, reply[places[address] :], size)
