"""Read the arrays of a data set. No file is unpickled, and none is changed."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nbkit.errors import bad_argument

_AS_SPACES = str.maketrans(',;"', "   ")


def read_array(path: str | Path, format: str = "numpy", in_memory: bool = True) -> Tensor:
    """One that is not `in_memory` is mapped, and an edit to it stays in this process."""
    if format != "numpy":
        raise bad_argument(
            f"{path} has the format {format!r}. nbkit reads only numpy's, as torch's is a pickle.",
            "If you trust it, save it with numpy.save(name, torch.load(path).numpy()), and write "
            "`format: numpy`.",
        )
    try:
        array = np.load(path, mmap_mode=None if in_memory else "c", allow_pickle=False)
        return torch.from_numpy(array)
    except (OSError, ValueError, TypeError, EOFError) as failure:
        raise bad_argument(
            f"{path} cannot be read as an array of numbers: {str(failure).split('. ')[0]}",
            "Give a file that numpy.save wrote.",
        ) from None


def read_edges(path: Path, format: str) -> Tensor:
    """Sources and destinations, as two rows. A CSV file has a line for each edge."""
    if format == "csv":
        try:
            with path.open(encoding="utf-8-sig") as lines:
                spaced = (line.translate(_AS_SPACES) for line in lines)
                pairs = np.loadtxt(spaced, np.int64, comments=None, ndmin=2)
        except (OSError, ValueError) as failure:
            raise bad_argument(
                f"{path} cannot be read as a list of edges: {str(failure).split('; ')[0]}",
                "Write two integers and a comma on each line, in UTF-8, with no header.",
            ) from None
        edges = torch.from_numpy(pairs.T if pairs.size else pairs.reshape(2, 0))
    else:
        edges = read_array(path, format)
    if edges.dim() != 2 or len(edges) != 2 or edges.is_floating_point():
        raise bad_argument(
            f"The edges in {path} are {edges.dtype}, of shape {list(edges.shape)}.",
            "Give integers: two columns in a CSV file, or two rows in an array.",
        )
    return edges.long()
