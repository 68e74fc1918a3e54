"""backends/abi.py says what the C headers say, and the self-check covers every family."""

import ctypes
import re

import pytest

from nbkit.backends import abi, cases
from nbkit.ext.sources import FAMILIES, SOURCES

C_TYPES = {"int64_t": ctypes.c_int64, "uint64_t": ctypes.c_uint64, "double": ctypes.c_double}
HEADERS = re.sub(
    "//.*", "", (SOURCES / "abi.h").read_text() + (SOURCES / "operators.h").read_text()
)
STRUCTURES = dict(re.findall(r"struct (\w+) {(.*?)};", HEADERS, re.DOTALL))


@pytest.mark.parametrize("name", sorted(STRUCTURES.keys() - {"Float16", "Bfloat16"}))
def test_a_structure_has_its_headers_fields(name):
    expected = [
        (field, ctypes.c_void_p if pointer else C_TYPES.get(kind) or getattr(abi, kind))
        for kind, pointer, field in re.findall(r"(\w+)(\*?) (\w+);", STRUCTURES[name])
    ]
    assert getattr(abi, name)._fields_ == expected


def test_a_misspelt_field_is_refused():
    with pytest.raises(AttributeError, match="weight"):
        abi.Csr(weight=8)


def test_every_family_has_a_self_check():
    assert cases.SUITES.keys() == FAMILIES.keys()
