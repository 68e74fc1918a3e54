"""The vendors' tools, read through a whole survey: on output written here in each tool's layout,
and on real output where the outside data is present."""

import json
import re

import pytest

from nbkit.host import Outcome
from support import SHARED, shared
from support.machines import RADEON, machine, on_the_bus
from support.tool_output import HY_SMI, NPU_SMI_WITHOUT_BANNER, OUTPUTS, SERIAL

LISTING = SHARED / "probes/expected.json"
PROBES = json.loads(LISTING.read_text())["probes"] if LISTING.exists() else {"(absent)": None}
VENDOR_OF = {"rocm": "amd", "dcu": "hygon"}


def surveyed(name, probe, text):
    """A machine on which this is what that command prints."""
    tool, *words = probe["command"].split()
    outcome = Outcome(probe.get("exit_code", 0 if probe["expected"]["ok"] else 1), text)
    if probe.get("path", "").endswith("driver/version.info"):
        return machine(programs={"npu-smi": NPU_SMI_WITHOUT_BANNER}, files={probe["path"]: text})
    if tool == "cat":
        return machine(files={probe.get("path", words[0]): text, "/dev/nvidia0": ""})
    if tool == "lspci":
        return machine(programs={tool: text, "hy-smi": "0 40C 0%\n1 40C 0%\n2 40C 0%\n"})
    if name == "rocminfo_hygon_head.txt":  # it is cut off before its DCU, which hy-smi lists
        return machine(programs={tool: text, "hy-smi": HY_SMI})
    if tool == "dcc":
        return machine(programs={"/opt/dtk/bin/dcc": text, "/opt/dtk/bin/hipcc": ""})
    if tool.startswith("rocm") and probe["expected"].get("problem") == "driver_not_loaded":
        return machine(programs={tool: outcome}, files=on_the_bus(RADEON))
    return machine(programs={tool: outcome})


@pytest.mark.parametrize("name", PROBES)
def test_real_output_is_read_as_expected(name):
    assert_read(name, shared(f"probes/{name}").read_text(encoding="utf-8"), PROBES[name])


@pytest.mark.parametrize("name", OUTPUTS)
def test_each_layout_is_read_as_expected(name):
    command, text, expected = OUTPUTS[name]
    probe = {"command": command, "path": command.split()[-1], "expected": {"ok": True, **expected}}
    assert_read(name, text, probe)


def assert_read(name, text, probe):
    found = surveyed(name, probe, text)

    gpus, versions = found.devices, {kit.name: kit.version for kit in found.toolkits}
    if probe["command"].startswith("hipcc"):  # HIP's own version serves where ROCm's is not shown
        unplaced = re.sub(r"(?m)^(?!HIP version).*", "", text)
        versions["HIP"] = surveyed(name, probe, unplaced).toolkits[0].version
    problem = next((f for f in found.findings if f.code != "card-out-of-reach"), None)
    read = {
        "ok": problem is None,
        "problem": problem and problem.code.replace("-", "_"),
        "code": problem and "-8020" in problem.evidence["said"] and -8020,
        "vendor": VENDOR_OF.get(
            next((x.kind for x in [*gpus, *found.toolkits]), None)
            or (problem and problem.evidence["device"])
        ),
        "driver": gpus[0].driver if gpus else None,
        "max_cuda": gpus[0].details.get("max_cuda") if gpus else None,
        "family": gpus[0].arch if gpus else None,
        "names": [gpu.name for gpu in gpus],
        "count": len(gpus),
        "chips": len(gpus),
        "memory_mib": [gpu.memory_mib for gpu in gpus],
        "compute_caps": [gpu.arch and f"{gpu.arch[3:-1]}.{gpu.arch[-1]}" for gpu in gpus],
        "gfx": [gpu.arch for gpu in gpus if gpu.arch],
        "card_ids": [int(gpu.details.get("card", -1)) for gpu in gpus],
        "device_ids": [gpu.details.get("pci_id") for gpu in gpus],
        "cann": versions.get("CANN"),
        "arch": next((kit.arch for kit in found.toolkits), None),
        "dtk": versions.get("DTK"),
        "rocm": versions.get("ROCm"),
        "hip": versions.get("HIP"),
    }
    assert {fact: read[fact] for fact in probe["expected"]} == probe["expected"]
    assert SERIAL not in json.dumps(found.to_json())
