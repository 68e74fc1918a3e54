"""Reading a machine."""

import json
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError
from nbkit.host import Host, Outcome
from nbkit.machine import DeviceChoice, Machine
from nbkit.survey import select, survey
from nbkit.vendors import tools
from support import ROOT, script
from support.machines import (
    EFSMI,
    NPU_SMI,
    RADEON,
    SimulatedHost,
    ascend,
    dcu,
    gcu,
    kaggle,
    machine,
    on_the_bus,
    rocminfo,
    smi_table,
)


def test_this_machine_is_read_as_torch_reads_it():
    found = survey(Host())

    assert torch.__version__.startswith(found.packages["torch"].split("+")[0])
    assert (found.torch_build == "cpu") == (not torch.version.cuda and not torch.version.hip)
    assert json.loads(json.dumps(found.to_json()))["format"] == 1


@pytest.mark.parametrize(
    ("source", "build"),
    [
        ("cuda: Optional[str] = '12.8'\nhip: Optional[str] = None", "cu128"),
        ("cuda = '11.8'\nhip = None", "cu118"),
        ("cuda = None\nhip = '6.4.43482-0f2d60242'", "rocm6.4"),
        ("__version__ = '2.13.0+cpu'\ncuda = None", "cpu"),
    ],
)
def test_the_build_is_read_without_importing_torch(monkeypatch, source, build):
    monkeypatch.setattr(Host, "package_file", lambda *_: source)
    assert survey(Host()).torch_build == build


def test_gpus_and_compilers_are_listed():
    nvcc = Outcome(0, "Cuda compilation tools, release 12.8, V12.8.93\n")
    gcc = Outcome(0, "g++ (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0\n")

    found = machine(["T4", "5090"], programs={"nvcc": nvcc, "g++": gcc})

    assert [(gpu.index, gpu.arch) for gpu in found.devices] == [(0, "sm_75"), (1, "sm_120")]
    assert [(kit.name, kit.version) for kit in found.toolkits] == [
        ("CUDA", "12.8.93"),
        ("C++", "11.4.0"),
    ]


def test_every_cuda_toolkit_is_listed_with_the_users_choice_first(monkeypatch):
    monkeypatch.setattr(sys, "path", ["/site", *sys.path])
    versions = {
        "/mine/bin/nvcc": "12.2.1",
        "nvcc": "12.8.93",
        "/usr/local/cuda-12.8/bin/nvcc": "12.8.93",  # what the one on PATH starts
        "/usr/local/cuda-9.2/bin/nvcc": "9.2.1",
        "/usr/local/cuda-11.8/bin/nvcc": "11.8.89",
        "/conda/bin/nvcc": "12.4.131",
        "/site/nvidia/cu13/bin/nvcc": "13.0.88",
    }
    programs = {path: f"release, V{version}" for path, version in versions.items()}

    found = machine(programs=programs, variables={"CUDA_HOME": "/mine", "CONDA_PREFIX": "/conda"})

    listed = [toolkit.version for toolkit in found.toolkits]
    assert listed == ["12.2.1", "12.8.93", "11.8.89", "9.2.1", "12.4.131", "13.0.88"]


def test_a_driver_too_old_to_know_compute_cap_is_asked_again():
    def smi(argv):
        if "compute_cap" in argv[1]:
            return Outcome(2, 'Field "compute_cap" is not a valid field to query.')
        return Outcome(0, "name, driver_version, memory.total [MiB]\nTesla P100, 460.32.03, [N/A]")

    (gpu,) = machine(programs={"nvidia-smi": smi}).devices

    assert (gpu.driver, gpu.arch, gpu.memory_mib) == ("460.32.03", None, None)


def test_a_tool_that_hangs_is_stopped_with_its_children(tmp_path, monkeypatch):
    script(tmp_path / "nvidia-smi", "/bin/sleep 600 & wait")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tools, "TOOL_SECONDS", 0.3)

    (finding,) = survey(Host()).findings

    assert "did not finish in time" in str(finding)


def test_a_child_python_sees_its_parents_modules(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text(
        "def double(x):\n    print('noise', end='')\n    return 2 * x"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert Host().call("only_here:double", 60, x=21).answer == 42


@pytest.mark.parametrize(
    ("facts", "runtime"),
    [
        ({}, "local"),
        ({"variables": {"COLAB_RELEASE_TAG": "r"}}, "colab"),
        ({"variables": {"COLAB_RELEASE_TAG": "r", "KAGGLE_KERNEL_RUN_TYPE": "Batch"}}, "kaggle"),
        ({"files": {"/home/ma-user/work": ""}}, "modelarts"),
        ({"programs": {"sbatch": None}}, "slurm-login"),
        ({"programs": {"sbatch": None}, "variables": {"SLURM_JOB_ID": "1"}}, "slurm-job"),
    ],
)
def test_the_runtime_is_told_by_its_markers(facts, runtime):
    assert survey(SimulatedHost(**facts)).runtime == runtime


TOOLS = {
    "nvidia-smi": smi_table(["T4"], "580.1"),
    "npu-smi": NPU_SMI,
    "efsmi": EFSMI,
    "rocminfo": rocminfo("ROCk", "gfx90a"),
    "rocm-smi": "ROCm System Management Interface\n0  2  0x74a1,  1  50C  86%\n",
    "hy-smi": "HCU  Temp  VRAM%  HCU%\n0  49.0C  0%  0%\n",
}


@pytest.mark.parametrize("tool", TOOLS)
@given(
    st.sampled_from([0, 9, None, -11]),
    st.text(max_size=40),
    st.integers(0, 600),
    st.integers(0, 600),
)
def test_whatever_a_tool_prints_is_a_gpu_or_a_finding(tool, status, noise, cut, resume):
    output = TOOLS[tool][:cut] + noise + TOOLS[tool][cut + resume :]

    found = machine(programs={tool: Outcome(status, output)})

    assert bool(found.devices) != bool(found.findings)
    assert "Z999888777666" not in json.dumps(found.to_json())


def test_a_busy_npu_with_a_large_id_and_a_process_table():
    (chip,) = ascend().devices
    assert (chip.name, chip.arch, chip.memory_mib, chip.driver) == (
        "910B4",
        "910b",
        32768,
        "25.2.0",
    )


def test_efsmi_with_stars_for_borders():
    starred = "\n".join(f"*{line[1:-1]}*" for line in EFSMI.splitlines())
    assert machine(programs={"efsmi": starred}).devices == gcu().devices


def test_an_amd_gpu_is_found_with_no_rocm_installed():
    nodes = "/sys/class/kfd/kfd/topology/nodes"
    files = {
        "/dev/kfd": "",
        f"{nodes}/0/properties": "gfx_target_version 0\nvendor_id 0\n",
        f"{nodes}/1/properties": "gfx_target_version 90010\nvendor_id 4098\n",
    }
    assert [(gpu.kind, gpu.arch) for gpu in machine(files=files).devices] == [("rocm", "gfx90a")]


def test_a_dcu_is_told_from_the_amd_gpu_of_the_same_architecture():
    amd = machine(programs={"rocminfo": rocminfo("ROCk", "gfx906")})

    assert [gpu.kind for gpu in (*dcu().devices, *amd.devices)] == ["dcu", "rocm"]
    assert [kit.version for kit in dcu().toolkits] == ["25.04.4", "24.04.1", "22.10.1"]


@pytest.mark.parametrize(
    ("ids", "kind"),
    [
        ("0x10de 0x2330 0x030200", "cuda"),
        ("0x1d94 0x6210 0x0b4000", "dcu"),
        ("0x19e5 0xd802 0x120000", "npu"),
        ("0x1d94 0x1450 0x060000", None),  # a Hygon processor's chipset
        ("0x19e5 0x1822 0x020000", None),  # a Huawei network card
    ],
)
def test_a_gpu_with_no_driver_is_seen_on_the_bus(ids, kind):
    selection = select(machine(files=on_the_bus(ids)), DeviceChoice("auto"))

    assert selection.kind == "cpu"
    assert (selection.passed_over and selection.passed_over.evidence["device"]) == kind


@pytest.mark.parametrize(
    ("files", "codes"),
    [
        ({}, []),
        (on_the_bus("0x1022 0x1480 0x060000"), []),  # an AMD processor's chipset
        (on_the_bus(RADEON), ["driver-not-loaded"]),
    ],
)
def test_the_rocminfo_that_comes_with_hipcc_is_no_sign_of_a_gpu(files, codes):
    rocminfo = Outcome(1, "ROCk module is NOT loaded, possibly no GPU devices")
    found = machine(programs={"rocminfo": rocminfo, "hipcc": "HIP version: 5.2.21153"}, files=files)

    selection = select(found, DeviceChoice("auto"))

    assert [finding.code for finding in found.findings] == codes
    assert (selection.kind, bool(selection.passed_over)) == ("cpu", bool(codes))


def test_a_description_holds_no_token():
    assert "s3cret" not in json.dumps(kaggle().to_json())


@pytest.mark.parametrize("found", [kaggle(), ascend(), dcu(), machine(programs={"efsmi": "?"})])
def test_a_description_is_read_back_whole(found, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps({**found.to_json(), "added later": 1}))
    assert Machine.load(tmp_path / "m.json") == found


def test_a_description_of_format_1_opens():
    found = Machine.load(ROOT / "tests/formats/machine-1.json")
    assert (found.devices[0].arch, found.toolkits[0].version) == ("910b", "9.1.0")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not a machine's description"),
        ("[]", "not a machine's description"),
        ('{"format": 1}', "runtime"),
        ('{"format": 2}', "newer nbkit"),
        (
            json.dumps({**kaggle().to_json(), "packages": {"torch": 2}}),
            "torch should be of type str",
        ),
    ],
)
def test_a_bad_description_is_refused(tmp_path, text, words):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(NbkitError, match=words):
        Machine.load(tmp_path / "m.json")
