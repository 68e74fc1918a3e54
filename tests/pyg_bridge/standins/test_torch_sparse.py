"""The stand-in for torch_sparse, beside the real build and on the mock NPU."""

import gc
import importlib.util
import pickle
import sys
import weakref

import pytest
import torch

from nbkit.pyg_bridge.standins import torch_sparse
from nbkit.pyg_bridge.standins.torch_sparse import SparseTensor, functional
from support import shell, torchscript, unavailable
from support.pyg import (
    assert_same,
    on_mock_npu,
    ours,
    real,
    standins_imported,
    standins_site,
)

slow = pytest.mark.slow


def evaluate(expressions, index, value, x, ids, shape):
    """Each expression's result, its gradients, and the state that it leaves behind.

    In an expression, `a` has repeated entries, `b` is `a` coalesced, and `s` is square.
    """
    import torch_sparse

    def plain(result):
        if isinstance(result, torch_sparse.SparseTensor):
            return [*result.coo(), *result.csr()[:1], *result.csc()[:2], result.sizes()]
        if isinstance(result, (tuple, list)):
            return [part for each in result for part in plain(each)]
        return [result]

    def weighed(result):
        return (result.flatten() * (torch.arange(result.numel(), device=result.device) % 3)).sum()

    answers = {}
    for expression in expressions:
        own = None if value is None else value.clone()
        a = torch_sparse.SparseTensor.from_edge_index(index.clone(), own, shape)
        b, (m, n) = a.coalesce(), shape
        names = {**locals(), "ts": torch_sparse, "S": type(a), "torch": torch}
        names["s"] = b.sparse_resize((max(shape), max(shape)))
        results = plain(eval(expression, names))
        outputs = [weighed(each) for each in results if getattr(each, "requires_grad", False)]
        inputs = [each for each in (value, x) if each is not None and each.requires_grad]
        if outputs:
            gradients = torch.autograd.grad(sum(outputs), inputs, allow_unused=True)
            results += [torch.zeros_like(i) if g is None else g for i, g in zip(inputs, gradients)]
        answers[expression] = results + plain(a) + plain(b)
    return answers


def arguments(seed, kind="numbers", shape=None):
    """Small integers as values, so that ties are common and every sum is exact."""
    generator = torch.Generator().manual_seed(seed)
    m, n = shape or [(5, 7), (7, 4), (6, 6)][seed % 3]

    def drawn(low, high, *size):
        return torch.randint(low, high, size, generator=generator)

    count = 0 if kind == "empty" else 16
    index = torch.stack([drawn(0, m - 1, count), drawn(1, n, count)])
    value = drawn(1, 4, count, *[2, 3] * (kind == "tensors")) * (-1) ** seed
    x = drawn(-3, 4, 2, max(m, n), 3)
    if kind != "integers":
        value, x = value.float().requires_grad_(), x.float().requires_grad_()
    return index, None if kind == "none" else value, x, drawn(0, 4, 6), (m, n)


def lines(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


FOR_ANY_VALUES = lines("""
    a; b; a.t(); a.fill_cache_().t().t(); a.csc(); a.storage.csr2csc(); a.storage.csc2csr()
    a.storage.rowcount(); a.storage.colcount(); a.clone(); a.detach(); b.to_dense(); a.numel()
    a.coalesce("mean"); a.coalesce("min"); a.coalesce("max"); a.is_coalesced(); b.is_coalesced()
    a.to_symmetric(); a.detach().to_symmetric("max")
    s.is_symmetric(); s.to_symmetric().is_symmetric()
    a.density(); a.sparsity(); a.avg_row_length(); a.avg_col_length(); a.is_quadratic(); a.dim()
    a.sparse_reshape(-1, m); a.sparse_reshape(1, -1); a.fill_cache_().sparse_resize((9, 8))
    a[1]; a[-1]; a[1:3]; a[:, 1:-1]; a[2:, 2]; a[3:1]; b[ids]; b[:, ids]; b[ids, ids]
    a[ids.tolist()]; a[x[0, :m, 0] > 0]; a[:, x[0, :n, 0] > 0]; b[1:, ..., :1]; a.select(1, -2)
    s.permute(torch.arange(s.size(0), device=ids.device).flip(0)); a.narrow(0, -3, 2)
    a.masked_select_nnz(index[0] > 1, "coo"); b.masked_select_nnz(b.coo()[1] > 1, "csc")
    a.remove_diag(); a.remove_diag(2); a.fill_diag(5.0); a.fill_diag(2.0, -1); a.fill_diag(2.0, 3)
    b.get_diag(); a.fill_value(2.0); a.fill_value_(3.0, torch.int32); a.half(); a.long(); a.to(x)
    a.set_value(index[0], "csc"); a.set_value_(index[1], "csr"); a.set_value(None)
    a.sum(0); a.sum(1); a.min(0); a.min(1); a.max(0); a.max(1); a.mean(0); a.mean(1); a.sum()
    a + a[1:]; a + s.set_value(None); a == a.clone(); a == b; a == 1; a.requires_grad()
    ts.cat([a, s, b], 0); ts.cat([b, s], 1); ts.cat([a, s, a.set_value(None)], (0, 1))
    ts.cat([b, a], [1, 0]).__narrow_diag__((m, n), (m, n)); S.from_dense(b.to_dense())
    ts.coalesce(index, value, m, n, "max"); ts.transpose(index, value, m, n)
    ts.transpose(index, value, m, n, False); S(rowptr=a.csr()[0], col=a.csr()[1].flip(0))
""")
FOR_NUMBERS = lines("""
    a @ x[0, :n]; a.spmm(x[:, :n], "mean"); ts.matmul(a, x[:, :n], "max"); a.matmul(x[0], "min")
    a + x[0, :m, :1]; a + x[0, :n, :1].t(); x[0, :m, :1] * a; a * x[0, :n, :1].t()
    a.add_(x[0, :m, :1]); b.mul_(x[0, :n, :1].t()); a.add_nnz(index[0], "coo")
    a.mul_nnz(index[0], "csc"); a.add_nnz_(index[0], "csr"); a.mul_nnz_(index[1], "coo")
    a.set_diag(); a.set_diag(x[0, : min(m, n), 0]); a.mean() if x.requires_grad else 0; a.max()
    a.index_select_nnz(ids.sort()[0], "coo").coo(); a.bandwidth(); a.avg_bandwidth()
    a.bandwidth_proportion(2); a.detach()[1:].mul_(x.detach()[0, 1:m, :1])
    a.copy().add_(x[0, :m, :1])
    a.t().mul_nnz_(index[0], "coo"); b.coalesce().mul_(x[0, :m, :1]); a.to_symmetric("mean")
""")
FOR_FLOATS = lines("""
    b @ b.t(); a.spspmm(a.t().set_value(None)); a.set_value(None) @ a.t().set_value(None)
    b * s.t(); ts.spmm(index, value, m, n, x[:, :n]); ts.spadd(index, value, index, value, m, n)
    ts.spspmm(index, value, index.flip(0), value, m, n, m); ts.eye(3)
    S.eye(3, 5); S.eye(4, 2, False, fill_cache=True); a.reverse_cuthill_mckee()
    S.from_scipy(b.to_scipy("csc")); S.from_scipy(a.to_scipy("coo"))
    S.from_scipy(b.to_scipy("csr"))
    ts.from_scipy(ts.to_scipy(index.cpu(), value.cpu(), m, n))
""")
FOR_TENSORS = lines("""
    a[:, :, 1]; a[..., ids[:2] % 3]; a[:, :, ids[:2] > 1]; a.sum(2); a.max(-1); ts.cat([a, a], -1)
    a * x[:, :m].transpose(0, 1)[:, None]
""")
FOR_TORCHS_LAYOUTS = lines("""
    S.from_torch_sparse_coo_tensor(a.to_torch_sparse_coo_tensor())
    S.from_torch_sparse_csr_tensor(b.detach().to_torch_sparse_csr_tensor())
    b.detach().to_torch_sparse_csc_tensor().to_dense()
    ts.from_torch_sparse(ts.to_torch_sparse(index, value, m, n).coalesce())
    torch.ops.torch_sparse.spmm_max(*a.csr(), x[:, :n])
    torch.ops.torch_sparse.spmm_min(*a.csr()[:2], None, x[0].detach().log())[0]
    torch.ops.torch_sparse.non_diag_mask(*a.remove_diag(-1).coo()[:2], m, n, -1)
""")
EXPRESSIONS = {
    "numbers": FOR_ANY_VALUES + FOR_NUMBERS + FOR_FLOATS,
    "integers": FOR_ANY_VALUES + FOR_NUMBERS,
    "none": FOR_ANY_VALUES + FOR_NUMBERS,
    "tensors": FOR_ANY_VALUES + FOR_TENSORS,
    "empty": FOR_ANY_VALUES,
}


@slow
@pytest.mark.parametrize("kind", EXPRESSIONS)
@pytest.mark.parametrize("seed", range(3))
def test_it_gives_what_the_real_one_gives(seed, kind):
    expressions = EXPRESSIONS[kind] + FOR_TORCHS_LAYOUTS * (kind == "numbers")

    assert_same(evaluate, expressions, *arguments(seed, kind))


@slow
@pytest.mark.parametrize("kind", ["numbers", "integers", "none"])
def test_it_gives_the_same_on_the_mock_npu(kind):
    expressions = EXPRESSIONS[kind] if kind == "numbers" else FOR_NUMBERS

    assert_same(evaluate, expressions, *arguments(0, kind), other=on_mock_npu)


@slow
@pytest.mark.parametrize(
    "expression",
    lines("""
        S(row=index[0], col=index[1], sparse_sizes=(2, n)); S(row=index[0].int(), col=index[1])
        S(col=index[1]); S(row=index[0], col=index[1], value=x); a.set_value(x, "coo")
        a.set_value(value, "dense"); a[::2]; a[..., ...]; a["row"]; a[ids + m]; a[:, ids + n]
        a[ids > 0]; a[m]; a + x[0]; a + 1; a * 2; a * a; a @ a; a @ x[0, :, 0]; a @ 2
        a.matmul(x[0], "mul"); a.matmul(a.t(), "max"); a.coalesce("mul"); a.permute(ids)
        a.sparse_reshape(2, -1); a.sparse_reshape(-1, -1); ts.cat([], 0); ts.cat([a], 2)
        a.set_value(None).sum(2); ts.spmm(index, value, 2, n, x[0]); a.partition(0); hash(a)
    """),
)
def test_a_mistake_raises_what_the_real_one_raises(expression):
    def failure(case):
        try:
            case(evaluate, [expression], *arguments(0))
        except Exception as raised:
            return type(raised)

    assert issubclass(failure(ours), failure(real))


@slow
def test_the_names_and_parameters_are_the_real_ones():
    def parameters(wanted=None):
        import inspect

        import torch_sparse as ts

        owners = {"": ts, "tensor": ts.SparseTensor.eye(1), "storage": ts.SparseStorage.empty()}
        wanted = wanted or [("", name) for name in ts.__all__] + [
            (kind, name) for kind in ("tensor", "storage") for name in vars(type(owners[kind]))
        ]
        found = {(kind, name): getattr(owners[kind], name, None) for kind, name in wanted}
        return {
            key: [(p.name, repr(p.default)) for p in inspect.signature(each).parameters.values()]
            for key, each in found.items()
            if callable(each) and not key[1].endswith(("__", "from_scipy"))
        }

    expected = real(parameters)

    assert ours(parameters, list(expected)) == expected


@slow
def test_each_opens_the_others_pickles_and_prints_the_same():
    def dumped(index, value):
        import pickle

        from torch_sparse import SparseTensor

        return pickle.dumps(SparseTensor.from_edge_index(index, value).fill_cache_())

    def loaded(data):
        import pickle

        matrix = pickle.loads(data)
        return repr(matrix), matrix.t().to_dense().tolist()

    index, value, *_ = arguments(0, "tensors")

    assert ours(loaded, real(dumped, index, value.detach())) == real(
        loaded, ours(dumped, index, value.detach())
    )


@slow
def test_it_leaves_the_operators_of_a_compiled_torch_scatter_alone():
    program = "import torch, torch_sparse; print(hasattr(torch.ops.torch_scatter, 'scatter_max'))"

    assert shell(sys.executable, "-c", program, PYTHONPATH=standins_site()).stdout == "False\n"


def scripted_layer(adj: SparseTensor, x: torch.Tensor) -> torch.Tensor:
    adj = torch_sparse.fill_diag(torch_sparse.cat([adj, adj], (0, 1)), 1.0)
    adj = torch_sparse.mul(adj, 1 / torch_sparse.sum(adj, dim=1).view(-1, 1))
    return torch_sparse.matmul(torch_sparse.matmul(adj, torch_sparse.t(adj)), x)


@pytest.mark.versions
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_layer_gives_the_dense_result_in_python_and_in_torchscript():
    dense, x = torch.tensor([[0.0, 2, 1], [0, 5, 0], [3, 0, 0]]), torch.arange(12.0).view(6, 2)
    expected = torch.block_diag(dense, dense).fill_diagonal_(1)
    expected /= expected.sum(1, keepdim=True)

    with standins_imported():
        for layer in (scripted_layer, torchscript.script(scripted_layer)):
            actual = layer(SparseTensor.from_dense(dense), x)
            torch.testing.assert_close(actual, expected @ expected.T @ x)


@pytest.mark.versions
def test_a_product_follows_edits_through_numpy_and_does_not_keep_the_matrix():
    matrix, x = SparseTensor(row=torch.tensor([0, 1]), col=torch.tensor([0, 1])), torch.eye(2)
    assert (matrix @ x).tolist() == [[1, 0], [0, 1]]

    matrix.storage.col().numpy()[0] = 1
    assert (matrix @ x).tolist() == [[0, 1], [0, 1]]

    with standins_imported():
        assert pickle.loads(pickle.dumps(matrix)) == matrix
    col = weakref.ref(matrix.storage.col())
    del matrix
    gc.collect()
    assert col() is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize(("rowptr", "col"), [([0, 1], [2]), ([0, 1], [-1]), ([0, 9, 1], [0])])
def test_an_index_that_the_real_one_follows_out_of_bounds_is_refused(rowptr, col, dtype):
    matrix = SparseTensor(rowptr=torch.tensor(rowptr), col=torch.tensor(col), is_sorted=True)

    with pytest.raises(RuntimeError, match=r"do not fit|does not describe"):
        matrix @ torch.ones(2, 2, dtype=dtype)


def test_coalescing_loses_nothing_when_only_the_rows_were_sorted():
    row, col = torch.tensor([[0, 0, 0], [2, 1, 2]])
    matrix = SparseTensor(row=row, col=col, value=torch.tensor([1, 2, 4]), is_sorted=True)

    assert matrix.coalesce().to_dense().tolist() == [[0, 2, 5]]


def test_a_large_bare_matrix_takes_the_kernel_and_gives_the_same(monkeypatch):
    index, value, x, _, (m, n) = arguments(0)

    def product():
        out = torch_sparse.spmm(index, value, m, n, x[0])
        return out, torch.autograd.grad(out.square().sum(), (value, x))

    expected = product()
    monkeypatch.setattr(functional, "_FEWEST_FUSED_TERMS", 0)
    monkeypatch.setattr(functional, "_NANOSECONDS_A_TERM", 10**9)
    monkeypatch.setattr(functional, "scatter_sum", None)

    torch.testing.assert_close(product(), expected)


def test_walks_follow_the_entries_and_a_partition_separates_two_cliques():
    if importlib.util.find_spec("pymetis") is None:
        unavailable("pymetis is not installed")
    dense = (torch.arange(8)[:, None] % 2 == torch.arange(8) % 2) * (1 + torch.rand(8, 8))
    matrix = SparseTensor.from_dense(dense)

    walks = matrix.random_walk(torch.arange(8), 5)
    parts, bounds, order = matrix.partition(2, recursive=True, weighted=True, balance_edge=True)

    assert dense[walks[:, :-1], walks[:, 1:]].all()
    assert bounds.tolist() == [0, 4, 8]
    assert torch.equal(parts.to_dense(), dense[order][:, order])
    assert not parts.to_dense()[:4, 4:].any()
