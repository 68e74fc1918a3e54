"""What the Enflame test runs in a subprocess: `python -m support.on_mock_gcu`."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import nbkit
from nbkit.backends import cases, plugins
from nbkit.backends.chooser import backend_for
from nbkit.backends.families import FAMILIES, Sum, Training
from nbkit.backends.operands import Population
from nbkit.csr import Csr
from support import mock_device, mock_gcu

GCU, CPU = mock_gcu.device, torch.device("cpu")


def the_mock_has_32_bit_integers():
    assert (torch.tensor([3], device=GCU) * 2**32 + 5).tolist() == [5]
    words = torch.arange(8, dtype=torch.int32).to(GCU)
    assert words[4:].view(torch.int64).tolist() == [2, 3]


def a_wrong_operator_is_caught_before_the_first_use():
    def doubled(operator, args, result):
        return result.mul_(2) if "index_add" in str(operator) else result

    mock_device.quirks.append(doubled)
    with pytest.raises(nbkit.NbkitError, match="operators give wrong results on gcu:0"):
        plugins.check_reference(Sum, Sum, GCU, torch.float32)
    mock_device.quirks.remove(doubled)


def training_is_right_and_stays_on_the_device():
    with pytest.warns(nbkit.FallbackWarning) as caught:
        backend = backend_for(GCU)
    assert any("Samples are drawn on the CPU" in str(each.message) for each in caught)
    cases.compare(backend, Training.suite()._replace(shapes=[(1, 16)]))

    seen = sp.csr_matrix(np.tri(20, 30))
    drawn = backend.sample(Population(Csr(seen, GCU)), 3, 0, 50)
    assert drawn.device == GCU
    assert torch.equal(drawn.cpu(), Training(CPU).sample(Population(Csr(seen)), 3, 0, 50))

    scores = torch.randn(20, 30, generator=torch.Generator().manual_seed(0))
    best = backend.top_k(scores.to(GCU), Csr(seen, GCU), torch.arange(20).int().to(GCU), 5)
    unseen = scores.masked_fill(torch.from_numpy(seen.toarray() > 0), -torch.inf)
    assert best.tolist() == unseen.topk(5).indices.tolist()
    assert mock_gcu.sent_to_the_host == []


def a_graph_that_was_grouped_on_the_host_arrives_whole():
    src, dst = torch.tensor([0, 1, 2, 2]), torch.tensor([2, 0, 2, 3])
    rows = nbkit.Graph.trusted(src, dst, 3, 4, GCU).rows("v")
    assert (rows.offsets.tolist(), rows.degrees.tolist()) == ([0, 1, 1, 3, 4], [1, 0, 2, 1])


def every_family_passes_its_check():
    for family in FAMILIES.values():
        assert backend_for(GCU, family).name == "reference"


if __name__ == "__main__":
    the_mock_has_32_bit_integers()
    training_is_right_and_stays_on_the_device()
    a_wrong_operator_is_caught_before_the_first_use()
    a_graph_that_was_grouped_on_the_host_arrives_whole()
    every_family_passes_its_check()
