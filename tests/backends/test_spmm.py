"""spmm on every back end, against scipy and torch's Adam in float64."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit import csr
from nbkit.backends.operands import Adam, Masks
from nbkit.csr import HEAVY_DEGREE, Csr
from support.libraries import CPU


def matrix_with(degrees, cols, rng):
    dense = np.zeros((len(degrees), cols), np.float32)
    for row, degree in zip(dense, degrees):
        row[rng.permutation(cols)[:degree]] = rng.normal(size=min(degree, cols))
    return sp.csr_matrix(dense)


def on(backend, values, dtype=torch.float32):
    return None if values is None else torch.tensor(values, dtype=dtype, device=backend.device)


def assert_matches(actual, expected):
    np.testing.assert_allclose(actual.cpu().numpy(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 7, 8, 16, 20, 32, 33, 64, 100, 128, 132, 255, 516])
def test_any_width_on_empty_light_and_heavy_rows(backend, width):
    rng = np.random.default_rng(width)
    degrees = [0, 1, 3, 4, 5, 16, 17, 33, HEAVY_DEGREE, HEAVY_DEGREE + 1, 257, 600, 0]
    matrix, x = matrix_with(degrees, 600, rng), rng.normal(size=(600, width))
    out = on(backend, np.full((len(degrees), width), np.nan))

    backend.spmm(Csr(matrix, backend.device), on(backend, x), out)

    assert_matches(out, matrix @ x)


@given(
    degrees=st.lists(st.integers(0, 12) | st.integers(120, 300), max_size=70),
    cols=st.integers(0, 300),
    width=st.integers(0, 70),
    used=st.tuples(*[st.booleans()] * 4),
    seed=st.integers(0, 99),
)
def test_masked_rows_are_neither_read_nor_written(backend, degrees, cols, width, used, seed):
    rng, rows = np.random.default_rng(seed), len(degrees)
    matrix = matrix_with(degrees, cols, rng)
    masks = [rng.integers(3, size=n) if use else None for n, use in zip((cols, rows, rows), used)]
    x, z, before = (rng.normal(size=(n, width)) for n in (cols, rows, rows))

    def outside(mask, values, filler):
        return values if mask is None else np.where(mask[:, None], values, filler)

    out = on(backend, before)
    backend.spmm(
        Csr(matrix, backend.device),
        on(backend, outside(masks[0], x, np.nan)),
        out,
        on(backend, outside(masks[1], z, np.nan)) if used[3] else None,
        Masks(*(on(backend, mask, torch.int32) for mask in masks)),
    )

    total = matrix @ outside(masks[0], x, 0) + used[3] * outside(masks[1], z, 0)
    assert_matches(out, outside(masks[2], total, before))


@pytest.mark.parametrize("width", [1, 4, 8, 16, 20, 64])
def test_a_rows_sum_is_bitwise_the_same_beside_any_other_rows(backend, width):
    rng = np.random.default_rng(width)
    matrix, order = matrix_with(rng.integers(40, size=31), 50, rng), rng.permutation(31)
    x, z = on(backend, rng.normal(size=(50, width))), rng.normal(size=(31, width))
    out, shuffled = on(backend, np.zeros((2, 31, width)))

    backend.spmm(Csr(matrix, backend.device), x, out, on(backend, z))
    backend.spmm(Csr(matrix[order], backend.device), x, shuffled, on(backend, z[order]))

    np.testing.assert_array_equal(shuffled.cpu().numpy(), out.cpu().numpy()[order])


@pytest.mark.parametrize("width", [5, 64, 200])
def test_the_adam_epilogue_is_torchs_adam(backend, width):
    rng = np.random.default_rng(0)
    matrix = matrix_with([0, 2, 9, 200, 30], 200, rng)
    uses, live = np.array([1, 0, 3, 2, 1]), np.array([1, 1, 1, 1, 0])
    start = rng.normal(size=(5, width))
    expected = torch.tensor(start, requires_grad=True)
    optimiser = torch.optim.Adam([expected], lr=0.05)
    table, mean, variance = (on(backend, start * keep) for keep in (1, 0, 0))

    for step in range(1, 5):
        x, z = rng.normal(size=(200, width)), rng.normal(size=(5, width))
        gradient = matrix @ x + z + 0.3 * uses[:, None] * expected.detach().numpy()
        expected.grad = torch.tensor(gradient * live[:, None])
        optimiser.step()
        adam = Adam(mean, variance, on(backend, uses, torch.int32), 0.3, 0.05, step)
        masks = Masks(out=on(backend, live, torch.int32))
        graph = Csr(matrix, backend.device)
        backend.spmm(graph, on(backend, x), table, on(backend, z), masks, adam)

    assert_matches(table, expected.detach().numpy())
    assert_matches(mean, optimiser.state[expected]["exp_avg"].numpy())
    assert_matches(variance, optimiser.state[expected]["exp_avg_sq"].numpy())


def test_an_infinity_reaches_only_its_neighbours(backend):
    matrix = sp.csr_matrix(np.array([[0, 1, 0], [1, 0, 1], [0, 0, 0]], np.float32))
    x, out = on(backend, [[np.inf] * 4, [1] * 4, [2] * 4]), on(backend, np.ones((3, 4)))

    backend.spmm(Csr(matrix, backend.device), x, out)

    assert out[:, 0].tolist() == [1, np.inf, 0]


def test_tensors_need_no_alignment_and_z_may_be_out(backend):
    rng = np.random.default_rng(0)
    matrix, flat = matrix_with([3, 9], 9, rng), rng.normal(size=1 + 11 * 8)
    x, out = on(backend, flat)[1:].view(11, 8).split([9, 2])

    backend.spmm(Csr(matrix, backend.device), x, out, z=out)

    rows = flat[1:].reshape(11, 8)
    assert_matches(out, matrix @ rows[:9] + rows[9:])


@pytest.mark.parametrize("back_end", ["native", "emulated"])
def test_offsets_are_64_bit(request, back_end):
    backend, rows = request.getfixturevalue(back_end), 2**22 + 2**20
    try:
        x = torch.empty(rows, 512)  # over 2^31 floats, of which two rows are ever touched
    except RuntimeError:
        pytest.skip("this machine will not reserve 11 GB of address space")
    x[5], x[-1] = 1, 10
    graph = Csr(sp.csr_matrix(([2.0, 3.0], [5, rows - 1], [0, 2]), shape=(1, rows)))
    # The same two edges, as they would lie at the end of a graph with 2^33 before them.
    shifted = type("Shifted", (), {"data_ptr": lambda self: self.address})
    for name in ("columns", "weights"):
        stand_in = shifted()
        stand_in.tensor = getattr(graph, name)
        stand_in.address = stand_in.tensor.data_ptr() - 4 * 2**33
        setattr(graph, name, stand_in)
    graph.offsets += 2**33
    out = torch.empty(1, 512)

    backend.spmm(graph, x, out)

    assert out.unique().tolist() == [32]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(4, 2)}, r"x must be torch.float32 \[3, 2\]"),
        ({"x": torch.ones(3, 2).double()}, "not torch.float64"),
        ({"x": torch.ones(3)}, "x must be"),
        ({"x": torch.ones(2, 3).T}, "contiguous"),
        ({"x": torch.ones(3, 2).to_sparse()}, "dense"),
        ({"x": torch.ones(3, 2, device="meta")}, "on cpu, not .* on meta"),
        ({"out": torch.ones(3, 3)}, "out must be"),
        ({"z": torch.ones(2, 2)}, "z must be"),
        ({"masks": Masks(x=torch.ones(3, dtype=torch.bool))}, "the mask of x"),
        ({"adam": Adam(torch.ones(3, 2), torch.ones(1), torch.ones(3), 0, 1, 1)}, "variance"),
    ],
)
def test_a_wrong_argument_raises_before_a_pointer_is_passed(native, change, message):
    arguments = {"x": torch.ones(3, 2), "out": torch.ones(3, 2), **change}
    with pytest.raises(ValueError, match=message):
        native.spmm(Csr(sp.identity(3), CPU), **arguments)


def test_out_may_not_overlap_x(native):
    memory = torch.ones(5, 2)
    with pytest.raises(ValueError, match="overlap"):
        native.spmm(Csr(sp.identity(3)), memory[:3], memory[2:])


@pytest.mark.parametrize(
    ("columns", "offsets"), [([3], [0, 1, 1]), ([-1], [0, 1, 1]), ([0], [0, 9, 1])]
)
def test_a_graph_with_an_index_out_of_range_is_refused(columns, offsets):
    matrix = sp.csr_matrix(([1.0], [0], [0, 1, 1]), shape=(2, 3))
    matrix.indices[:], matrix.indptr[:] = columns, offsets
    with pytest.raises(ValueError, match=r"ind(ex|ices|ptr)"):
        Csr(matrix)


@pytest.mark.parametrize("cache", [0, 2**30])
def test_a_schedule_takes_heavy_rows_first_and_keeps_windows_together(monkeypatch, cache):
    monkeypatch.setattr(csr, "cache_bytes", lambda device: cache)
    degrees = np.random.default_rng(0).integers(HEAVY_DEGREE + 9, size=1000).tolist()

    def place(row):
        is_light = degrees[row] <= HEAVY_DEGREE
        return is_light, row // csr.WINDOW if is_light and not cache else 0, -degrees[row]

    order, heavy = csr.schedule_of(torch.tensor(degrees))

    assert order.tolist() == sorted(range(1000), key=place)
    assert heavy == sum(degree > HEAVY_DEGREE for degree in degrees)
