"""Searches among points. They run on the host, wherever the points are."""

from __future__ import annotations

from typing import Any

import dgl
import torch
from dgl.geometry import capi

from nbkit.hooks.patches import Patches

PATCHES = Patches("Search among points on the host, wherever the points are.")


@PATCHES.around(dgl.transforms.functional, "knn")
def _knn(original: Any, *args: Any, **options: Any) -> Any:
    options.update(zip(("k", "x", "x_segs", "y", "y_segs", "algorithm", "dist"), args))
    if (
        options.get("algorithm") == "bruteforce-sharemem"
    ):  # the same search, as libdgl's GPU does it
        options["algorithm"] = "bruteforce"
    return original(**options)


@PATCHES.around(capi, "_farthest_point_sampler")
def _farthest_points(original: Any, *args: Any) -> None:
    """DGL does not mark the last argument as an output, so nothing would copy it back."""
    on_host = [arg.detach().cpu() if torch.is_tensor(arg) else arg for arg in args]
    original(*on_host)
    args[-1].copy_(on_host[-1])
