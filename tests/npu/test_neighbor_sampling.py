"""The sampler's reference on torch_npu's operators gives the CPU's sample."""

import pytest
import torch

from nbkit import Graph, ops

TIMES = torch.arange(500) % 9


@pytest.mark.parametrize(
    ("guides", "options"),
    [
        ({}, {}),
        ({}, {"replace": True, "disjoint": True, "exclude": torch.arange(99)}),
        ({"weights": TIMES.float()}, {}),
        ({"edge_times": TIMES}, {"until": torch.arange(5), "latest": True}),
        ({"edge_times": TIMES * 0, "is_sorted_by_time": True}, {"until": torch.arange(5) - 2}),
    ],
)
def test_a_key_gives_the_cpus_sample(npu, guides, options):
    ends = torch.randint(40, (2, 500), generator=torch.manual_seed(0))

    def sample(device):
        def there(given):
            return {k: v.to(device) if torch.is_tensor(v) else v for k, v in given.items()}

        adjacency = ops.Adjacency.of(Graph(*ends, device=device), **there(guides))
        block = ops.sample_neighbors(adjacency, range(5), [3, 3], key=1, **there(options))[0]
        return torch.cat([block.edges, block.src, block.nodes])

    assert torch.equal(sample(npu).cpu(), sample("cpu"))
