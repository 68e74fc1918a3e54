"""Both Ascend paths on CPU tensors, against float64: the Ascend C source in the model, through the
real launcher, and the vendor path on torch's own embedding_bag."""

import functools
import time
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nbkit import FallbackWarning, Graph, NbkitError, ops
from nbkit.backends import cases, chooser, plugins
from nbkit.backends.ascend import autotuner, bags, checks, vendor
from nbkit.backends.ascend.autotuner import Autotuner
from nbkit.backends.ascend.launcher import Sizes
from nbkit.backends.ascend.native import AscendC
from nbkit.backends.ascend.vendor import TorchNpu
from nbkit.backends.families import Edgewise, Extreme, Sum, Training
from nbkit.backends.families.training import slots
from nbkit.backends.operands import Masks
from nbkit.csr import Csr
from nbkit.ext.toolchains.ascend import KERNELS
from support import operators as obvious
from support.cann import Cann
from support.libraries import CPU

seeds = st.integers(0, 2**31)
widths = st.sampled_from([1, 2, 7, 8, 9, 33, 64, 65, 512, 513, 1030])
cores = st.tuples(st.sampled_from([1, 2, 7, 40, 48]), st.booleans())
quick = settings(max_examples=25)
DEGREES = st.lists(st.sampled_from([0, 0, 1, 2, 3, 8, 9, 130]), min_size=1, max_size=7)


@pytest.fixture(scope="module")
def cann(tmp_path_factory):
    return Cann(tmp_path_factory.mktemp("cann"))


@pytest.fixture(scope="module")
def launcher_of(cann):
    return functools.cache(lambda kernel: cann.launcher(kernel, cann.root / kernel))


@pytest.fixture
def npu(cann):
    state = cann.state()
    state.cores, state.reversed, state.stream, state.launches = 40, False, None, 0
    return state


class Path:
    """One of the two paths. `arrange` varies how it divides its work."""

    def __init__(self, request):
        self.is_ours = request.param == "ascend-c"
        self.backend = TorchNpu(CPU)
        self._patch = request.getfixturevalue("monkeypatch").setattr
        if self.is_ours:
            launcher_of, self._npu = map(request.getfixturevalue, ("launcher_of", "npu"))
            self.backend = AscendC(CPU, lambda name: Autotuner(launcher_of(name), False))
        self._patch(chooser, "backend_for", lambda *_: self.backend)

    def arrange(self, count, other_way):
        if self.is_ours:
            self._npu.cores, self._npu.reversed = count, other_way
        else:
            self._patch(bags, "MOST_BAGS", count)
            self._patch(slots, "MOST_BAGS", count)
            self._patch(bags, "LONGEST_BAG", 3 if other_way else 1024)
            self._patch(vendor, "VALUES_AT_ONCE", 100 * count**2)


@pytest.fixture(params=[pytest.param("ascend-c", marks=pytest.mark.slow), "vendor"])
def path(request):
    return Path(request)


def autotuned(launcher):
    tuner = Autotuner(launcher)
    return AscendC(CPU, lambda _: tuner)


def graph_with(degrees, rng, sources=5):
    dst = rng.permutation(np.repeat(np.arange(len(degrees)), degrees))
    return Graph(rng.integers(sources, size=len(dst)), dst, sources, len(degrees))


def assert_alike(actual, expected, *inputs):
    """The values, and the gradients by every input."""

    def answers(function, dtype):
        leaves = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in inputs]
        out = function(*leaves)
        pull = torch.arange(out.numel()).remainder(3).view(out.shape).to(dtype)
        if out.requires_grad:
            out.backward(pull)
        gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
        return [tensor.detach().double() for tensor in (out, *gradients)]

    right = answers(expected, torch.float64)
    torch.testing.assert_close(answers(actual, torch.float32), right, rtol=1e-4, atol=2e-4)


@quick
@given(
    DEGREES,
    widths,
    st.integers(1, 3),
    st.sampled_from(["mul", "mul", "copy_lhs", "copy_rhs", "sub", "div"]),
    st.sampled_from(["sum", "mean", "max", "min"]),
    cores,
    seeds,
)
def test_gspmm_and_its_gradients(path, degrees, width, heads, op, reduce, split, seed):
    path.arrange(*split)
    rng = np.random.default_rng(seed)
    graph, few = graph_with(degrees, rng), [-2, -0.5, 0.25, 1, 4]  # so that there are ties
    x, w = rng.choice(few, (5, heads, width)), rng.choice(few, (graph.num_edges, heads, 1))

    assert_alike(*(functools.partial(m.gspmm, graph, op, reduce) for m in (ops, obvious)), x, w)


@quick
@given(DEGREES, widths, st.integers(1, 3), st.sampled_from(["uv", "ve", "eu", "ee"]), cores, seeds)
def test_dot_and_its_gradients(path, degrees, width, heads, targets, split, seed):
    path.arrange(*split)
    rng = np.random.default_rng(seed)
    graph = graph_with(degrees, rng)

    assert_alike(
        lambda a, b: ops.gsddmm(graph, "dot", a, b, *targets),
        lambda a, b: obvious.on_edges(graph, "dot", a, b, *targets),
        *(rng.normal(size=(graph.count(at), heads, width)) for at in targets),
    )


@quick
@given(DEGREES, widths, st.sampled_from(["dst", "src"]), st.sampled_from([0, 1e3]), cores, seeds)
def test_softmax_and_its_gradient(path, degrees, heads, end, shift, split, seed):
    path.arrange(*split)
    rng = np.random.default_rng(seed)
    graph = graph_with(degrees, rng)

    assert_alike(
        *(functools.partial(m.edge_softmax, graph, norm_by=end) for m in (ops, obvious)),
        rng.integers(-20, 20, (graph.num_edges, heads)) / 4 + shift,
    )


@quick
@given(DEGREES, widths, st.lists(st.booleans(), min_size=4, max_size=4), cores, seeds)
def test_spmm_with_its_epilogue_and_masks(path, degrees, width, options, split, seed):
    path.arrange(*split)
    rng = np.random.default_rng(seed)
    matrix = np.array([rng.permutation(140) < d for d in degrees]) * rng.normal(size=140)
    x, z, out = (rng.normal(size=(n, width)) for n in (140, len(degrees), len(degrees)))
    *masked, in_place = options
    live = [rng.random(len(a)) < (0.5 if on else 1) for a, on in zip((x, z, out), masked)]
    expected = matrix @ (x * live[0][:, None]) + z * live[1][:, None]
    expected = np.where(live[2][:, None], expected, z if in_place else out)
    x[~live[0]] = np.nan
    x, z, out = (torch.tensor(array).float() for array in (x, z, out))
    out = z if in_place else out
    masks = Masks(*(torch.tensor(mask).int() if on else None for mask, on in zip(live, masked)))

    path.backend.spmm(Csr(sp.csr_matrix(matrix)), x, out, z, masks)

    np.testing.assert_allclose(out, expected, rtol=1e-4, atol=1e-4)


def test_the_suites_that_other_back_ends_pass(path):
    path.arrange(40, True)
    for family in (Training, Sum, Extreme, Edgewise):
        cases.compare(path.backend, family.suite())


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_self_check_passes(launcher_of, npu, kernel):
    checks.compare(launcher_of(kernel), kernel)

    assert npu.launches >= len(checks.SHAPES)


def test_infinities_and_nan(path):
    graph = Graph([0] * 8, [0, 0, 1, 1, 2, 2, 3, 3], 1, 5)
    inf, nan = torch.inf, torch.nan
    w = torch.tensor([nan, 1, -inf, 2, inf, 3, -inf, -inf])

    assert ops.gspmm(graph, "copy_rhs", "max", None, w).tolist() == [1, 2, inf, -inf, -inf]
    assert ops.gspmm(graph, "mul", "min", torch.zeros(1), w).tolist() == [0, 0, 0, inf, inf]
    expected = w.view(4, 2).softmax(1).flatten()
    torch.testing.assert_close(ops.edge_softmax(graph, w), expected, equal_nan=True)


def test_a_hub_with_a_million_edges(path):
    graph = Graph(np.arange(10**6) % 1000, np.ones(10**6, int), 1000, 3)
    x = torch.rand(1000, generator=torch.Generator().manual_seed(0)).requires_grad_()

    total, highest = (ops.gspmm(graph, "copy_lhs", reduce, x)[1] for reduce in ("sum", "max"))

    assert total.item() == pytest.approx(1000 * x.double().sum().item(), rel=5e-5)
    assert torch.equal(torch.autograd.grad(highest, x)[0], (x == x.max()).float())


@given(st.integers(1, 40), st.integers(1, 50), seeds)
def test_vendor_top_k_breaks_ties_by_column(items, k, seed):
    rng = np.random.default_rng(seed)
    scores = rng.choice([np.nan, -np.inf, np.inf, -0.0, 0.0, -1, 2, 2], (4, items))
    seen, users = rng.random((3, items)) < 0.3, [2, 0, 2, 1]
    expected = []
    for row, user in zip(scores, users):
        free = [i for i in range(items) if row[i] > -np.inf and not seen[user, i]]
        expected.append((sorted(free, key=lambda i: -row[i]) + [-1] * k)[:k])

    best = TorchNpu(CPU).top_k(
        torch.tensor(scores).float(), Csr(sp.csr_matrix(seen)), torch.tensor(users).int(), k
    )

    assert best.tolist() == expected


def test_a_wrong_embedding_bag_is_an_error(monkeypatch):
    right = bags.embedding_bag
    monkeypatch.setattr(bags, "embedding_bag", lambda *a, **k: right(*a[:4], None, **k))
    monkeypatch.setattr(plugins, "TORCHS_OWN", ())
    with pytest.raises(NbkitError, match="operators give wrong results"):
        plugins.check_reference(TorchNpu, Sum, CPU, torch.float32)


@pytest.mark.parametrize("count", [8, 40, 48])
def test_work_is_balanced_over_the_cores_that_acl_reports(launcher_of, npu, count):
    degrees = 3000 // np.arange(10, 3000)  # falling, so that equal runs of rows would not do
    graph = graph_with(degrees, np.random.default_rng(0))
    operators = AscendC(CPU, lambda name: Autotuner(launcher_of(name), timed=False))
    x = torch.randn(5, 1, 9, generator=torch.Generator().manual_seed(0))
    npu.cores = 1
    alone, _ = operators.aggregate(graph.rows("v"), "copy", "sum", x, "u")
    npu.cores = count

    shared, _ = operators.aggregate(graph.rows("v"), "copy", "sum", x, "u")

    assert npu.blocks == count
    assert max(npu.copies[:count]) < 2.2 * np.mean(npu.copies[:count])
    assert torch.equal(shared, alone)


@pytest.mark.parametrize(("ours", "name", "launches"), [(1, "native-npu", 6), (3, "vendor-npu", 4)])
def test_the_faster_path_is_chosen_once(launcher_of, npu, monkeypatch, ours, name, launches):
    readings = iter(np.cumsum([0, ours, 0, 2] * (1 + autotuner.ROUNDS)))
    monkeypatch.setattr(autotuner, "time", mock.Mock(time, perf_counter=lambda: next(readings)))
    backend, graph = autotuned(launcher_of("sum")), Csr(sp.identity(3))
    out = torch.zeros(3, 2)

    for _ in range(2):
        backend.spmm(graph, torch.ones(3, 2), out, out)

    assert out.tolist() == [[2, 2]] * 3  # the trials added nothing
    assert (backend.name, npu.launches) == (name, launches)


def test_a_kernel_that_cannot_start_loses_and_says_so(launcher_of, npu):
    npu.cores, out = 0, torch.zeros(3, 2)
    backend = autotuned(launcher_of("sum"))

    with pytest.warns(FallbackWarning, match="could not be started"):
        backend.spmm(Csr(sp.identity(3)), torch.ones(3, 2), out)

    assert (backend.name, out.sum()) == ("vendor-npu", 6)


def test_the_model_refuses_a_stale_stream_and_a_short_array(launcher_of, npu):
    x, out = torch.ones(4, 1, 8), torch.ones(4)
    index = torch.tensor([0, 1, 2, 4]).int()
    with pytest.raises(NbkitError, match="beyond the end of a global tensor"):
        launcher_of("dot").launch(Sizes(4, 4, 4, 4, 1, 8), index, x, None, x, out)
    npu.stream = 7
    with pytest.raises(NbkitError, match="the stream was read before"):
        launcher_of("dot").launch(Sizes(4, 4, 4, 4, 1, 8), None, x, None, x, out)


FAULTS = [
    (
        "dot",
        "dot.asc",
        "parts[i * kBlockFloats]",
        "parts[i * (tile.count > 64 ? 1 : 8)]",
        "not aligned",
    ),
    ("dot", "core.h", "round_up(count, 8)", "count", "not aligned to 32 bytes"),
    ("dot", "core.h", "kBatchFloats = 4096", "kBatchFloats = 16384", "Unified Buffer is full"),
    ("dot", "core.h", "kTwoBuffers = 2", "kTwoBuffers = 5", "more than 8 queue buffers"),
    ("dot", "dot.asc", "Tile(0, n.width).lines", "kBatchLines", "beyond the end of a buffer"),
    ("dot", "dot.asc", "y.queue.FreeTensor(right);", "", "without FreeTensor"),
    ("dot", "dot.asc", "return pass_on(queue, batch)", "return batch", "no queue has handed"),
    ("sum", "sum.asc", "Duplicate(total, 0.0f, tile.count);", "", "was never set"),
    ("sum", "core.h", "row < end; ++row", "row <= end && row < n.rows; ++row", "two cores write"),
    (
        "sum",
        "sum.asc",
        "if (adds)",
        "if (adds || z_.given)",
        "masked spmm with 1 x 1 features differs",
    ),
    ("extreme", "extreme.asc", "round_up(tile.count, 64)", "tile.pitch", "multiples of 256"),
    ("extreme", "extreme.asc", "CMPMODE::GT", "CMPMODE::GE", "the winners of .* differs"),
    (
        "softmax",
        "softmax.asc",
        "return batch;",
        "logits_.release(batch); return batch;",
        "after Free",
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "file", "old", "new", "complaint"), FAULTS)
def test_a_planted_fault_fails_the_self_check(
    cann, npu, tmp_path, kernel, file, old, new, complaint
):
    faulty = cann.launcher(kernel, tmp_path / "faulty", [(file, old, new)], "-O0")

    with pytest.raises((NbkitError, RuntimeError), match=complaint):
        checks.compare(faulty, kernel)
