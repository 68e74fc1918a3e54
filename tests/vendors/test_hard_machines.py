"""Machines that are easily misread: what is seen on each, and what is planned."""

import json

import pytest

from nbkit import NbkitError
from nbkit.doctor import symptoms
from nbkit.host import Outcome
from nbkit.machine import DeviceChoice
from nbkit.survey import absent, select
from support import shared
from support.machines import ascend, colab, machine, radeon, rocminfo
from support.plans import plan, requirements

ASCEND_950 = """\
| npu-smi 26.0.rc1            Version: 26.0.rc1                                |
| NPU ID | Name        | Health       | Power(W)  Temp(C)  Hugepages-Usage(page) |
|        |             | Bus-Id       | NPU Util(%) Memory-Usage(MB) HBM-Usage(MB) |
| 4      | Ascend950DT | OK           | 190.0     40       0     / 0             |
|        |             | NA           | 7         0 / 0    65000/ 98304          |
| NPU ID | Process id  | Process name | Process memory(MB)                       |
| 4      | 9500        | python3      | 120                                      |
"""
ORIN = "name, driver_version, compute_cap, memory.total [MiB]\nOrin (nvgpu), 540.3.0, 8.7, [N/A]\n"
WSL = Outcome(1, "WSL environment detected.\nhsa_init Failed, possibly no supported GPU devices")
HY_SMI = "DCU  Temp  VRAM%  DCU%\n0  49.0C  0%  0%\n1  50.0C  0%  0%\n"
NO_MODULE = Outcome(1, "ROCk module is NOT loaded, possibly no GPU devices")


def outcome_of(found, **options):
    """All that the user is told."""
    try:
        planned = plan(found, **options)
    except NbkitError as refusal:
        return str(refusal)
    said = [*requirements(planned), *(step.reason for step in planned.steps), *planned.notes]
    return " ".join([*said, str(planned.selection.passed_over or "")])


def test_an_ascend_950s_table_has_a_column_more():
    found = ascend(programs={"npu-smi": ASCEND_950})

    (chip,) = found.devices
    assert (chip.name, chip.arch, chip.memory_mib) == ("Ascend950DT", "950", 98304)
    assert "Which torch_npu suits an Ascend 950 is unverified" in outcome_of(found)


@pytest.mark.parametrize(
    "facts",
    [
        {"programs": {"nvidia-smi": ORIN}},
        {"programs": {"nvidia-smi": ORIN.replace("8.7", "[N/A]")}},
        {"files": {"/proc/device-tree/compatible": "nvidia,p3668\0nvidia,tegra194\0"}},
    ],
)
def test_a_jetson_needs_nvidias_own_wheel(facts):
    def jetson(torch=None):
        packages = {"torch": torch} if torch else {}
        return machine(arch="aarch64", packages=packages, cuda="12.6", **facts)

    def codes(found):
        return [finding.code for finding in symptoms.of(found)]

    nvidias, pytorchs = jetson("2.5.0a0+872d972e41.nv24.08"), jetson("2.13.0+cu126")
    for found in (jetson(), pytorchs):
        with pytest.raises(NbkitError, match=r"JetPack.*--wheel"):
            plan(found)
    assert not plan(nvidias).changes_stack
    assert not plan(pytorchs, works=True).changes_stack
    assert plan(jetson(), "cpu").torch == "2.13.0"
    assert "torch-does-not-fit" in set(codes(pytorchs)) - set(codes(nvidias))


@pytest.mark.parametrize(
    ("arch", "wanted"),
    [("gfx900", "2.9.1+rocm6.3"), ("gfx906", "2.9.1+rocm6.3"), ("gfx1103", "2.13.0+rocm7.2")],
)
def test_a_gpu_at_the_edge_of_rocms_support_gets_a_build_and_a_caveat(arch, wanted):
    planned = plan(radeon(arch))

    assert requirements(planned)[0] == f"torch=={wanted}"
    assert "supports is unverified" in " ".join(planned.notes)


def test_gfx1103_depends_on_the_release_of_torch():
    assert "no kernels for" in outcome_of(radeon("gfx1103"), torch="2.12")


@pytest.mark.parametrize(
    ("arch", "override"),
    [("gfx1031", "10.3.0"), ("gfx1152", "11.5.0"), ("gfx90c", "9.0.0"), ("gfx1010", None)],
)
def test_an_override_is_suggested_only_within_the_gpus_family(arch, override):
    said = outcome_of(radeon(arch), device="rocm")

    assert f"HSA_OVERRIDE_GFX_VERSION={override}" in said if override else "HSA_" not in said
    if override:  # and it then works
        overridden = radeon(arch, variables={"HSA_OVERRIDE_GFX_VERSION": override})
        assert "+rocm" in requirements(plan(overridden, "rocm"))[0]


def test_rocm_under_wsl_is_told_its_variable_and_the_windows_driver():
    found = machine(programs={"rocminfo": WSL})

    assert plan(found).selection.kind == "cpu"
    assert "HSA_ENABLE_DXG_DETECTION=1" in outcome_of(found)
    assert "Windows driver" in outcome_of(found, device="rocm")
    assert "+rocm" in outcome_of(found, device="rocm", arch="gfx1100")


@pytest.mark.parametrize("smi", ["hy-smi", "/opt/hyhal/bin/hy-smi"])
@pytest.mark.parametrize("failure", [NO_MODULE, Outcome(127, "libhsa.so: cannot open")])
def test_hy_smi_outranks_another_vendors_rocminfo(smi, failure):
    amds_smi = Outcome(1, "ROCm System Management Interface\nDriver not initialized")
    programs = {"rocminfo": failure, smi: HY_SMI, "rocm-smi": amds_smi}

    found = machine(programs=programs, files={"/dev/kfd": ""})

    assert ([device.kind for device in found.devices], found.findings) == (["dcu", "dcu"], ())


def test_dtks_own_rocminfo_is_asked_when_the_one_on_the_path_fails():
    programs = {"rocminfo": NO_MODULE, "/opt/dtk/bin/rocminfo": rocminfo("hygon", "gfx928")}
    found = machine(programs=programs, files={"/dev/kfd": "", "/opt/dtk/env.sh": ""})
    assert [(device.kind, device.arch) for device in found.devices] == [("dcu", "gfx928")]


def test_hy_smi_does_not_hide_that_the_device_cannot_be_opened():
    denied = Outcome(1, "Unable to open /dev/kfd read-write: Permission denied")
    found = machine(programs={"rocminfo": denied, "hy-smi": HY_SMI})
    assert [finding.code for finding in found.findings] == ["device-access-denied"]


@pytest.mark.parametrize(
    ("tool", "kind", "arch", "wanted"),
    [
        ("npu-smi", "npu", "950", "torch_npu=="),
        ("nvidia-smi", "cuda", "sm_120", "+cu130"),
        ("rocminfo", "rocm", "gfx942", "+rocm7.2"),
        ("efsmi", "gcu", None, "paddle-custom-gcu"),
    ],
)
def test_a_table_that_cannot_be_read_is_called_that_and_the_user_can_go_on(
    tool, kind, arch, wanted
):
    found = ascend(arch="x86_64", programs={tool: "Devices\n  0: a new one, healthy"})

    refusal, going_on = outcome_of(found), outcome_of(found, device=kind, arch=arch)

    assert f"cannot read what {tool} prints" in refusal
    assert "driver" not in refusal
    assert wanted in going_on
    assert f"cannot read what {tool} prints" in going_on
    assert select(found, DeviceChoice(kind)).devices


def test_a_tool_that_fails_still_points_to_the_driver():
    found = ascend(programs={"npu-smi": Outcome(1, "internal error")})
    assert "fix the driver" in outcome_of(found, device="npu")


def test_each_absent_vendor_has_its_reason():
    reasons = absent(colab(programs={"rocminfo": WSL}))

    assert set(reasons) == {"dcu", "npu", "gcu", "rocm"}
    assert reasons["npu"] == "No Ascend NPU: there is no npu-smi or /dev/davinci0 here."
    assert "WSL" in reasons["rocm"]


PUBLIC = {  # the tool, its exit status, and words of the right outcome
    "ascend-950pr.txt": ("npu-smi", 0, "torch_npu=="),
    "jetson-orin-query.txt": ("nvidia-smi", 0, "JetPack"),
    "rocminfo-vega-gfx900.txt": ("rocminfo", 0, "+rocm6.3"),
    "rocminfo-780m-gfx1103.txt": ("rocminfo", 0, "torch==2.13.0+rocm7.2"),
    "rocminfo-wsl-dxg.txt": ("rocminfo", 1, "Windows driver"),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_reports(name):
    expected = json.loads(shared("faults/expected.json").read_text())["tools"][name]
    tool, status, words = PUBLIC[name]
    programs = {tool: Outcome(status, shared(f"faults/tools/{name}").read_text())}

    found = ascend(arch="x86_64" if tool == "rocminfo" else "aarch64", programs=programs)

    said, first = outcome_of(found), next(iter(found.devices), None)
    assert all(word in said for word in [words, *expected.get("must_contain", [])])
    assert not any(word in said for word in expected.get("must_not_contain", []))
    if isinstance(expected["reading"], dict):
        read = {
            "names": [device.name for device in found.devices],
            "memory_mib": [device.memory_mib for device in found.devices],
            **{"arch": first.arch, "family": first.arch, "driver": first.driver},
        }
        assert {fact: read[fact] for fact in expected["reading"]} == expected["reading"]


def test_a_jetsons_plain_table():
    table = shared("faults/tools/jetson-orin.txt").read_text()
    assert "JetPack" in outcome_of(machine(arch="aarch64", programs={"nvidia-smi": table}))
