"""Reading a machine."""

import json
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit.host import Host, Outcome
from nbkit.survey import survey, torch_build
from nbkit.vendors import nvidia
from support import script, shared
from support.machines import RecordedHost, machine, smi_table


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
    assert torch_build(Host()) == build


def test_cards_and_compilers_are_listed():
    nvcc = Outcome(0, "Cuda compilation tools, release 12.8, V12.8.93\n")
    gcc = Outcome(0, "g++ (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0\n")

    found = machine(["T4", "5090"], programs={"nvcc": nvcc, "g++": gcc})

    assert [(card.index, card.arch) for card in found.devices] == [(0, "sm_75"), (1, "sm_120")]
    assert [(kit.name, kit.version) for kit in found.toolkits] == [
        ("C++", "11.4.0"),
        ("CUDA", "12.8.93"),
    ]


def test_a_driver_too_old_to_know_compute_cap_is_asked_again():
    def smi(argv):
        if "compute_cap" in argv[1]:
            return Outcome(2, 'Field "compute_cap" is not a valid field to query.')
        return Outcome(0, "name, driver_version, memory.total [MiB]\nTesla P100, 460.32.03, [N/A]")

    (card,) = machine(programs={"nvidia-smi": smi}).devices

    assert (card.driver, card.arch, card.memory_mib) == ("460.32.03", None, None)


@given(st.sampled_from([0, 9, None, -11]), st.text(max_size=80), st.booleans())
def test_whatever_nvidia_smi_prints_is_a_card_or_a_finding(status, text, with_header):
    output = smi_table([], "") * with_header + text
    found = machine(programs={"nvidia-smi": Outcome(status, output)})
    assert len(found.devices) + len(found.findings) == 1


def test_a_tool_that_hangs_is_stopped_with_its_children(tmp_path, monkeypatch):
    script(tmp_path / "nvidia-smi", "/bin/sleep 600 & wait")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(nvidia, "SMI_SECONDS", 0.3)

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
        ({"paths": ["/home/ma-user"]}, "modelarts"),
        ({"programs": {"sbatch": None}}, "slurm-login"),
        ({"programs": {"sbatch": None}, "variables": {"SLURM_JOB_ID": "1"}}, "slurm-job"),
    ],
)
def test_the_runtime_is_told_by_its_markers(facts, runtime):
    assert survey(RecordedHost(**facts)).runtime == runtime


@pytest.mark.parametrize(
    "probe", ["query_4090", "query_5060ti_wsl", "fail_no_driver", "fail_mismatch"]
)
def test_real_output_of_nvidia_smi(probe):
    name = f"nvidia-smi_{probe}.txt"
    expected = json.loads(shared("probes/expected.json").read_text())["probes"][name]["expected"]
    outcome = Outcome(0 if expected["ok"] else 9, shared(f"probes/{name}").read_text())

    found = machine(programs={"nvidia-smi": outcome})

    if expected["ok"]:
        (card,) = found.devices
        assert [card.name, card.driver] == [*expected["names"], expected["driver"]]
        assert card.arch == "sm_" + expected["compute_caps"][0].replace(".", "")
    else:
        assert found.findings[0].code == expected["problem"].replace("_", "-")
