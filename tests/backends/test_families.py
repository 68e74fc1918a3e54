"""What holds for every registered family. A new one is tested here with no change to this file."""

import ctypes
import re
import sys

import pytest
import torch

from nbkit.backends import abi, cases
from nbkit.backends.chooser import backend_for
from nbkit.backends.families import FAMILIES
from nbkit.ext.sources import SOURCES, variants_in
from support import need
from support.libraries import CPU
from support.operators import compiled

C_TYPES = {"int64_t": ctypes.c_int64, "uint64_t": ctypes.c_uint64, "double": ctypes.c_double}
HEADERS = [SOURCES / "abi.h", *SOURCES.glob("families/*.h")]
IN_C = dict(
    re.findall(
        r"struct (\w+) {(.*?)};", re.sub("//.*", "", "".join(h.read_text() for h in HEADERS)), re.S
    )
)
IN_PYTHON = {
    value.__name__: value
    for name, module in list(sys.modules.items())
    if name.startswith("nbkit.backends.")
    for value in vars(module).values()
    if isinstance(value, type) and issubclass(value, ctypes.Structure)
}


def libraries(folder):
    """Only float32 is in the quick tier."""
    return [
        pytest.param(
            FAMILIES[variant.family],
            getattr(torch, variant.dtype),
            id=str(variant),
            marks=[] if variant.dtype == "float32" else pytest.mark.slow,
        )
        for variant in variants_in(folder)
    ]


@pytest.mark.parametrize("name", sorted(IN_C))
def test_a_structure_has_its_headers_fields(name):
    expected = [
        (field, ctypes.c_void_p if pointer else C_TYPES.get(kind) or IN_PYTHON[kind])
        for kind, pointer, field in re.findall(r"(\w+)(\*?) (\w+);", IN_C[name])
    ]
    assert IN_PYTHON[name]._fields_ == expected


def test_a_misspelt_field_is_refused():
    with pytest.raises(AttributeError, match="weight"):
        abi.CSR(weight=8)


@pytest.mark.parametrize("family", FAMILIES.values())
def test_a_reference_in_each_dtype_agrees_with_float64(family):
    suite = family.suite()
    for dtype in family.dtypes or [torch.float32]:
        errors = dict(cases.errors(family(CPU, dtype), suite._replace(shapes=suite.shapes[:1])))
        assert max(errors.values()) <= cases.TOLERANCES[dtype], errors


@pytest.mark.parametrize(("family", "dtype"), libraries("cpu"))
def test_the_cpu_kernels_are_built_and_chosen(family, dtype):
    need("c++")
    assert backend_for(CPU, family, dtype).library.name == "native-cpu"  # so it passed its cases


@pytest.mark.parametrize(("family", "dtype"), libraries("gpu"))
def test_the_gpu_kernels_pass_in_the_emulator(tmp_path, family, dtype):
    backend = compiled(tmp_path, 64 if dtype is torch.bfloat16 else "cuda", family, dtype)
    errors = dict(cases.errors(backend))
    assert max(errors.values()) <= cases.TOLERANCES[dtype], errors
