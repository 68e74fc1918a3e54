"""From a --device to torch's device, and from that to what the compiler is told."""

from __future__ import annotations

import importlib
import re

import torch

from nbkit.errors import NbkitError, error, fall_back
from nbkit.ext.recipe import cpu_target
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.survey import Selection, hip_arch, select, survey
from nbkit.vendors import VENDORS, ascend, hygon


def choose_device(device: str | torch.device = "auto") -> torch.device:
    """torch's device for what `--device` takes, with the vendor's plug-in imported.

    "auto" is the best card that torch can use, and otherwise the CPU; passing over a card is
    announced. A device that is named and cannot be used raises NbkitError.
    """
    choice = DeviceChoice.parse(str(device))
    if choice.kind == "cpu":
        return torch.device("cpu")
    # AMD's and Hygon's torch call their cards "cuda", and so may the user.
    if torch.cuda.is_available() and choice.kind in ("auto", "cuda", _cuda_kind()):
        return _numbered("cuda", choice)
    host = Host()
    try:
        selection = select(survey(host, compilers=False), choice)
        if selection.kind != "cpu":
            return _through_plugin(selection, choice)
        cause = selection.passed_over
    except NbkitError as failure:
        if choice.kind != "auto":
            raise
        cause = failure.finding
    if cause and host.env.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        fall_back(cause, "The work runs on the CPU.")
    return torch.device("cpu")


def _through_plugin(selection: Selection, choice: DeviceChoice) -> torch.device:
    vendor, evidence = VENDORS[selection.kind], {}
    if vendor.plugin:
        try:
            importlib.import_module(vendor.plugin)
            return _numbered(vendor.torch_device, choice)
        except (ImportError, OSError, RuntimeError) as failure:
            evidence["error"] = str(failure).strip().split("\n")[0]
    raise error(
        "torch-cannot-use-device",
        f"torch {torch.__version__} cannot use the {selection.cards[0].name}.",
        "Run `nbkit install` (in a notebook, `%accel install`), or choose `--device cpu`."
        + " Training on a GCU needs torch_gcu, given by --wheel." * (selection.kind == "gcu"),
        **evidence,
    )


def _numbered(name: str, choice: DeviceChoice) -> torch.device:
    module = getattr(torch, name)
    index = module.current_device() if choice.index is None else choice.index
    if index >= module.device_count():
        raise error(
            "no-device",
            f"There is no {name}:{index}; torch sees {module.device_count()} card(s).",
            "Cards count from 0. A *_VISIBLE_DEVICES variable may hide some.",
        )
    return torch.device(name, index)


def _cuda_kind() -> str:
    if not torch.version.hip:
        return "cuda"
    return "dcu" if hygon.is_likely(Host()) else "rocm"


def target_of(device: torch.device) -> Target:
    if device.type == "cpu":
        return cpu_target()
    if device.type == "npu":
        name = getattr(torch, device.type).get_device_name(device.index)
        families = (family for pattern, family in ascend.FAMILIES if re.search(pattern, name))
        return Target("npu", next(families, ""))
    if device.type != "cuda":
        return Target(device.type, "")
    if torch.version.hip:
        kind, facts = _cuda_kind(), torch.cuda.get_device_properties(device)
        return Target(kind, hip_arch(Host(), kind, getattr(facts, "gcnArchName", "")))
    return Target("cuda", "sm_{}{}".format(*torch.cuda.get_device_capability(device)))
