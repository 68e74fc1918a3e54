"""The stand-in for torch_scatter, beside the real build and on the mock NPU."""

import inspect
import random

import pytest
import torch

from nbkit.pyg_bridge.standins import torch_scatter
from support import torchscript
from support.pyg import assert_same, assert_same_error, on_mock_npu, ours, real

slow = pytest.mark.slow
OTHERS = pytest.mark.parametrize("other", [real, on_mock_npu], ids=["real", "npu"])
FUNCTIONS = [name for name in torch_scatter.__all__ if name != "__version__"]
INF, NAN, LOWEST = torch.inf, torch.nan, torch.finfo(torch.float32).min


def call(name, src, *args, **options):
    """The results, the gradient of src, and whether a given `out` is the result."""
    import torch_scatter

    results = getattr(torch_scatter, name)(src, *args, **options)
    results = list(results) if isinstance(results, tuple) else [results]
    first, out = results[0], options.get("out")
    if src.requires_grad:
        weights = torch.arange(first.numel(), device=first.device).view(first.shape) % 3 + 1
        results += torch.autograd.grad((first * weights).sum(), src)
    return results, first.is_contiguous(), [] if out is None else [out, first is out]


class Draws:
    """Small integers as values, so that ties are common and every sum is exact."""

    def __init__(self, seed, other):
        self.random, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        dtypes = [torch.float32, torch.float32, torch.int64, torch.int32, torch.float16]
        self.dtype = (dtypes + [torch.float64] * (other is real))[seed % (5 + (other is real))]
        self.shape = [self.random.randint(1, 3) for _ in range(self.random.randint(1, 4))]
        self.dim, self.groups = self.random.randrange(len(self.shape)), self.random.randint(1, 5)
        self.shape[self.dim] = self.length = self.random.randint(1, 9)

    def integers(self, high, shape):
        return torch.randint(high, shape, generator=self.generator)

    def values(self, size=None, special=()):
        shape = list(self.shape)
        shape[self.dim] = shape[self.dim] if size is None else size
        choices = [-3, -1, 0, 1, 2, 2, *(special if self.dtype.is_floating_point else ())]
        return torch.tensor(choices).to(self.dtype)[self.integers(len(choices), shape)]

    def src(self, size=None, special=()):
        return self.values(size, special).requires_grad_(self.dtype.is_floating_point)

    def index(self):
        """A vector, or an index with some of the axes of src, which may have a length of 1."""
        axes = self.random.randint(self.dim + 1, len(self.shape))
        shape = [self.random.choice([size, size, 1]) for size in self.shape[:axes]]
        shape[self.dim] = self.length
        return self.integers(self.groups, self.random.choice([shape, [self.length]]))

    def ascending(self, high, length):
        leading = [self.random.choice([size, 1]) for size in self.shape[: self.dim]]
        return self.integers(high, [*leading, length]).sort().values

    def output(self):
        return self.random.choice([{}, {"dim_size": 6}, {"out": self.values(self.groups)}])


@slow
@OTHERS
@pytest.mark.parametrize("reduce", ["sum", "mean", "mul", "min", "max"])
def test_scatter(other, reduce):
    for seed in range(30):
        draws = Draws(seed, other)
        src = draws.src(special=(INF, -INF, NAN, LOWEST) if reduce in ("min", "max") else ())
        dim = draws.dim - len(draws.shape) * (seed % 2)

        assert_same(
            call, f"scatter_{reduce}", src, draws.index(), dim, **draws.output(), other=other
        )


@slow
@OTHERS
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "std"])
def test_composites(other, name):
    for seed in range(0, 90, 6 if other is real else 5):
        draws = Draws(seed, other)
        src = (draws.values() + torch.rand(draws.shape, generator=draws.generator)).requires_grad_()
        arguments = f"scatter_{name}", src, draws.index(), draws.dim
        special = draws.values(special=(-INF, -INF, LOWEST, NAN, INF))

        assert_same(call, *arguments, dim_size=6, other=other, rtol=1e-4, atol=1e-4)
        assert_same(call, arguments[0], special, *arguments[2:], other=other)


@slow
@OTHERS
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segments(other, reduce):
    for seed in range(30):
        draws = Draws(seed, other)
        index = draws.ascending(draws.groups, draws.length)
        indptr = draws.ascending(draws.length + 1, draws.groups + 1)
        special = draws.values(special=(INF, -INF, NAN))
        assert_same(call, "segment_csr", special, indptr, reduce=reduce, other=other)
        assert_same(call, "segment_coo", special, index, reduce=reduce, other=other)

        # The real gradients need an index in full, and are undefined outside the segments.
        index, indptr = (each.expand(*draws.shape[: draws.dim], -1) for each in (index, indptr))
        index, indptr = index.clone(), indptr.clone()
        indptr[..., 0], indptr[..., -1] = 0, draws.length
        out = {"out": draws.values(draws.groups)} if seed % 2 else {}
        assert_same(call, f"segment_{reduce}_csr", draws.src(), indptr, **out, other=other)
        assert_same(call, f"segment_{reduce}_coo", draws.src(), index, other=other)
        index[..., 0] = 0  # the real one starts its first run from out[0], whatever the index
        assert_same(call, "segment_coo", draws.values(), index, reduce=reduce, **out, other=other)


@slow
@OTHERS
def test_gathers(other):
    for seed in range(20):
        draws = Draws(seed, other)
        leading = draws.shape[: draws.dim]
        index = draws.ascending(draws.groups, draws.length).expand(*leading, -1)
        indptr = draws.ascending(draws.length + 1, draws.groups + 1)
        values, out = draws.values(draws.groups), {"out": draws.values()} if seed % 2 else {}
        assert_same(call, "gather_csr", values, indptr, out=draws.values(), other=other)

        indptr[..., 0], indptr[..., -1] = 0, draws.length
        assert_same(call, "gather_csr", draws.src(draws.groups), indptr, **out, other=other)
        assert_same(call, "gather_coo", draws.src(draws.groups), index, **out, other=other)


@slow
@OTHERS
@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
def test_no_values(other, shape):
    src, index = torch.zeros(shape), torch.zeros(shape[0], dtype=torch.int64)
    for reduce in ("sum", "mean", "min", "max"):
        assert_same(call, f"scatter_{reduce}", src, index, 0, dim_size=2, other=other)
        assert_same(call, f"segment_{reduce}_coo", src, index, dim_size=2, other=other)
        assert_same(call, f"segment_{reduce}_csr", src, torch.tensor([0, shape[0]]), other=other)
    assert_same(call, "scatter_max", src, index, 0, other=other)
    assert_same(call, "scatter_mul", src, index, 0, dim_size=2, other=other)


@slow
@OTHERS
def test_integers_that_float32_cannot_tell_apart(other):
    src = 2**30 + torch.tensor([1, 3, 3, 2, 0])

    for name in ("scatter_max", "scatter_min"):
        assert_same(call, name, src, torch.tensor([0, 0, 0, 2, 2]), other=other)


@slow
def test_mistakes_raise_what_the_real_one_raises():
    src, index = torch.ones(3, 2), torch.tensor([0, 1, 4])

    assert_same_error(call, "scatter", src, index, 0, dim_size=2)
    assert_same_error(call, "scatter_mean", src, -index, 0, dim_size=5)
    assert_same_error(call, "scatter", src, index, 0, reduce="median")
    assert_same_error(call, "segment_csr", src, index, reduce="mul")
    assert_same_error(call, "scatter_softmax", src.long(), index, 0)
    assert_same_error(call, "scatter_max", src, index[:2], 0)
    assert_same_error(call, "scatter_max", src, index.float(), 0)
    assert_same_error(call, "scatter_max", src.bool(), index, 0)
    assert_same_error(call, "scatter_max", src, index, 0, out=torch.ones(5, 3))
    assert_same_error(call, "segment_csr", src, torch.tensor([0, 3]), out=torch.ones(2, 2))
    assert_same_error(call, "segment_coo", src[0], index[None])
    assert_same_error(call, "gather_csr", src, index)


@slow
def test_the_names_and_parameters_are_the_real_ones():
    def parameters(names):
        import inspect

        import torch_scatter

        missing = set(torch_scatter.__all__) - {*names, "torch_scatter", "__version__"}
        found = [inspect.signature(getattr(torch_scatter, name)).parameters for name in names]
        return missing, [[(p.name, repr(p.default)) for p in each.values()] for each in found]

    assert ours(parameters, FUNCTIONS) == real(parameters, FUNCTIONS)


@pytest.mark.versions
def test_empty_groups_infinities_nan_and_ties():
    src = torch.tensor([2, 2, -INF, NAN, 1, INF], requires_grad=True)

    (best, winners, gradient), *_ = ours(call, "scatter_max", src, torch.tensor([0, 0, 1, 3, 3, 4]))

    assert best.tolist() == [2, 0, 0, 1, INF]
    assert winners.tolist() == [0, 6, 6, 4, 5]
    assert gradient.tolist() == [1, 0, 0, 0, 1, 2]


@pytest.mark.parametrize(
    ("name", "index", "options"),
    [
        ("scatter_max", [0, 1, 2], {"dim_size": 2}),
        ("scatter_min", [0, -1, 1], {}),
        ("scatter_mul", [0, 1, 2], {"dim_size": 2}),
        ("segment_max_coo", [0, 1, 2], {"dim_size": 2}),
        ("segment_sum_csr", [0, 4], {}),
        ("segment_max_csr", [0, 2, 1, 3], {}),
        ("gather_coo", [0, 3], {}),
    ],
)
def test_an_index_that_the_real_one_follows_out_of_bounds_is_refused(name, index, options):
    with pytest.raises(RuntimeError, match=r"out of bounds|leave the range"):
        getattr(torch_scatter, name)(torch.ones(3), torch.tensor(index), **options)


def test_logsumexp_joins_out_and_leaves_its_empty_groups():
    src, out = torch.tensor([-1.0, -50.0]), torch.tensor([-2.0, 7.0])

    assert torch_scatter.scatter_logsumexp(src, torch.tensor([0, 0]), out=out) is out
    torch.testing.assert_close(out[0], torch.tensor([-1.0, -50.0, -2.0]).logsumexp(0))
    assert out[1] == 7


@pytest.mark.versions
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_every_function_is_torchscript():
    src, index = torch.tensor([1.0, 3.0, 2.0]), torch.tensor([0, 0, 2])
    for name in FUNCTIONS:
        function = getattr(torch_scatter, name)
        marks = index if "index" in inspect.signature(function).parameters else torch.arange(4)

        torch.testing.assert_close(torchscript.script(function)(src, marks), function(src, marks))
