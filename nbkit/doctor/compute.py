"""Compute on a device and compare with plain Python on the CPU. Runs in a subprocess."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

SIZE = 64
PROPERTIES = ("total_memory", "multi_processor_count", "gcnArchName", "major", "minor")


def with_torch(device: str, index: int | None, plugin: str | None) -> dict[str, Any]:
    import torch

    if plugin:
        importlib.import_module(plugin)
    found: list[dict[str, Any]] = []
    if device == "cpu":
        passed = _compare("cpu", lambda rows: torch.tensor(rows, dtype=torch.float32, device="cpu"))
        found.append({"device": "cpu", "name": None, "properties": {}, "passed": passed})
    else:
        module = getattr(torch, device)
        if device == "cuda":
            module.init()  # unlike is_available(), this raises with the reason
        for number in range(module.device_count()) if index is None else [index]:
            found.append(_on_card(torch, module, f"{device}:{number}", number))
    return {"framework": "torch", "version": str(torch.__version__), "devices": found}


def _on_card(torch: Any, module: Any, place: str, number: int) -> dict[str, Any]:
    passed = _compare(place, lambda rows: torch.tensor(rows, dtype=torch.float32, device=place))
    facts = getattr(module, "get_device_properties", lambda number: None)(number)
    properties = {name: str(getattr(facts, name)) for name in PROPERTIES if hasattr(facts, name)}
    name = getattr(facts, "name", None)
    return {"device": place, "name": name, "properties": properties, "passed": passed}


def with_paddle(device: str, index: int | None) -> dict[str, Any]:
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
        found.append({"device": place, "name": None, "properties": {}, "passed": passed})
    return {"framework": "paddle", "version": paddle.__version__, "devices": found}


def _compare(place: str, upload: Callable[[list[list[int]]], Any]) -> list[str]:
    """Small whole numbers, so the answers are exact in float32 and in shorter formats alike."""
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
