"""`ops.attention` on every back end, against float64 edge by edge."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import leaky_relu
from torch.testing import assert_close

from nbkit import Graph, NbkitError, ops
from nbkit.backends import cases, chooser, reference
from nbkit.backends.families.attention import SCORES, Attention
from support import need, need_processor
from support import operators as obvious
from support.libraries import CPU, UnderQemu

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:.*torch.jit:DeprecationWarning"
)
INF, NAN = torch.inf, torch.nan
SMALL = Graph([0, 1, 2, 2, 3, 0, 1], [1, 0, 1, 1, 0, 3, 1], 5, 4, device=CPU)
HUB = 600  # edges: several runs on the CPU, and a whole block on a GPU


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return tmp_path_factory.mktemp("attention")


@pytest.fixture(params=["reference", "native", "emulated", "gpu"])
def device(request, monkeypatch, built):
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    if request.param == "native":
        need("c++")
        return CPU

    def choose(device, family, dtype):
        if request.param == "reference":
            return family(device, dtype)
        return obvious.compiled(built, 64 if dtype is torch.bfloat16 else "cuda", family, dtype)

    monkeypatch.setattr(chooser, "backend_for", choose)
    monkeypatch.setattr(reference, "VALUES_AT_ONCE", 2000)  # several slices
    return CPU


def plain(graph, query, key, value, score, vector=None, factor=None):
    src, dst = graph.edges()
    if score == "dot":
        scores = (query[dst] * key[src]).sum(2) / key.shape[2] ** 0.5
    else:
        scores = leaky_relu(query[dst] + key[src], 0.2)
        scores = scores if score == "gat" else (scores * vector).sum(2)
    rows = []
    for node in range(graph.num_dst):
        (edges,) = (dst == node).nonzero(as_tuple=True)
        weights = scores[edges].softmax(0) * (1 if factor is None else factor[edges])
        rows.append((weights[:, :, None] * value[src[edges]]).sum(0))
    return torch.stack(rows)


def operands(graph, score, heads=2, width=3, value_width=2, with_factor=True):
    generator = torch.Generator().manual_seed(graph.num_edges)
    keys = (heads,) if score == "gat" else (heads, width)
    shapes = {"query": (graph.num_dst, *keys), "key": (graph.num_src, *keys)}
    shapes["value"] = graph.num_src, heads, value_width
    if score == "gatv2":
        shapes["vector"] = keys
    if with_factor:
        shapes["factor"] = graph.num_edges, heads
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def with_gradients(attend, graph, score, tensors, *to):
    leaves = {name: each.to(*to, copy=True).requires_grad_() for name, each in tensors.items()}
    out = attend(graph, score=score, **leaves)
    pull = torch.arange(out.numel()).view(out.shape).sin().to(out)
    return dict(zip(["out", *leaves], [out, *torch.autograd.grad(out, [*leaves.values()], pull)]))


def check(device, graph, score, tensors, dtype=torch.float32, tolerance=2e-4):
    tensors = {name: each.to(dtype) for name, each in tensors.items()}
    got = with_gradients(ops.attention, graph.to(device), score, tensors, device)
    wanted = with_gradients(plain, graph, score, tensors, torch.float64)
    assert got["out"].dtype is dtype
    loosely = {"check_device": False, "check_dtype": False}
    assert_close(got, wanted, rtol=tolerance, atol=tolerance, **loosely)


def graph_of(degrees, sources):
    generator = torch.Generator().manual_seed(sum(degrees))
    dst = torch.repeat_interleave(torch.tensor(degrees))
    dst = dst[torch.randperm(len(dst), generator=generator)]
    return Graph(torch.randint(sources, dst.shape, generator=generator), dst, sources, len(degrees))


WIDTHS = st.sampled_from([1, 2, 4, 7, 8, 16, 21, 64, 130])


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=6),
    st.integers(1, 8),
    st.sampled_from(SCORES),
    st.tuples(st.integers(1, 5), WIDTHS, WIDTHS | st.just(0), st.booleans()),
)
def test_values_and_gradients(device, degrees, sources, score, sizes):
    graph = graph_of(degrees, sources)
    check(device, graph, score, operands(graph, score, *sizes))


@pytest.mark.parametrize("score", SCORES)
def test_hubs_at_both_ends(device, score):
    graph = graph_of([3, HUB, 0, *[1] * 130], 2)
    check(device, graph, score, operands(graph, score, 2, 5, 12))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("score", SCORES)
def test_half_precision(device, score, dtype):
    graph = graph_of([3, HUB, 0, 9], 40)
    check(device, graph, score, operands(graph, score, 2, 8, 5), dtype, 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("score", SCORES)
def test_masked_and_undefined_scores_are_as_in_a_softmax(device, score):
    """Node 0's edges are masked but for the last, and each later node has one kind of trouble."""
    keys = torch.tensor([1, -INF, INF, NAN, -1e30, 2])
    edges = [(1, 0)] * HUB + [(0, 0), (1, 1), (0, 2), (2, 2), (0, 3), (3, 3), (4, 4), (4, 4)]
    graph = Graph(*zip(*edges), 6, 6, device=CPU)
    tensors = {"query": torch.ones(6, 1, 5), "key": keys.view(6, 1, 1).repeat(1, 1, 5)}
    if score == "gat":
        tensors = {name: each[:, :, 0] for name, each in tensors.items()}
    tensors["value"] = torch.arange(1.0, 7).view(6, 1, 1)
    if score == "gatv2":
        tensors["vector"] = torch.ones(1, 5)

    got = with_gradients(ops.attention, graph.to(device), score, tensors, device)

    assert_close(got["out"].cpu().flatten(), torch.tensor([1, NAN, NAN, NAN, 5, 0]), equal_nan=True)
    wanted = with_gradients(plain, graph, score, tensors, CPU)
    assert_close(got["value"].cpu(), wanted["value"], equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["-msse2", "aarch64", 32, 64])
def test_other_processors_and_hips_warps_pass_the_suite(built, tmp_path, how):
    if how == "aarch64":
        backend = Attention.on(UnderQemu(tmp_path, obvious.variant_of(Attention, torch.float32)))
    else:
        if how == "-msse2":
            need_processor("sse2")
        backend = obvious.compiled(built, how, Attention, torch.float32)
    suite = Attention.suite()
    cases.compare(backend, suite._replace(shapes=suite.shapes[:2]) if how == "aarch64" else suite)


def test_a_million_edges_into_one_node_lose_little_precision(native):
    graph = graph_of([10**6], 50)
    tensors = {name: each.abs() for name, each in operands(graph, "gat", 1, 1, 4).items()}
    check(CPU, graph, "gat", tensors, tolerance=2e-5)


def test_a_node_without_edges_spoils_no_gradient(device):
    tensors = operands(SMALL, "gatv2")
    tensors["query"][2], tensors["key"][4] = NAN, INF
    check(device, SMALL, "gatv2", tensors)


@pytest.mark.parametrize("score", SCORES)
def test_the_bits_do_not_depend_on_the_number_of_threads(native, score):
    graph, usual = graph_of([HUB, *[9] * 700], 300), torch.get_num_threads()
    tensors, answers = operands(graph, score, 4, 16, 16), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            answers.append(with_gradients(ops.attention, graph, score, tensors, CPU))
    finally:
        torch.set_num_threads(usual)
    assert_close(*answers, rtol=0, atol=0)


@pytest.mark.parametrize("score", SCORES)
def test_nothing_is_saved_for_each_edge_and_the_result_may_be_edited(score):
    graph, saved = graph_of([HUB, 5], 7), []
    tensors = operands(graph, score, with_factor=False)
    tensors["value"].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        ops.attention(graph, score=score, **tensors)
    assert max(each.numel() for each in saved) < 50

    def gradient(attend):
        out = attend(graph, score=score, **tensors)
        return torch.autograd.grad(out.add_(1).relu_().sum(), tensors["value"])

    assert_close(gradient(ops.attention), gradient(plain))


def every(inputs):
    return tuple(range(len(inputs)))


def first_gradients(f, *inputs):
    leaves = [each.clone().requires_grad_() for each in inputs]
    return torch.autograd.grad(f(*leaves), leaves)


TRANSFORMS = {
    "hessian": lambda f, *x: func.hessian(f, every(x))(*x),
    "jacfwd": lambda f, *x: func.jacfwd(f, every(x))(*x),
    "twice backward": lambda f, *x: torch.autograd.functional.hvp(f, x, x),
    "vmap": lambda f, *x: func.vmap(lambda q: f(q, *x[1:]))(torch.stack([x[0], x[0].cos()])),
    "vectorized": lambda f, *x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "jit": lambda f, *x: first_gradients(torch.jit.trace(f, x), *(each.cos() for each in x)),
    "make_fx": lambda f, *x: make_fx(lambda *x: first_gradients(f, *x))(*x)(*x),
    "compile": lambda f, *x: first_gradients(
        torch.compile(f, fullgraph=True, backend="aot_eager"), *x
    ),
}


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] if n == "compile" else []) for n in TRANSFORMS],
)
def test_transforms(name, score):
    tensors = operands(SMALL, score, with_factor=score != "gat")

    def run(attend, transform):
        def loss(*inputs):
            return attend(SMALL, score=score, **dict(zip(tensors, inputs))).sin().sum()

        return transform(loss, *(each.double() for each in tensors.values()))

    eager = first_gradients if name in ("compile", "make_fx") else TRANSFORMS[name]
    assert_close(run(ops.attention, TRANSFORMS[name]), run(plain, eager))


def test_the_scale_and_the_slope_can_be_given():
    query, key, value = operands(SMALL, "dot", with_factor=False).values()
    scaled = ops.attention(SMALL, query, key, value, scale=2 / 3**0.5)
    assert_close(scaled, plain(SMALL, 2 * query, key, value, "dot"))
    linear = ops.attention(SMALL, query[:, :, :1], key[:, :, :1], value, "gat", negative_slope=1)
    assert_close(linear, plain(SMALL, torch.ones(4, 2, 1), key[:, :, :1], value, "dot"))


def test_autocast_lowers_a_mixture():
    tensors = operands(SMALL, "gatv2")
    mixed = {**tensors, "value": tensors["value"].bfloat16()}
    with torch.autocast("cpu", torch.bfloat16), pytest.MonkeyPatch.context() as patch:
        patch.setattr(chooser, "backend_for", lambda device, family, dtype: family(device, dtype))
        out = ops.attention(SMALL, score="gatv2", **mixed)
    assert_close(out, plain(SMALL, score="gatv2", **tensors).bfloat16(), rtol=0.05, atol=0.05)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"score": "cosine"}, "dot, gat, gatv2"),
        ({"query": torch.ones(5, 2, 3)}, "one for each destination node"),
        ({"query": torch.ones(4, 2, 4)}, "to match key"),
        ({"key": torch.ones(5, 3, 3)}, r"\[sources, 2, width\]"),
        ({"value": torch.ones(5, 4)}, r"\[sources, heads, width\]"),
        ({"vector": None}, "vector is missing"),
        ({"vector": torch.ones(3)}, r"must be \[2, 3\]"),
        ({"score": "dot"}, "has no vector"),
        ({"score": "gat"}, "one number for each head"),
        ({"factor": torch.ones(7)}, r"must be \[7, 2\]"),
        ({"factor": torch.ones(7, 2).double()}, "factor is torch.float64"),
        ({"scale": 2}, "has no scale"),
        ({"negative_slope": torch.ones(())}, "Python number"),
    ],
)
def test_bad_input_is_named(change, words):
    with pytest.raises(NbkitError, match=words):
        ops.attention(SMALL, **{"score": "gatv2", **operands(SMALL, "gatv2"), **change})
