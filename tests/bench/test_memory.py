"""The peak of a step's tensors."""

import torch

from nbkit.bench.memory import peak_megabytes


def test_the_peak_counts_what_is_alive_at_once_and_no_view_or_input():
    x = torch.ones(250_000, requires_grad=True)  # 1 MB

    def forward():
        for _ in range(3):
            x.detach().view(500, 500).add(1).mul_(2).neg()

    assert peak_megabytes(forward) == 2
    assert round(peak_megabytes(lambda: torch.autograd.grad(x.sin().sum(), x))) == 2  # backward
