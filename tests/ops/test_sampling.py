"""The neighbour sampler, held to a plain Python model and to the distributions that it promises."""

import itertools
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nbkit import Graph, ops
from nbkit.backends import cases, chooser
from nbkit.backends.families.sampling import Sampling
from nbkit.errors import NbkitError
from nbkit.ops.sampling import Adjacency, relabel, sample_block, sample_edges
from support import ROOT, need, shell
from support.libraries import CPU
from support.operators import compiled

UNLIKELY = 1e-4  # a p-value; the keys are fixed, so a test cannot fail by chance later


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sampling")


@pytest.fixture(params=["reference", "native", "emulated"])
def sampler(request, folder, monkeypatch):
    """The operator runs on this back end."""
    if request.param == "native":
        need("c++")
        backend = chooser.backend_for(CPU, Sampling)
    elif request.param == "emulated":
        backend = compiled(folder, "cuda", Sampling, torch.float32)
    else:
        backend = Sampling(CPU)
    monkeypatch.setitem(chooser._chosen, (CPU, Sampling, torch.float32), backend)
    return backend


def random_graph(seed, nodes=30, edges=200):
    rng = np.random.default_rng(seed)
    return Graph(rng.integers(nodes, size=edges), rng.zipf(1.5, edges) % nodes, nodes)


def star(degree, **options):
    return Adjacency(torch.tensor([0, degree]), torch.arange(degree), **options)


def repeated(adjacency, times, fanout, **options):
    """So many samples of node 0's edges, one in each row."""
    nodes = torch.zeros(times, dtype=torch.int64)
    return sample_edges(adjacency, nodes, fanout, key=7, **options).edges.view(times, -1).tolist()


def assert_follows(outcomes, chances):
    seen = Counter(outcomes)
    assert set(seen) <= set(chances)
    expected = np.array(list(chances.values())) * len(outcomes)
    assert stats.chisquare([seen[each] for each in chances], expected).pvalue > UNLIKELY


@given(
    seed=st.integers(0, 99),
    fanouts=st.lists(st.sampled_from([-1, 0, 1, 3, 200]), min_size=1, max_size=2),
    replace=st.booleans(),
    disjoint=st.booleans(),
)
def test_blocks_hold_true_edges_grouped_and_relabelled(sampler, seed, fanouts, replace, disjoint):
    graph = random_graph(seed)
    (src, dst), degrees = graph.edges(), graph.in_degrees().long()
    nodes = torch.tensor([1, 4, 1, 29][: seed % 5], dtype=torch.int64)
    roots = torch.arange(len(nodes)) * disjoint

    blocks = ops.sample_neighbors(
        graph, nodes, fanouts, replace=replace, disjoint=disjoint, key=seed
    )

    for block, fanout in zip(reversed(blocks), reversed(fanouts)):
        wanted = degrees[nodes]
        if fanout >= 0:
            wanted = (wanted > 0) * fanout if replace else wanted.clamp(max=fanout)
        assert torch.equal(block.offsets.diff(), wanted)
        assert torch.equal(block.dst, torch.repeat_interleave(wanted))
        assert torch.equal(nodes[block.dst], dst[block.edges])
        assert replace or len({*zip(block.dst.tolist(), block.edges.tolist())}) == len(block.dst)
        listed = list(zip(roots.tolist(), nodes.tolist()))
        found = list(zip(roots[block.dst].tolist(), src[block.edges].tolist()))
        listed += [each for each in dict.fromkeys(found) if each not in listed]
        nodes, roots = block.nodes, block.roots if disjoint else torch.zeros_like(block.nodes)
        assert list(zip(roots.tolist(), nodes.tolist())) == listed
        assert block.src.tolist() == [listed.index(each) for each in found]


def test_every_subset_is_as_likely(sampler):
    subsets = list(itertools.combinations(range(6), 3))
    drawn = [tuple(sorted(row)) for row in repeated(star(6), 4000, 3)]
    assert_follows(drawn, dict.fromkeys(subsets, 1 / len(subsets)))


def test_with_replacement_every_sequence_is_as_likely(sampler):
    drawn = list(map(tuple, repeated(star(3), 4000, 3, replace=True)))
    assert_follows(drawn, dict.fromkeys(itertools.product(range(3), repeat=3), 1 / 27))


def test_a_large_fanout_leaves_out_each_edge_as_often(sampler):
    left_out = [sum(range(131)) - sum(row) for row in repeated(star(131), 1500, 130)]
    assert_follows(left_out, dict.fromkeys(range(131), 1 / 131))


@pytest.mark.parametrize("replace", [False, True])
def test_weights_give_the_chances_of_successive_draws(sampler, replace):
    weights = torch.tensor([1, 0, 2, 3, 6.0])
    p, chances = (weights.double() / 12).tolist(), Counter()
    for a, b in itertools.product([0, 2, 3, 4], repeat=2):
        if replace or a != b:
            chances[min(a, b), max(a, b)] += p[a] * p[b] / (1 if replace else 1 - p[a])
    drawn = repeated(star(5, weights=weights), 6000, 2, replace=replace)
    assert_follows([tuple(sorted(row)) for row in drawn], chances)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float16, torch.float64])
def test_a_weight_of_zero_is_not_sampled_even_where_all_edges_are(sampler, dtype):
    weights = torch.tensor([0, 1, 1, 0]).to(dtype)
    adjacency = star(4, edge_ids=torch.tensor([3, 2, 0, 1]), weights=weights)
    assert repeated(adjacency, 1, 3) == repeated(adjacency, 1, -1) == [[2, 1]]


def test_hops_and_keys_are_independent(sampler):
    loops = Adjacency(torch.tensor([0, 4]), torch.zeros(4, dtype=torch.int64))
    samples = [ops.sample_neighbors(loops, [0] * 50, [1, 1], key=key) for key in range(12)]
    pairs = [pair for a, b in samples for pair in zip(a.edges.tolist(), b.edges.tolist())]
    assert_follows(pairs, dict.fromkeys(itertools.product(range(4), repeat=2), 1 / 16))


@pytest.mark.parametrize("by", ["edge_times", "node_times"])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("latest", [False, True])
def test_time_leaves_only_earlier_edges(sampler, by, is_sorted, latest):
    src, dst = random_graph(0).edges()
    known = torch.randperm(200 if by == "edge_times" else 30, generator=torch.manual_seed(0))
    times = known if by == "edge_times" else known[src]
    order = torch.from_numpy(np.lexsort([times, dst] if is_sorted else [dst]))
    offsets = torch.searchsorted(dst[order], torch.arange(31))
    adjacency = Adjacency(offsets, src[order], order, is_sorted_by_time=is_sorted, **{by: known})
    nodes, until = torch.arange(30), torch.linspace(-1, len(known), 30).long().flip(0).roll(10)

    picks = sample_edges(adjacency, nodes, 3, until=until, latest=latest, key=0)

    for node, edges in enumerate(picks.edges.split(picks.offsets.diff().tolist())):
        earlier = sorted(times[(dst == node) & (times <= until[node])].tolist())
        assert len(edges) == min(3, len(earlier))
        assert (dst[edges] == node).all()
        assert (times[edges] <= until[node]).all()
        assert not latest or sorted(times[edges].tolist()) == earlier[-3:]


def test_each_hop_keeps_to_its_own_seeds_time(sampler):
    path = Adjacency.of(Graph([1, 2], [0, 1]), edge_times=torch.tensor([1, 5]))
    first, _ = ops.sample_neighbors(path, [0, 0], [-1, -1], until=torch.tensor([9, 3]))
    assert (first.nodes.tolist(), first.roots.tolist()) == ([0, 0, 1, 1, 2], [0, 1, 0, 1, 0])


def test_excluded_edges_are_dropped_from_the_same_sample(sampler):
    adjacency, nodes = Adjacency.of(random_graph(1)), torch.arange(30)
    whole = sample_block(adjacency, nodes[:9], 4, key=3)
    block = sample_block(adjacency, nodes[:9], 4, key=3, exclude=torch.arange(0, 200, 2))
    assert torch.equal(block.edges, whole.edges[whole.edges % 2 == 1])
    assert torch.equal(block.offsets.diff(), block.dst.bincount(minlength=9))
    assert set(block.nodes[9:].tolist()) <= set(block.nodes[block.src].tolist())


@pytest.mark.parametrize("weighted", [False, True])
def test_a_seed_gives_one_sample_on_any_number_of_threads(native, monkeypatch, weighted):
    weights = torch.rand(40_000, generator=torch.manual_seed(0)) if weighted else None
    rng = np.random.default_rng(0)
    adjacency = Adjacency.of(Graph(*rng.integers(3000, size=(2, 40_000))), weights=weights)

    def sample(seed, threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        torch.manual_seed(seed)
        block = ops.sample_neighbors(adjacency, torch.arange(2500), [5])[0]
        return torch.cat([block.edges, block.src, block.nodes]).tolist()

    assert sample(0, 1) == sample(0, 3) != sample(1, 3)
    expected = sample(0, 1)
    monkeypatch.setitem(chooser._chosen, (CPU, Sampling, torch.float32), Sampling(CPU))
    assert sample(0, 1) == expected


def test_a_block_goes_to_the_kernels_with_no_sort_by_destination(monkeypatch):
    graph = random_graph(2)
    block = ops.sample_neighbors(graph, [1, 2, 3], [4], key=0)[0]
    x = torch.rand(len(block.nodes), 3, requires_grad=True)
    with monkeypatch.context() as patch:
        patch.delattr("nbkit.ops.sampling.grouped._grouped")
        out = ops.gspmm(block.graph, "copy_lhs", "sum", x)
    expected = torch.zeros(3, 3).index_add(0, block.dst, x[block.src])
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (out, expected)))


def test_relabel_leaves_its_arguments_alone_and_takes_any_integer(sampler):
    found = torch.tensor([2**40, -5, 7, 2**40])
    nodes, _, labels = relabel(torch.tensor([7, 7]), found)
    assert (nodes.tolist(), labels.tolist()) == ([7, 7, 2**40, -5], [2, 3, 0, 2])
    assert found.tolist() == [2**40, -5, 7, 2**40]


def bad(offsets=(0, 2, 3), neighbors=(1, 0, 1), **options):
    tensors = {name: torch.tensor(values) for name, values in options.items()}
    return Adjacency(torch.tensor(offsets), torch.tensor(neighbors), **tensors)


@pytest.mark.parametrize(
    ("graph", "seeds", "fanouts", "cause"),
    [
        ({}, [2], [1], "runs from 2 to 2, but there are 2 nodes"),
        ({}, [-1, 0], [-1], "runs from -1 to 0"),
        ({}, [0.5], [1], "seeds has shape .* torch.float32"),
        ({}, [[0]], [1], r"seeds has shape \(1, 1\)"),
        ({}, [0], [-2], "fan-out cannot be -2"),
        ({}, [0], [2.5], "fan-out cannot be 2.5"),
        ({}, [0], 3, "fanouts is 3"),
        ({"neighbors": (9, 9, 9)}, [0], [1, 1], "runs from 0 to 9"),
        ({"offsets": (0, 9, 3)}, [0], [1], "offsets do not rise"),
        ({"weights": (1.0, 1.0)}, [0], [1], r"weights has shape \[2\]"),
        ({"weights": (1.0, -1.0, 1.0)}, [0], [1], "negative, infinite or NaN"),
        ({"weights": (1.0, float("nan"), 1.0)}, [0], [1], "negative, infinite or NaN"),
        ({"weights": (1.0,), "edge_ids": (0, 1, 2)}, [0], [1], "but there are 1 weights"),
        ({"edge_times": (1, 2, 3)}, [0], [1], "needs times for both"),
    ],
)
def test_bad_input_is_named(sampler, graph, seeds, fanouts, cause):
    with pytest.raises(NbkitError, match=cause):
        ops.sample_neighbors(bad(**graph), seeds, fanouts)


def test_a_sample_beyond_32_bits_is_refused_before_it_is_made(sampler):
    with pytest.raises(NbkitError, match="more than 2,147,483,647 edges"):
        ops.sample_neighbors(bad(), [0, 1], [2**31], replace=True)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cuda", 32, 64])
def test_the_gpu_kernels_do_not_depend_on_the_order_of_threads(tmp_path, how):
    backend = compiled(tmp_path, how, Sampling, torch.float32)
    many = torch.randint(50_000, (70_000,), generator=torch.manual_seed(0))  # over 256 blocks
    for is_reversed in (0, 1):
        backend.library._library.emulator_reverse(is_reversed)
        cases.compare(backend)
    actual, expected = (each.relabel(many[:9], many.clone()) for each in (backend, Sampling(CPU)))
    assert torch.equal(actual.labels, expected.labels)
    assert torch.equal(actual.nodes, expected.nodes)


ON_A_DEVICE = """
import torch
from support.mock_{0} import device
from nbkit import Graph, ops

rng = torch.manual_seed(0)
ends, times = torch.randint(40, (2, 500), generator=rng), torch.randint(9, (500,), generator=rng)
for guides, options in [
    ({{}}, {{}}),
    ({{}}, {{"replace": True, "disjoint": True, "exclude": torch.arange(99)}}),
    ({{"weights": times.float()}}, {{}}),
    ({{"edge_times": times}}, {{"until": torch.arange(5), "latest": True}}),
    ({{"edge_times": times * 0, "is_sorted_by_time": True}}, {{"until": torch.arange(5) - 2}}),
]:
    answers = []
    for where in ("cpu", device):
        there = lambda d: {{k: v.to(where) if torch.is_tensor(v) else v for k, v in d.items()}}
        adjacency = ops.Adjacency.of(Graph(*ends, device=where), **there(guides))
        block = ops.sample_neighbors(adjacency, range(5), [3, 3], key=1, **there(options))[0]
        total = ops.gspmm(block.graph, "copy_lhs", "sum", block.nodes.float())
        answers.append(torch.cat([block.edges, block.src, block.nodes, total.long()]))
    assert answers[1].device == device and torch.equal(answers[0], answers[1].cpu())
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["npu", "gcu"])
def test_a_plugins_device_gives_the_cpus_sample(kind):
    changes = {"PYTHONPATH": ROOT / "tests", "NBKIT_ASCEND": "vendor"}
    done = shell(sys.executable, "-c", ON_A_DEVICE.format(kind), **changes)
    assert done.returncode == 0, done.stderr
