"""Every kernel under the oldest g++ that nbkit supports, which is the stock compiler of RHEL 8."""

import pytest

from nbkit.backends.selfcheck import check_library
from nbkit.ext.builder import SelfCheck, build
from nbkit.ext.recipe import cpu_target, recipe_for
from nbkit.ext.sources import SOURCES, Variant, variants_in
from nbkit.ext.toolchains import nvrtc
from nbkit.ext.toolchains.cpu import CPU_FLAGS
from nbkit.host import Host
from nbkit.vendors import cpu
from support import here, shell, unavailable
from support.toolkits import TOOLKITS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gxx():
    found = next(TOOLKITS.glob(f"gxx-{cpu.OLDEST}/bin/*-conda-linux-gnu-g++"), None)
    return found or unavailable(f"there is no g++ {cpu.OLDEST} in {TOOLKITS}")


def one_of_each_family(folder):
    """The last dtype of a family is a 16-bit one, which has the most code."""
    return list({variant.family: variant for variant in variants_in(folder)}.values())


def assert_accepted(gxx, *words):
    done = shell(gxx, "-std=c++17", "-fsyntax-only", "-x", "c++", *words, cwd=SOURCES.parent)
    assert done.returncode == 0, done.stderr


def test_it_builds_through_torch_and_passes_the_self_check(gxx, monkeypatch):
    monkeypatch.setenv("CXX", str(gxx))

    result = here("build", "--device", "cpu")

    assert (result["compiler"], result["checked"], result["warnings"]) == (str(gxx), True, [])


def test_its_own_conversion_of_float16_passes_the_self_check(gxx, monkeypatch):
    monkeypatch.setenv("CXX", str(gxx))
    recipe = recipe_for(cpu_target(), Host(), Variant("edgewise", "float16"))
    assert build(recipe, Host(), check=SelfCheck(check_library)).checked


@pytest.mark.parametrize("variant", one_of_each_family("cpu"), ids=str)
def test_it_accepts_each_family_for_the_cpu(gxx, variant):
    units = [SOURCES / unit for unit in variant.units("cpu")]
    assert_accepted(gxx, *CPU_FLAGS, "-march=native", *variant.defines, *units)


@pytest.mark.parametrize("variant", one_of_each_family("gpu"), ids=str)
def test_it_accepts_each_familys_host_code_for_nvrtc(gxx, variant):
    units = [SOURCES / unit for unit in variant.units("gpu")]
    assert_accepted(gxx, nvrtc.INCLUDE, *variant.defines, *units)


def test_it_accepts_the_runtime_for_nvrtc(gxx):
    assert_accepted(gxx, nvrtc.INCLUDE, SOURCES / "nvrtc/runtime.cpp")
