"""Real output of the vendors' tools, read through a whole survey."""

import json

import pytest

from nbkit.host import Outcome
from nbkit.vendors import amd
from support import SHARED, shared
from support.machines import RADEON, machine, on_the_bus

LISTING = SHARED / "probes/expected.json"
PROBES = json.loads(LISTING.read_text())["probes"] if LISTING.exists() else {"(absent)": None}
VENDOR_OF = {"rocm": "amd", "dcu": "hygon"}


def surveyed(name, probe, text):
    """A machine on which this is what that command prints."""
    tool, *words = probe["command"].split()
    outcome = Outcome(probe.get("exit_code", 0 if probe["expected"]["ok"] else 1), text)
    if name.startswith("ascend_driver"):
        table = shared("probes/npu-smi_310p3.txt").read_text()  # which has no banner
        return machine(programs={"npu-smi": table}, files={probe["path"]: text})
    if tool == "cat":
        return machine(files={probe.get("path", words[0]): text, "/dev/nvidia0": ""})
    if tool == "lspci":
        return machine(programs={tool: text, "hy-smi": "0 40C 0%\n1 40C 0%\n2 40C 0%\n"})
    if tool == "dcc":
        return machine(programs={"/opt/dtk/bin/dcc": text, "/opt/dtk/bin/hipcc": ""})
    if tool.startswith("rocm") and probe["expected"].get("problem") == "driver_not_loaded":
        return machine(programs={tool: outcome}, files=on_the_bus(RADEON))
    return machine(programs={tool: outcome})


@pytest.mark.parametrize("name", PROBES)
def test_each_probe_is_read_as_expected(name):
    text, probe = shared(f"probes/{name}").read_text(encoding="utf-8"), PROBES[name]

    found = surveyed(name, probe, text)

    cards, versions = found.devices, {kit.name: kit.version for kit in found.toolkits}
    problem = next((f for f in found.findings if f.code != "card-out-of-reach"), None)
    read = {
        "ok": problem is None or "head" in name,  # that one is cut off before its card
        "problem": problem and problem.code.replace("-", "_"),
        "code": problem and "-8020" in problem.evidence["said"] and -8020,
        "vendor": VENDOR_OF.get(
            next((x.kind for x in [*cards, *found.toolkits]), None)
            or (problem and problem.evidence["device"])
        ),
        "driver": cards[0].driver if cards else None,
        "max_cuda": cards[0].details.get("max_cuda") if cards else None,
        "family": cards[0].arch if cards else None,
        "names": [card.name for card in cards],
        "count": len(cards),
        "chips": len(cards),
        "memory_mib": [card.memory_mib for card in cards],
        "compute_caps": [card.arch and f"{card.arch[3:-1]}.{card.arch[-1]}" for card in cards],
        "gfx": [card.arch for card in cards],
        "card_ids": [int(card.details.get("card", -1)) for card in cards],
        "device_ids": [card.details.get("pci_id") for card in cards],
        "cann": versions.get("CANN"),
        "arch": next((kit.arch for kit in found.toolkits), None),
        "dtk": versions.get("DTK"),
        "rocm": versions.get("ROCm"),
        "hip": amd.hip_version(text),
    }
    assert {fact: read[fact] for fact in probe["expected"]} == probe["expected"]
    assert "X000000000001" not in json.dumps(found.to_json())
