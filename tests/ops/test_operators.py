"""The public operators and their gradients on every back end, against float64 edge by edge."""

import functools

import pytest
import torch
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from nbkit import Graph, ops
from nbkit.backends import cases, chooser, reference
from nbkit.backends.families import FAMILIES
from nbkit.bench.peers import peers_on
from nbkit.csr import HEAVY_DEGREE
from support import here, need, need_processor
from support import operators as obvious
from support.dgl_cases import need_dgl
from support.libraries import CPU, UnderQemu

OPS = ["add", "sub", "mul", "div", "copy_lhs", "copy_rhs"]
REDUCERS = ["sum", "mean", "max", "min"]
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
INF, NAN = torch.inf, torch.nan
TWICE_THE_EXAMPLES = settings(max_examples=2 * settings.default.max_examples)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return tmp_path_factory.mktemp("operators")


@pytest.fixture(params=["reference", "native", "emulated", "gpu"])
def device(request, monkeypatch, built):
    """The device to test on. The public functions are sent to the back end of that name.

    The emulator runs bfloat16 as HIP with 64 lanes, and the other types as CUDA.
    """
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    if request.param == "native":
        need("c++")
        return CPU

    def choose(device, family, dtype):
        if request.param == "reference":
            return family(device, dtype)
        return obvious.compiled(built, 64 if dtype is BF16 else "cuda", family, dtype)

    monkeypatch.setattr(chooser, "backend_for", choose)
    monkeypatch.setattr(reference, "VALUES_AT_ONCE", 500)  # several slices
    return CPU


@st.composite
def graphs(draw):
    """With isolated nodes, parallel edges and sometimes a heavy row, square or not."""
    degrees = draw(st.lists(st.integers(0, 7), max_size=9))
    if draw(st.integers(0, 4)) == 4:
        degrees.append(HEAVY_DEGREE + draw(st.integers(0, 150)))
    sources = draw(st.integers(1 if sum(degrees) else 0, 8))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    dst = torch.repeat_interleave(torch.tensor(degrees, dtype=torch.int64))
    src = torch.randint(max(sources, 1), dst.shape, generator=generator)
    dst = dst[torch.randperm(len(dst), generator=generator)]
    return Graph(src, dst, sources, len(degrees))


@st.composite
def shape_pairs(draw, same_last=False):
    widths = st.sampled_from([1, 2, 3, 4, 7, 8, 16, 21, 64, 0])
    full = draw(st.lists(st.integers(1, 3), max_size=2)) + draw(st.lists(widths, max_size=1))

    def part():
        kept = [draw(st.sampled_from([n, n, 1])) for n in full]
        if same_last and full:
            return [*kept[draw(st.integers(0, len(full) - 1)) : -1], full[-1]]
        return kept[draw(st.sampled_from([0, 0, 1, 3])) :]

    return part(), part()


def values(rows, shape, seed):
    """Powers of two and their like, which every dtype holds and which often tie."""
    pool = torch.tensor([-2, -1, -0.5, 0.25, 0.5, 1, 2, 4], dtype=torch.float64)
    return pool[torch.randint(8, (rows, *shape), generator=torch.Generator().manual_seed(seed))]


def strided(tensor):
    """The same values, in memory that is neither contiguous nor aligned."""
    return torch.stack([tensor, tensor], -1)[..., 1]


def assert_same(actual, expected, inputs, device, dtype):
    """The two functions' results, and their gradients for every input."""
    answers = []
    for function, place, kind in ((actual, device, dtype), (expected, CPU, torch.float64)):
        leaves = [tensor.to(place, kind).requires_grad_() for tensor in inputs]
        out = function(*(strided(leaf) if len(leaf) % 2 else leaf for leaf in leaves))
        assert (out.dtype, out.device) == (kind, place)
        pull = values(len(out), out.shape[1:], 7).to(out)
        gradients = torch.autograd.grad(out, leaves, pull, allow_unused=True)
        gradients = [torch.zeros_like(x) if g is None else g for g, x in zip(gradients, leaves)]
        answers.append([tensor.detach().cpu().double() for tensor in (out, *gradients)])
    for got, wanted in zip(*answers):
        # Broadcast gradients are sums of rounded terms, so the error follows the largest.
        scale = 1 + float(wanted.nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 1
        tolerance = {F32: 1e-5, F16: 8e-3, BF16: 6e-2}[dtype]
        torch.testing.assert_close(got, wanted, rtol=0, atol=tolerance * scale)


def with_examples(examples):
    return lambda test: functools.reduce(lambda test, each: example(*each)(test), examples, test)


dtypes = st.sampled_from([F32, F32, F16, BF16])
MIXED = Graph([0, 1, 2] * 45, [0, 0, 3] + [1] * 132, 4, 4, device="cpu")  # light, heavy and empty


@pytest.mark.versions
@TWICE_THE_EXAMPLES
@given(graphs(), st.sampled_from(OPS), st.sampled_from(REDUCERS), shape_pairs(), dtypes)
@with_examples((MIXED, op, reduce, ([2, 5], [2, 1]), F32) for op in OPS for reduce in REDUCERS)
def test_gspmm(device, graph, op, reduce, shapes, dtype):
    inputs = values(graph.num_src, shapes[0], 1), values(graph.num_edges, shapes[1], 2)
    assert_same(
        lambda x, w: ops.gspmm(graph.to(device), op, reduce, x, w),
        lambda x, w: obvious.gspmm(graph, op, reduce, x, w),
        inputs,
        device,
        dtype,
    )


@pytest.mark.versions
@TWICE_THE_EXAMPLES
@given(
    graphs(),
    st.sampled_from([*OPS, "dot", "dot"]),
    st.text("uev", min_size=2, max_size=2),
    dtypes,
    st.data(),
)
def test_gsddmm(device, graph, op, targets, dtype, data):
    shapes = data.draw(shape_pairs(same_last=op == "dot"))
    inputs = [
        values(graph.count(at), shape, i) for i, (at, shape) in enumerate(zip(targets, shapes))
    ]
    assert_same(
        lambda a, b: ops.gsddmm(graph.to(device), op, a, b, *targets),
        lambda a, b: obvious.on_edges(graph, op, a, b, *targets),
        inputs,
        device,
        dtype,
    )


@pytest.mark.versions
@given(
    graphs(), st.sampled_from([(), (1,), (3, 1), (2, 4)]), st.sampled_from(["dst", "src"]), dtypes
)
def test_edge_softmax(device, graph, shape, norm_by, dtype):
    assert_same(
        lambda logits: ops.edge_softmax(graph.to(device), logits, norm_by),
        lambda logits: obvious.edge_softmax(graph, logits, norm_by),
        [values(graph.num_edges, shape, 0)],
        device,
        dtype,
    )


@pytest.mark.versions
@given(
    st.lists(st.integers(0, 5) | st.just(200), max_size=6),
    st.sampled_from([(), (5,), (2, 8)]),
    st.sampled_from(REDUCERS),
    dtypes,
)
def test_segment_reduce(device, lengths, shape, reduce, dtype):
    lengths = torch.tensor(lengths, dtype=torch.int64)
    assert_same(
        lambda rows: ops.segment_reduce(lengths.to(device), rows, reduce),
        lambda rows: obvious.segment_reduce(lengths, rows, reduce),
        [values(int(lengths.sum()), shape, 0)],
        device,
        dtype,
    )


def test_the_first_of_equal_edges_takes_the_whole_gradient(device):
    graph = Graph([0] * 300, [1] * 300, 1, 3, device=device)
    for reduce, best in (("max", 5.0), ("min", -5.0)):
        w = torch.zeros(300, device=device).index_fill(
            0, torch.tensor([40, 41, 299]).to(device), best
        )
        ops.gspmm(graph, "copy_rhs", reduce, None, w.requires_grad_()).backward(torch.ones(3).to(w))
        assert w.grad.tolist() == [
            float(edge == 40) for edge in range(300)
        ]  # none from node 0 or 2


def test_max_passes_over_nan_and_keeps_real_infinities(device):
    graph = Graph([0] * 6, [0, 0, 1, 2, 2, 3], 1, 5, device=device)
    w = torch.tensor([NAN, 1, NAN, INF, 2, -INF], device=device)
    assert ops.gspmm(graph, "copy_rhs", "max", None, w).tolist() == [1, -INF, INF, -INF, -INF]
    assert ops.gspmm(graph, "copy_rhs", "min", None, w).tolist() == [1, INF, 2, -INF, INF]


def test_an_infinity_reaches_only_its_own_neighbours(device):
    graph = Graph([0, 1], [0, 1], 2, 3, device=device)
    x, w = torch.tensor([[INF] * 4, [1] * 4], device=device), torch.tensor([INF, 2], device=device)
    assert ops.gspmm(graph, "mul", "sum", x, w)[:, 0].tolist() == [INF, 2, 0]


def test_edge_softmax_of_extreme_logits(device):
    graph = Graph([0] * 7, [0, 0, 1, 1, 2, 2, 3], device=device)
    logits = torch.tensor([-INF, 3, 1e30, 1e30, -INF, -INF, -1e30], device=device)
    expected = torch.tensor([0, 1, 0.5, 0.5, NAN, NAN, 1])
    torch.testing.assert_close(ops.edge_softmax(graph, logits).cpu(), expected, equal_nan=True)


def test_edge_softmax_keeps_small_probabilities_to_float32s_precision(device):
    logits = torch.linspace(-80, 0, 5000)
    graph = Graph([0] * 5000, [0] * 5000, device=device)
    out = ops.edge_softmax(graph, logits.to(device)).cpu()
    torch.testing.assert_close(out.double(), logits.double().softmax(0), rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_short_types_are_summed_in_float32(device, dtype):
    graph = Graph([0] * 4096, [0] * 4096, device=device)
    x = torch.full((1, 4), 64, dtype=dtype, device=device)
    assert ops.gspmm(graph, "copy_lhs", "mean", x).tolist() == [[64] * 4]  # the sum is past float16
    assert ops.gspmm(graph, "copy_lhs", "sum", x / 64).tolist() == [[4096] * 4]


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_every_16_bit_value_is_read_and_rounded_as_torch_does(device, dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)[None]
    graph = Graph([0], [0], device=device)
    for factor in (1, 0.3, 1.5):
        other = torch.full_like(every, factor)
        out = ops.gsddmm(graph, "mul", every.to(device), other.to(device)).cpu()
        torch.testing.assert_close(out, every * other, rtol=0, atol=0, equal_nan=True)


def test_a_hub_with_a_million_edges(device, monkeypatch):
    monkeypatch.setattr(reference, "VALUES_AT_ONCE", 2**20)
    generator = torch.Generator().manual_seed(0)
    src = torch.randint(50, (10**6,), generator=generator)
    graph = Graph(src, torch.ones_like(src), 50, 2, device=device)
    x, w = torch.rand(50, 4, generator=generator), torch.rand(10**6, 1, generator=generator)
    messages = x.double()[src] * w
    one_by_one = (
        chooser.backend_for(device, FAMILIES["sum"], F32).name == "reference"
    )  # as torch adds
    tolerance = {"rtol": 1e-3 if one_by_one else 2e-5, "atol": 0}
    for reduce, expected in (("sum", messages.sum(0)), ("max", messages.amax(0))):
        out = ops.gspmm(graph, "mul", reduce, x.to(device), w.to(device))
        torch.testing.assert_close(out[1].cpu().double(), expected, **tolerance)
    out = ops.edge_softmax(graph, w.to(device)).cpu().double()
    torch.testing.assert_close(out, w.double().softmax(0), **tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "dtype"), [("sum", F32), ("extreme", BF16), ("edgewise", F16)], ids=str
)
@pytest.mark.parametrize("how", ["-msse2", "-mavx2", "aarch64"])
def test_other_processors_pass_the_suite(built, tmp_path, how, family, dtype):
    family = FAMILIES[family]
    if how == "aarch64":
        library = UnderQemu(tmp_path, obvious.variant_of(family, dtype))
        operators = family.on(library, dtype)
    else:
        need_processor(how.removeprefix("-m"))
        operators = obvious.compiled(built, how, family, dtype)
    errors = dict(cases.errors(operators))
    assert max(errors.values()) <= cases.TOLERANCES[dtype], errors


def test_results_are_bitwise_identical_for_any_number_of_threads():
    need("c++")
    generator, before = torch.Generator().manual_seed(0), torch.get_num_threads()
    graph = Graph(*torch.randint(2000, (2, 30000), generator=generator), 2000)
    x, answers = torch.randn(2000, 24, generator=generator), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            w = ops.edge_softmax(graph, ops.gsddmm(graph, "dot", x, x))
            answers.append(ops.gspmm(graph, "mul", "sum", x, w))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*answers)


@pytest.mark.slow
def test_check_full_reports_every_family_and_type():
    need("c++")
    (checked,) = here("check", "--full", "--device", "cpu")["devices"]
    results = checked["full"]["results"]
    assert len(results) == 1 + sum(len(family.dtypes) or 1 for family in FAMILIES.values())
    assert all(each["passed"] for each in results)
    in_plain_torch = {each["group"] for each in results if each["backend"] != "native-cpu"}
    assert in_plain_torch == {"typed_matmul"}  # which is torch's batched products


@TWICE_THE_EXAMPLES
@given(graphs(), st.sampled_from(OPS), st.sampled_from(REDUCERS), shape_pairs(same_last=True))
def test_the_meaning_is_dgls(graph, op, reduce, shapes):
    need_dgl()
    assume(graph.num_src and graph.num_dst and 0 not in shapes[0] + shapes[1])
    x, w = values(graph.num_src, shapes[0], 1), values(graph.num_edges, shapes[1], 2)
    with peers_on(CPU) as peers:
        sizes = {"u": graph.num_src, "v": graph.num_dst}
        theirs, dgl_ops = (
            peers.dgl.heterograph({("u", "e", "v"): graph.edges()}, sizes),
            peers.dgl.ops,
        )
        graph = Graph.from_dgl(theirs)
        pair = (None if op == "copy_rhs" else x), (None if op == "copy_lhs" else w)
        same = torch.testing.assert_close
        same(ops.gspmm(graph, op, reduce, *pair), dgl_ops.gspmm(theirs, op, reduce, *pair))
        same(ops.edge_softmax(graph, w), dgl_ops.edge_softmax(theirs, w))
        for each in ("dot", "sub"):
            same(
                ops.gsddmm(graph, each, x, w, "u", "e"),
                dgl_ops.gsddmm(theirs, each, x, w, "u", "e"),
            )
