"""From a --device to torch's device, and from that to its vendor and what to compile for."""

from __future__ import annotations

import importlib

import torch

from nbkit.display.message import command, message, option
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error, fall_back
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.survey import Selection, parse_device, select, survey
from nbkit.vendors import VENDORS
from nbkit.vendors.vendor import Vendor


def choose_device(device: str | torch.device = "auto") -> torch.device:
    """torch's device for what `--device` takes, with the vendor's plug-in imported.

    "auto" is the best accelerator that torch can use, and otherwise the CPU; passing over an
    accelerator is announced. A device that is named and cannot be used raises NbkitError.
    """
    choice, host = parse_device(str(device)), Host()
    if choice.kind == "cpu":
        return torch.device("cpu")
    # AMD's and Hygon's torch call their devices "cuda", and so may the user.
    vendor = vendor_of(torch.device("cuda")) if torch.cuda.is_available() else None
    if vendor and choice.kind in ("auto", "cuda", vendor.kind):
        return _with_kernels(vendor, choice, host)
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


def _with_kernels(vendor: Vendor, choice: DeviceChoice, host: Host) -> torch.device:
    """`is_available()` is True even for a GPU that this build of torch has no kernels for."""
    first, built_for = _numbered("cuda", choice), torch.cuda.get_arch_list()

    def arch(index: int) -> str:
        return vendor.target(torch.cuda, index, host).arch

    if not built_for or vendor.has_kernels(arch(first.index), built_for):
        return first
    name = f"{torch.cuda.get_device_name(first.index)} ({first}, {arch(first.index)})"
    failure = error(
        "torch-cannot-use-device",
        f"torch {torch.__version__} has no kernels for the {name}.",
        message(
            "Run {} for a build that has them, or choose another {}.",
            command("install"),
            option("device"),
        ),
        built_for=" ".join(built_for),
    )
    if choice != DeviceChoice("auto"):
        raise failure
    indexes = range(torch.cuda.device_count())
    fitting = (n for n in indexes if vendor.has_kernels(arch(n), built_for))
    other = next((torch.device("cuda", index) for index in fitting), torch.device("cpu"))
    fall_back(failure.finding, f"The work runs on {other}.")
    return other


def _through_plugin(selection: Selection, choice: DeviceChoice) -> torch.device:
    vendor, evidence = selection.vendor, {}
    remedy = message("Run {}, or choose {}.", command("install"), option("device", "cpu"))
    if vendor.plugin:
        try:
            importlib.import_module(vendor.plugin)
            return _numbered(vendor.torch_device, choice)
        except (ImportError, OSError, RuntimeError) as failure:
            evidence["error"] = str(failure).strip().split("\n")[0]
        if vendor.downloads:
            remedy += message(
                " Training needs {} from {}, given by {}.",
                vendor.plugin,
                vendor.downloads,
                option("wheel"),
            )
    summary = f"torch {torch.__version__} cannot use the {selection.devices[0].name}."
    raise error("torch-cannot-use-device", summary, remedy, **evidence)


def _numbered(name: str, choice: DeviceChoice) -> torch.device:
    module = getattr(torch, name)
    index = module.current_device() if choice.index is None else choice.index
    if index >= module.device_count():
        raise error(
            "no-device",
            f"There is no {name}:{index}; torch sees {plural(module.device_count(), 'device')}.",
            "Devices count from 0. A *_VISIBLE_DEVICES variable may hide some.",
        )
    return torch.device(name, index)


def vendor_of(device: torch.device) -> Vendor | None:
    """None for a type of device that nbkit does not know, such as mps."""
    vendors = (vendor for vendor in VENDORS.values() if vendor.torch_device == device.type)
    return next((vendor for vendor in vendors if vendor.drives(torch.version, Host())), None)


def target_of(device: torch.device) -> Target:
    vendor = vendor_of(device)
    if vendor is None:
        return Target(device.type, "")
    return vendor.target(getattr(torch, device.type), device.index, Host())
