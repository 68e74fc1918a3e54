"""Choose the device and the kernels for it. Every step down from the best is announced."""

from __future__ import annotations

import importlib
import sys

import torch

from nbkit.display.console import SILENT, Console
from nbkit.errors import Finding, NbkitError, error, fall_back
from nbkit.ext.builder import build
from nbkit.ext.recipe import TRAINING, Variant, cpu_target, recipe_for
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.ops.kernels import Kernels
from nbkit.ops.library import Library
from nbkit.ops.native import Native
from nbkit.ops.native_operators import NativeOperators
from nbkit.ops.operators import Operators
from nbkit.ops.reference import Reference
from nbkit.ops.reference_operators import ReferenceOperators
from nbkit.survey import Selection, select, survey
from nbkit.vendors import VENDORS, hygon

_built: dict[tuple[torch.device, str], Library | Finding] = {}  # a failed build is not run twice
_operators: dict[tuple[torch.device, torch.dtype, str], Operators] = {}


def choose_device(text: str) -> torch.device:
    choice = DeviceChoice.parse(text)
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
    kind = _cuda_kind() if device.type == "cuda" else device.type
    if kind != "cuda":
        return Target(kind, "")
    return Target(kind, "sm_{}{}".format(*torch.cuda.get_device_capability(device)))


def kernels_for(device: torch.device, console: Console = SILENT) -> Kernels:
    """The training kernels, built if need be; failing that, Reference and one warning."""
    library = _library(device, TRAINING, console)
    return Native(library) if library else Reference(device)


def operators_for(device: torch.device, dtype: torch.dtype, family: str) -> Operators:
    """The same for one family of the graph operators: sum, extreme or edgewise."""
    key = device, dtype, family
    if key not in _operators:
        library = None
        if dtype is not torch.float64:
            variant = Variant(family, str(dtype).removeprefix("torch."))
            library = _library(device, variant, Console(sys.stderr))
        _operators[key] = (
            NativeOperators(library, dtype) if library else ReferenceOperators(device, dtype)
        )
    return _operators[key]


def _library(device: torch.device, variant: Variant, console: Console) -> Library | None:
    try:
        return _load(device, variant, console)
    except NbkitError as failure:
        fall_back(failure.finding, "The slower reference kernels run instead.")
        return None


def _load(device: torch.device, variant: Variant, console: Console) -> Library:
    host = Host()
    recipe = recipe_for(target_of(device), host, variant)
    key = device, recipe.key
    if key not in _built:
        try:
            _built[key] = Library(build(recipe, host, console).path, recipe.target.kind, device)
        except NbkitError as failure:
            _built[key] = failure.finding
        except OSError as failure:
            _built[key] = Finding(
                "load-failed",
                "The compiled kernels cannot be loaded.",
                "Delete that folder, or set NBKIT_CACHE to a disk that may hold programs.",
                {"error": str(failure)},
            )
    found = _built[key]
    if isinstance(found, Finding):
        raise NbkitError(found)
    return found
