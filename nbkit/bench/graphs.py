"""Generated interaction graphs. Like Gowalla, they have about 27 pairs a user and 20 an item."""

from __future__ import annotations

import numpy as np

from nbkit.recsys.data.dataset import Dataset, pairs_matrix
from nbkit.recsys.data.loading import load_dataset

KINDS = ("uniform", "heavy-tailed", "clustered")
COMMUNITY = 1000  # items


def named(name: str, pairs: int) -> Dataset:
    """One of KINDS with about so many pairs, or else any data set that nbkit can load."""
    if name not in KINDS:
        return load_dataset(name, progress=False)
    rng, users, items = np.random.default_rng(0), pairs // 27, pairs // 20
    who, what = rng.random(pairs), rng.random(pairs)
    if name == "heavy-tailed":  # the degree of the n-th busiest falls as n^-1/2, and n^-2/3
        who, what = who**2, what**3
    if name == "clustered":  # nine pairs in ten stay within their community
        groups = max(items // COMMUNITY, 1)
        what = np.where(rng.random(pairs) < 0.9, (np.floor(who * groups) + what) / groups, what)
    # Shuffled, so that the numbers themselves give no locality away.
    ends = [
        rng.permutation(n)[(at * n).astype(np.int64)] for at, n in ((who, users), (what, items))
    ]
    train = pairs_matrix(ends, (users, items))
    nobody, names = pairs_matrix(([], []), train.shape), [str(i) for i in range(items)]
    return Dataset(name, train, nobody, [str(u) for u in range(users)], names, names)
