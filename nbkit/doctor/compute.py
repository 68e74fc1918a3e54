"""Compute on a device and compare with plain Python on the CPU. Runs in a subprocess."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from typing import Any

from nbkit.host import Host
from nbkit.machine import DeviceChoice
from nbkit.vendors import VENDORS
from nbkit.vendors.vendor import Vendor

SIZE = 64
PROPERTIES = ("total_memory", "multi_processor_count", "gcnArchName", "major", "minor")


def with_torch(kind: str, index: int | None) -> dict[str, Any]:
    import torch

    vendor = VENDORS[kind]
    if vendor.plugin:
        importlib.import_module(vendor.plugin)
    indexes: Iterable[int | None] = [None]
    if kind != "cpu":
        if vendor.torch_device == "cuda":
            torch.cuda.init()  # unlike is_available(), this raises with the reason
        count = getattr(torch, vendor.torch_device).device_count()
        indexes = range(count) if index is None else [index]
    found = [_on_device(torch, vendor, index) for index in indexes]
    return {"framework": "torch", "version": str(torch.__version__), "devices": found}


def _on_device(torch: Any, vendor: Vendor, index: int | None) -> dict[str, Any]:
    place = str(DeviceChoice(vendor.torch_device, index))
    passed = _compare(place, lambda rows: torch.tensor(rows, dtype=torch.float32, device=place))
    module = getattr(torch, vendor.torch_device, None)
    facts = getattr(module, "get_device_properties", lambda index: None)(index)
    return {
        "device": place,
        "name": getattr(facts, "name", None),
        "arch": vendor.target(module, index, Host()).arch if facts or index is None else "",
        "properties": {key: str(getattr(facts, key)) for key in PROPERTIES if hasattr(facts, key)},
        "passed": passed,
    }


def with_paddle(kind: str, index: int | None) -> dict[str, Any]:
    device = VENDORS[kind].torch_device
    paddle = importlib.import_module("paddle")
    places = ["cpu"]
    if device != "cpu":
        if device not in (paddle.device.get_all_custom_device_type() or []):
            raise RuntimeError(f"Paddle has not loaded a plug-in for {device}")
        getattr(importlib.import_module("paddle_custom_device"), device).version()
        every = paddle.device.get_available_custom_device() or []
        places = [
            p for p in every if p.startswith(device) and index in (None, int(p.split(":")[1]))
        ]
    paddle.utils.run_check()
    found: list[dict[str, Any]] = []
    for place in places:
        paddle.set_device(place)
        passed = ["Paddle's run_check", *_compare(place, lambda m: paddle.to_tensor(m, "float32"))]
        found.append(
            {"device": place, "name": None, "arch": "", "properties": {}, "passed": passed}
        )
    return {"framework": "paddle", "version": paddle.__version__, "devices": found}


def _compare(place: str, upload: Callable[[list[list[int]]], Any]) -> list[str]:
    """Small integers, so the answers are exact in float32 and in shorter formats alike."""
    a = [[(3 * i + 5 * j) % 7 - 3 for j in range(SIZE)] for i in range(SIZE)]
    b = [[(7 * i + j) % 5 - 2 for j in range(SIZE)] for i in range(SIZE)]
    total = [[x + y for x, y in zip(*rows)] for rows in zip(a, b)]
    product = [[sum(x * y for x, y in zip(row, column)) for column in zip(*b)] for row in a]
    left, right = upload(a), upload(b)
    results = {"addition": (left + right, total), "matrix product": (left @ right, product)}
    for test, (actual, expected) in results.items():
        if actual.tolist() != expected:
            raise ArithmeticError(f"the {test} on {place} came out wrong")
    return list(results)
