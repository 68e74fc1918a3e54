import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from nbkit.errors import ArgumentError
from nbkit.ops.points import farthest_points


@given(st.lists(st.tuples(st.integers(0, 40), st.floats(0, 1.2)), min_size=1, max_size=6))
def test_each_point_is_the_first_of_the_farthest(clouds):
    sizes = [size for size, _ in clouds]
    ptr, counts = np.cumsum([0, *sizes]).tolist(), [int(size * share) for size, share in clouds]
    x = torch.randint(4, (ptr[-1], 3), generator=torch.Generator().manual_seed(0)).float()
    expected = []
    for first, size, count in zip(ptr, sizes, counts):
        cloud, chosen = x[first : first + size].numpy(), [size // 2]
        while len(chosen) < count:
            chosen.append(cdist(cloud, cloud[chosen]).min(1).argmax())
        expected += [first + place for place in chosen[:count]]

    assert farthest_points(x, ptr, counts, [size // 2 for size in sizes]).tolist() == expected


def test_random_starts_follow_torchs_seed_and_cover_the_cloud():
    def starts():
        torch.manual_seed(0)
        return farthest_points(torch.ones(300, 1), range(0, 301, 3), [1] * 100)

    assert torch.equal(starts(), starts())
    assert set((starts() - torch.arange(0, 300, 3)).tolist()) == {0, 1, 2}


@pytest.mark.parametrize(("count", "start"), [(-1, 0), (1, 3), (1, -1)])
def test_an_impossible_request_is_refused(count, start):
    with pytest.raises(ArgumentError, match="cannot give"):
        farthest_points(torch.ones(3, 1), None, [count], [start])
