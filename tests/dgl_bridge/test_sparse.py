"""dgl.sparse against dense float64, in every format and on every device."""

import copy
import importlib
import itertools
import math
import operator
import re
import tracemalloc

import pytest
import torch
from torch.testing import assert_close

from nbkit import NbkitError
from support import ROOT, torchscript
from support.dgl_worker import on

FORMATS = ["coo", "csr", "csc"]
PAIRS = [("coo", "csr"), ("csc", "coo"), ("diag", "csr"), ("csc", "diag"), ("diag", "diag")]


def sparse():
    return importlib.import_module("dgl.sparse")


def dense(device, *shape, seed=0):
    values = torch.rand(shape, generator=torch.Generator().manual_seed(seed)) + 0.5
    return values.to(device).requires_grad_()


def matrix(device, form, shape=(4, 5), batch=(), seed=0, idtype=torch.int64):
    """A matrix with an empty last row and column, and the same as float64 on the CPU."""
    generator = torch.Generator().manual_seed(seed)
    present = torch.rand(shape, generator=generator) < 0.7
    present[-1] = present[:, -1] = False
    indices = torch.eye(*shape).nonzero() if form == "diag" else present.nonzero()
    if form == "coo":
        indices = indices[torch.randperm(len(indices), generator=generator)]
    elif form == "csc":
        indices = present.T.nonzero().flip(1)
    values = dense(device, len(indices), *batch, seed=seed)
    row, column = indices.T.to(device, idtype)
    if form == "diag":
        made = sparse().diag(values, shape)
    elif form == "coo":
        made = sparse().from_coo(row, column, values, shape)
    else:
        counts = present.sum(1 if form == "csr" else 0)
        indptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)]).to(device, idtype)
        make = sparse().from_csr if form == "csr" else sparse().from_csc
        made = make(indptr, column if form == "csr" else row, values, shape)
    zeros = torch.zeros(*shape, *batch, dtype=torch.float64)
    return made, zeros.index_put(tuple(indices.T), exact(values))


def exact(tensor):
    return tensor.cpu().double()


def assert_same(got, wanted, *leaves):
    """The values, and the first and second derivatives of a loss."""
    assert got.device == leaves[0].device
    answers = []
    for out in (exact(got if torch.is_tensor(got) else got.to_dense()), wanted):
        options = {"retain_graph": True, "allow_unused": True, "materialize_grads": True}
        first = torch.autograd.grad(out.sin().sum(), leaves, create_graph=True, **options)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), leaves, **options)
        answers.append([exact(each) for each in (out, *first, *second)])
    assert_close(*answers, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("form", [*FORMATS, "diag"])
def test_each_format_reads_back_in_every_other(dgl, device, form):
    for idtype in (torch.int32, torch.int64):
        a, wanted = matrix(device, form, batch=(2,), idtype=idtype)
        assert (a.shape, a.nnz, a.is_diag()) == ((4, 5), len(a.val), form == "diag")
        assert a.row.dtype is (torch.int64 if form == "diag" else idtype)
        for make, (indptr, indices, order) in (("from_csr", a.csr()), ("from_csc", a.csc())):
            values = a.val if order is None else a.val[order]
            assert_same(getattr(sparse(), make)(indptr, indices, values, a.shape), wanted, a.val)
        assert_same(a.T, wanted.transpose(0, 1), a.val)
        assert_same(sparse().val_like(a, a.val * 2).to("cpu").to(device), wanted * 2, a.val)


def test_duplicates_add_up_and_integers_stay_integers(dgl, device):
    indices = torch.tensor([[1, 0, 1], [2, 1, 2]], device=device)
    a = sparse().spmatrix(indices, torch.tensor([1, 2, 4], device=device))
    merged = a.coalesce()
    assert (a.has_duplicate(), merged.has_duplicate()) == (True, False)
    assert (merged.indices().tolist(), merged.val.tolist()) == ([[0, 1], [1, 2]], [2, 5])
    assert (a.sum(1).tolist(), a.smax(0).tolist()) == ([2, 5], [0, 2, 4])
    assert (a.float() @ torch.ones(3, device=device)).tolist() == [2, 5]


@pytest.mark.parametrize("forms", PAIRS, ids="-".join)
def test_elementwise_arithmetic(dgl, device, forms):
    (a, x), (b, y) = (matrix(device, form, batch=(2,), seed=i) for i, form in enumerate(forms))
    for op in (operator.add, operator.sub, operator.mul):
        assert_same(op(a, b), op(x, y), a.val, b.val)
    divisor = a * a if a.is_diag() else (a * a).T.coalesce().T  # the entries in another order
    assert_same(a / divisor, (x != 0) / x.masked_fill(x == 0, 1), a.val)


@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
def test_reductions_and_softmax_see_only_the_stored_entries(dgl, device, batch):
    a, x = matrix(device, "coo", batch=batch)
    absent = x == 0
    reducers = {"sum": 0, "smean": math.nan, "smax": -9, "smin": 9, "sprod": 1}
    plain = [torch.sum, None, torch.amax, torch.amin, torch.prod]
    for (name, neutral), reduce in zip(reducers.items(), plain):
        for dim in (0, 1, None):
            full, gaps = (each if dim is not None else each.flatten(0, 1) for each in (x, absent))
            counts = (~gaps).sum(dim or 0)
            if reduce is None:
                wanted = full.sum(dim or 0) / counts.clamp(min=1)
            else:
                wanted = reduce(full.masked_fill(gaps, neutral), dim or 0) * (counts > 0)
            assert_same(getattr(a, name)(dim), wanted, a.val)
            assert_close(a.reduce(dim, name).cpu(), getattr(a, name)(dim).cpu())
    for dim in (0, 1):
        assert_same(a.softmax(dim), x.masked_fill(absent, -99).softmax(dim) * ~absent, a.val)


@pytest.mark.parametrize("form", [*FORMATS, "diag"])
def test_products_with_dense_matrices(dgl, device, form):
    for shape, batch, width in [((4, 5), (), ()), ((5, 4), (), (3,)), ((4, 5), (2,), (3,))]:
        a, x = matrix(device, form, shape, batch)
        b = dense(device, shape[1], *width, *batch, seed=1)
        wanted = torch.einsum("nmb,mkb->nkb", x, exact(b)) if batch else x @ exact(b)
        assert_same(a @ b, wanted, a.val, b)

        left = dense(device, shape[0], *width, *batch, seed=2)
        right = b.transpose(0, 1) if width else b
        dots = torch.einsum("nk...,km...->nm..." if width else "n,m->nm", exact(left), exact(right))
        assert_same(sparse().sddmm(a, left, right), dots * x, a.val, left, b)
        if batch:
            a, x = matrix(device, form, shape)
            assert_same(sparse().bsddmm(a, left, right), dots * x[:, :, None], a.val, left, b)


@pytest.mark.parametrize("forms", PAIRS, ids="-".join)
def test_products_of_sparse_matrices(dgl, device, forms):
    for n, m, p in ((4, 4, 4), (5, 3, 4), (3, 5, 4)):
        (a, x), (b, y) = matrix(device, forms[0], (n, m)), matrix(device, forms[1], (m, p), seed=1)
        assert_same(a @ b, x @ y, a.val, b.val)


def test_an_entry_that_cancels_is_kept_and_has_a_gradient(dgl, device):
    values = torch.tensor([1.0, -1.0], device=device, requires_grad=True)
    a = sparse().spmatrix(torch.tensor([[0, 0], [0, 1]], device=device), values)
    product = a @ sparse().val_like(a, torch.ones_like(values)).T
    product.val.sum().backward()
    assert (product.val.tolist(), values.grad.tolist()) == ([0], [1, 1])


def test_a_matrix_without_entries(dgl, device):
    none = torch.zeros(0, dtype=torch.int64, device=device)
    a, x = sparse().spmatrix(none.view(2, 0), shape=(3, 3)), torch.ones(3, 3, device=device)
    results = [a + a, a * a, a / a, a @ a, a.softmax(), a.coalesce(), sparse().sddmm(a, x, x)]
    results += [a.sample(0, 2), a.index_select(1, none), a.compact(0)[0]]
    assert [each.nnz for each in results] == [0] * 10
    assert (a @ x).sum() == a.smax(0).sum() == a.smean(1).sum() == 0


@pytest.mark.parametrize("form", [*FORMATS, "diag"])
def test_selecting_and_compacting(dgl, device, form):
    a, x = matrix(device, form)
    ids = torch.tensor([2, 0, 3, 2])
    for dim in (0, 1):
        assert_same(a.index_select(dim, ids.to(device)), x.index_select(dim, ids), a.val)
        assert_same(a.range_select(dim, slice(1, 3)), x.narrow(dim, 1, 2), a.val)
        used = x.sum(1 - dim).nonzero()[:, 0].tolist()
        for leading in (None, [3, 1]):
            compacted, kept = a.compact(dim, leading and torch.tensor(leading, device=device))
            leading = leading or []
            assert kept.tolist() == leading + [each for each in used if each not in leading]
            assert_same(compacted, x.index_select(dim, kept.cpu()), a.val)


@pytest.mark.parametrize("dim", [0, 1])
def test_sampling_follows_the_weights(dgl, device, dim):
    torch.manual_seed(0)
    indices = torch.tensor([[0, 0, 0, 0, 2], [0, 1, 2, 3, 1]], device=device)
    a = sparse().spmatrix(indices, torch.tensor([1.0, 3, 0, 4, 2], device=device))
    a, ids = a if dim == 0 else a.T, torch.tensor([0] * 4000 + [1, 2], device=device)
    chances = {  # of each entry of line 0, in two draws
        (False, False): [1 / 2] * 4,
        (True, False): [1 / 2] * 4,
        (True, True): [2 / 8, 6 / 8, 0, 1],
        (False, True): [1 / 8 + 3 / 40 + 1 / 8, 3 / 8 + 3 / 56 + 3 / 8, 0, 1 / 2 + 1 / 14 + 3 / 10],
    }
    for (replace, bias), wanted in chances.items():
        drawn = a.sample(dim, 2, ids, replace, bias)
        line, other = drawn.indices().cpu()[[dim, 1 - dim]]
        assert line.bincount().tolist() == [2] * 4000 + [0, 1 + replace]
        assert drawn.has_duplicate() == replace
        shares = other[line < 4000].bincount() / 4000
        assert_close(shares, torch.tensor(wanted), rtol=0, atol=0.04)
        assert drawn.val[:2].tolist() == [[1, 3, 0, 4][each] for each in other[:2]]
    assert a.sample(dim, -1).to_dense().tolist() == a.to_dense().tolist()


def test_a_write_to_the_indices_is_followed_and_never_reaches_the_graph(dgl, device):
    graph, x = dgl.graph(([0, 1], [1, 2])).to(device), torch.tensor([1.0, 2, 4], device=device)
    a = graph.adj()
    assert type(a) is sparse().SparseMatrix
    assert (a @ x).tolist() == [2, 4, 0]
    a.col.zero_()
    assert (a @ x).tolist() == [1, 1, 0]
    assert torch.sparse.mm(graph.adj(), x[:, None]).tolist() == [[2], [4], [0]]
    graph.edata["w"] = x[1:]
    assert (copy.deepcopy(graph.adj(eweight_name="w")) @ x).tolist() == [4, 16, 0]


@pytest.mark.parametrize("form", FORMATS)
def test_a_write_that_torch_does_not_see_never_gives_a_stale_product(dgl, device, form):
    a, x = matrix(device, form)[0], torch.arange(5.0, device=device)
    a @ x
    minor = a.col if form == "coo" else getattr(a, form)()[1]
    minor.data.zero_()
    if device.type != "cuda":
        row, column = a.indices().cpu()
        wanted = torch.zeros(4).index_add(0, row, a.val.cpu() * column)
        assert (row if form == "csc" else column).count_nonzero() == 0
        assert_close((a @ x).cpu(), wanted)
    elif getattr(torch.cuda, "is_mock", False):  # on a real GPU, the assertion ends the process
        with pytest.raises(RuntimeError, match="Expected Tensor with single nonzero"):
            a @ x


@on("cpu")
def test_equal_matrices_share_their_sorted_entries_but_no_write(dgl, device):
    (a, x), (b, _) = matrix(device, "coo"), matrix(device, "coo")
    assert a.c_sparse_matrix.pattern.graph() is b.c_sparse_matrix.pattern.graph()
    for indices in (a.T.row, a.csr()[1], a.row):
        indices.zero_()
    assert_close(exact(b.T @ torch.eye(4)), x.T)
    assert_close(exact(b @ torch.eye(5)), x)


@on("cpu")
@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr", "ignore:.*torch.jit")
def test_a_product_can_be_linearized(dgl, device):
    (a, x), b = matrix(device, "coo"), dense(device, 5, 2).detach()
    assert_close(exact(torch.func.linearize(a.__matmul__, b)[1](b)), x @ exact(b))


@on("cpu")
def test_the_gradient_of_a_sparse_product_takes_linear_memory(dgl, device, monkeypatch):
    monkeypatch.setattr("nbkit.sparse.spspmm.TERMS_AT_ONCE", 1000)
    nodes = torch.arange(2000)
    weights = nodes.float().requires_grad_()
    a = sparse().from_coo(nodes.flip(0), nodes, weights)
    pooled = a @ sparse().from_coo(nodes, nodes % 2, nodes.float())
    tracemalloc.start()
    try:
        pooled.val.sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert weights.grad.tolist() == nodes.tolist()
    assert peak < 2000 * 500


@on("cpu")
def test_a_matrix_first_used_in_inference_or_in_torch_func_can_be_trained(dgl, device):
    (a, x), b = matrix(device, "csr"), dense(device, 5, 2)
    with torch.inference_mode():
        a.softmax() @ b
    jacobian = torch.func.jacrev(lambda b: a.T.T @ b)(b)
    assert_close(exact(jacobian), torch.func.jacrev(x.matmul)(exact(b)))
    assert_same(a.T.T @ b * b[a.row[0]], x @ exact(b) * exact(b)[0], a.val, b)


def ids(*values):
    return torch.tensor(values)


MISTAKES = {
    "do not fit a sparse matrix": lambda sp, a: sp.spmatrix(ids([0], [7]), shape=(2, 2)).sum(0),
    "Give int32 or int64": lambda sp, a: sp.spmatrix(torch.ones(2, 1), shape=(2, 2)),
    "rows, columns": lambda sp, a: sp.spmatrix(ids([0], [0], [0])),
    "never falls": lambda sp, a: sp.from_csr(ids(0, 2, 1), ids(0)).row,
    "5 entries in indptr": lambda sp, a: sp.from_csr(ids(0, 1), ids(0), shape=(4, 4)),
    "one for each of the": lambda sp, a: sp.val_like(a, a.val[1:]),
    "of one shape": lambda sp, a: a + a.T,
    "torch.float64": lambda sp, a: a * a.double(),
    "same sparsity": lambda sp, a: a / sp.identity(a.shape),
    "coalesce": lambda sp, a: a @ sp.spmatrix(ids([4, 4], [0, 0])),
    "spmm cannot multiply": lambda sp, a: a @ torch.ones(4, 2),
    "sddmm cannot multiply": lambda sp, a: sp.sddmm(a, torch.ones(4, 2), torch.ones(5, 2)),
    "dim cannot be 2": lambda sp, a: a.softmax(2),
    "rtype cannot be": lambda sp, a: a.reduce(0, "max"),
    "from 0 to 3": lambda sp, a: a.index_select(0, ids(4)),
    "within 0:5": lambda sp, a: a.range_select(1, slice(2, 6)),
    "probabilities": lambda sp, a: (-a).sample(0, 1, bias=True),
    "fanout cannot be": lambda sp, a: a.sample(0, -2),
    "each index once": lambda sp, a: a.compact(0, ids(1, 1)),
    "before tracing": lambda sp, a: torchscript.trace(
        lambda values: (sp.val_like(a, values) @ a.T).val, a.val
    ),
}


@pytest.mark.versions
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(dgl, native, words):
    with pytest.raises(NbkitError, match=words):
        MISTAKES[words](sparse(), matrix("cpu", "coo")[0])


@pytest.mark.versions
def test_the_manuals_example(dgl, native):
    names = {}
    page = (ROOT / "docs/dgl-sparse.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    looped = names["graph"].adj().to_dense() + torch.eye(4)
    norm = looped.sum(1).rsqrt().diag()
    assert_close(names["hidden"], norm @ looped @ norm @ names["features"])


@pytest.mark.skipif(
    torch.__version__ >= (2, 2, 2) or ".post" in torch.__version__,
    reason="the wheel has no library for this torch",
)
def test_entries_come_in_the_order_of_the_wheels_own_library(dgl, native, monkeypatch):
    def results():
        for first, second, batch in itertools.product(*[[*FORMATS, "diag"]] * 2, [(), (2,)]):
            a, b = (
                matrix("cpu", first, batch=batch)[0],
                matrix("cpu", second, batch=batch, seed=1)[0],
            )
            made = [a + b, a * b, a / a, a.T, a.coalesce(), a.softmax(0), a.compact(1, ids(3))[0]]
            made += [a.index_select(0, ids(2, 0)), a.range_select(1, slice(1, 4))]
            if not batch and "diag" not in (first, second):
                made.append((a @ b.T).coalesce())
            for each in made:
                yield each.shape, each.is_diag(), each.indices(), each.val, each.csr()[:2]
            yield [a.reduce(dim, how) for dim in (0, 1) for how in ("smax", "smean", "sprod")]

    ours = list(results())
    monkeypatch.setattr(torch.ops, "dgl_sparse", type(torch.ops.dgl_sparse)("dgl_sparse"))
    assert isinstance(sparse().identity((1, 1)).c_sparse_matrix, torch.ScriptObject)
    assert_close(ours, list(results()))
