"""Which wheels are taken for a machine. The running Python's own tags are the reference."""

import pytest
from packaging.tags import sys_tags

from nbkit import NbkitError
from nbkit.host import Host
from nbkit.install.wheels import Wheel
from support.machines import machine

CENTOS_7 = {"python": "3.11.9", "glibc": "2.17"}


def fits(tag, found):
    try:
        Wheel.parse(f"/wheels/a-1.0-{tag}.whl").require_fit(found)
    except NbkitError as refusal:
        return {"wheel-does-not-fit": False}[refusal.finding.code]
    return True


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64", True),
        ("cp311-cp311-manylinux1_x86_64", True),
        ("cp311-cp311-linux_x86_64", True),
        ("cp38-abi3-manylinux2010_x86_64", True),
        ("py2.py3-none-any", True),
        ("cp311-cp311-macosx_10_9_x86_64", False),
        ("cp311-cp311-musllinux_1_2_x86_64", False),
        ("cp311-cp311-manylinux_2_39_x86_64", False),
        ("cp313-abi3-manylinux2014_x86_64", False),
        ("cp310-cp310-manylinux2014_x86_64", False),
        ("cp311-cp311-manylinux2014_aarch64", False),
        ("cp311-cp311-win_amd64", False),
        ("py2-none-any", False),
    ],
)
def test_a_wheel_must_fit_the_python_the_processor_and_the_c_library(tag, expected):
    assert fits(tag, machine(**CENTOS_7)) == expected


def test_a_linux_without_glibc_takes_musl_wheels_only():
    alpine = machine(python="3.11.9", glibc=None)
    assert fits("cp311-cp311-musllinux_1_2_x86_64", alpine)
    assert not fits("cp311-cp311-manylinux2014_x86_64", alpine)


def test_what_this_python_takes_fits_this_machine():
    system = Host().system()
    if not system.glibc:
        pytest.skip("this is not a Linux with glibc")
    here = machine(python=Host().python().version, glibc=system.glibc, arch=system.arch)
    assert [tag for tag in list(sys_tags())[::17] if not fits(tag, here)] == []


@pytest.mark.parametrize("version", ["2.5.1+das.opt1.dtk24.04", "2.1.0+das1.0+git00661e0.dtk2404"])
def test_a_vendors_version_stays_as_it_was_spelled(version):
    address = f"https://vendor.example/Torch_X-{version.replace('+', '%2B')}-py3-none-any.whl?k=1"
    wheel = Wheel.parse(address)
    assert (wheel.name, wheel.version) == ("torch-x", version)


@pytest.mark.parametrize("name", ["torch.whl", "torch-2.0.tar.gz", "torch-x-py3-none-any.whl"])
def test_a_file_that_is_not_named_like_a_wheel_is_refused(name):
    with pytest.raises(NbkitError, match="not named like a wheel"):
        Wheel.find(name)
