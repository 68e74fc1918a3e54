"""These tests run on Huawei's real torch_npu over tests/mock_cann, under `make test-npu`."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch

from support import write_dataset

collect_ignore_glob = [] if find_spec("mock_values") else ["*"]


@pytest.fixture(scope="session")
def npu():
    return torch.device("npu", 0)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """30 users and 60 items, in the format of the guide's Gowalla."""
    rng = np.random.default_rng(0)
    lists = [rng.permutation(60)[: rng.integers(6, 20)] for _ in range(30)]
    train, test = (
        "".join(f"{user} {' '.join(map(str, items[part]))}\n" for user, items in enumerate(lists))
        for part in (slice(2, None), slice(2))
    )
    return write_dataset(tmp_path_factory.mktemp("data"), train, test)
