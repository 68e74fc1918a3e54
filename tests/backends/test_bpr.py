"""The BPR loss, its gradient and its sampler on every back end."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from nbkit.backends.operands import Batch, Population
from nbkit.csr import Csr


@given(
    nodes=st.integers(1, 40),
    count=st.integers(1, 50),
    width=st.integers(1, 130),
    size=st.sampled_from([0.1, 1, 20]),
    seed=st.integers(0, 99),
)
def test_loss_and_gradient_match_autograd_in_float64(backend, nodes, count, width, size, seed):
    rng = np.random.default_rng(seed)
    output, table = torch.tensor(size * rng.normal(size=(2, nodes, width)), dtype=torch.float32)
    triples = torch.tensor(rng.integers(nodes, size=(count, 3)))
    exact = output.double().requires_grad_()
    user, positive, negative = exact[triples].unbind(1)
    margin = 0.25 * (user * (negative - positive)).sum(1)
    F.softplus(margin).mean().backward()
    untouched = ~torch.isin(torch.arange(nodes), triples)

    (batch,) = Batch.split(triples.int().to(backend.device), count, nodes)
    output, table = output.to(backend.device), table.to(backend.device)
    terms, gradient = output.new_empty(2, count), torch.full_like(output, 7)
    backend.bpr_loss(output, table, batch, 0.25, *terms)
    backend.bpr_gradient(output, batch, terms[0], 0.25 / count, gradient)

    squares = table.cpu().double()[triples].square().sum((1, 2))
    expected = torch.stack([margin.detach(), squares])
    torch.testing.assert_close(terms.cpu().double(), expected, rtol=1e-5, atol=1e-5 * size**2)
    expected = exact.grad + 7 * untouched[:, None]
    torch.testing.assert_close(gradient.cpu().double(), expected, rtol=1e-4, atol=1e-4 * size)


def splitmix(x):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ x >> shift) * factor % 2**64
    return x ^ x >> 31


def triple_by_hand(seen, seed, t):
    def pick(options, n):
        bits = splitmix((splitmix(seed) + (n + 1) * 0x9E3779B97F4A7C15) % 2**64)
        return int(options[bits * len(options) >> 64])

    user = pick([u for u, row in enumerate(seen) if row.any() and not row.all()], 3 * t)
    has, lacks = np.flatnonzero(seen[user]), np.flatnonzero(~seen[user])
    return [user, len(seen) + pick(has, 3 * t + 1), len(seen) + pick(lacks, 3 * t + 2)]


def population_of(seen, device="cpu"):
    return Population(Csr(sp.csr_matrix(seen.astype(np.float32)), device))


def test_the_hand_sampler_is_splitmix64():
    assert splitmix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # its first output from seed 0


@given(
    densities=st.lists(st.sampled_from([0, 0.1, 0.5, 0.95, 1]), max_size=8),
    items=st.integers(2, 70),
    seed=st.integers(0, 2**64 - 1),
    first=st.integers(0, 2**40),
    count=st.integers(0, 300),
)
def test_a_seed_gives_the_same_triples_on_every_back_end(
    backend, densities, items, seed, first, count
):
    seen = np.random.default_rng(seed).random((len(densities), items)) < np.c_[densities]
    seen = np.vstack([seen, np.arange(items) > 0])

    triples = backend.sample(population_of(seen, backend.device), seed, first, count)

    assert triples.tolist() == [triple_by_hand(seen, seed, first + t) for t in range(count)]


def test_users_then_positives_and_negatives_are_uniform(native):
    seen = np.array([[1, 0, 0, 0, 0], [0, 1, 1, 0, 1], [1, 1, 1, 1, 1], [0, 0, 0, 0, 0]], bool)

    triples = native.sample(population_of(seen), 2020, 0, 60_000).numpy() - [0, 4, 4]

    found, counts = np.unique(triples, axis=0, return_counts=True)
    assert all(seen[u, p] and not seen[u, n] for u, p, n in found)
    assert len(found) == 1 * 4 + 3 * 2
    expected = [30_000 / (4 if user == 0 else 6) for user in found[:, 0]]
    assert scipy.stats.chisquare(counts, expected).pvalue > 0.001


def test_by_interaction_the_pairs_are_uniform(native):
    seen = np.array([[1, 0, 0, 0, 0], [0, 1, 1, 0, 1], [1, 1, 1, 1, 1], [0, 0, 0, 0, 0]], bool)
    population = Population(Csr(sp.csr_matrix(seen.astype(np.float32))), by_interaction=True)

    triples = native.sample(population, 2020, 0, 60_000).numpy() - [0, 4, 4]

    pairs, counts = np.unique(triples[:, :2], axis=0, return_counts=True)
    assert pairs.tolist() == [[0, 0], [1, 1], [1, 2], [1, 4]]
    assert scipy.stats.chisquare(counts).pvalue > 0.001
    assert not seen[triples[:, 0], triples[:, 2]].any()


def test_a_population_with_nobody_to_sample_is_refused():
    with pytest.raises(ValueError, match="no user"):
        population_of(np.array([[1, 1], [0, 0]]))


def test_batches_are_cut_in_order_with_a_short_last_one():
    triples = torch.randint(9, (7, 3), generator=torch.Generator().manual_seed(0)).int()

    batches = Batch.split(triples, 3, 9)

    assert torch.equal(torch.cat([batch.samples for batch in batches]), triples)
    for batch in batches:
        assert batch.order.tolist() == np.argsort(batch.samples.numpy(), None, "stable").tolist()


@pytest.mark.parametrize("row", [-1, 9])
def test_a_triple_out_of_range_is_refused(row):
    with pytest.raises(ValueError, match="rows 0 to 8"):
        Batch.split(torch.tensor([[0, 1, row]], dtype=torch.int32), 1, 9)
