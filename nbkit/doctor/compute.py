"""Compute on a device and compare with plain Python on the CPU. Runs in a subprocess."""

from __future__ import annotations

from typing import Any

SIZE = 64


def compute(kind: str, index: int | None) -> dict[str, Any]:
    import torch

    if kind == "cpu":
        places = ["cpu"]
    else:
        torch.cuda.init()  # unlike is_available(), this raises with the reason
        indexes = range(torch.cuda.device_count()) if index is None else [index]
        places = [f"cuda:{n}" for n in indexes]

    # Small whole numbers, so the answers are exact in float32 and in TF32 alike.
    a = [[(3 * i + 5 * j) % 17 - 8 for j in range(SIZE)] for i in range(SIZE)]
    b = [[(7 * i + j) % 13 - 6 for j in range(SIZE)] for i in range(SIZE)]
    total = [[x + y for x, y in zip(*rows)] for rows in zip(a, b)]
    product = [[sum(x * y for x, y in zip(row, column)) for column in zip(*b)] for row in a]

    devices = []
    for place in places:
        left, right = (torch.tensor(m, dtype=torch.float32, device=place) for m in (a, b))
        results = {"addition": (left + right, total), "matrix product": (left @ right, product)}
        for test, (actual, expected) in results.items():
            if actual.tolist() != expected:
                raise ArithmeticError(f"the {test} on {place} came out wrong")
        name = torch.cuda.get_device_name(place) if kind == "cuda" else None
        devices.append({"device": str(left.device), "name": name, "passed": list(results)})
    return {"torch": str(torch.__version__), "devices": devices}
