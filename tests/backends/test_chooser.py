"""Which back end takes a call, and what a user is told about it."""

import pytest
import scipy.sparse as sp
import torch

from nbkit import FallbackWarning, NbkitError, explain
from nbkit.backends import cases, chooser
from nbkit.backends.families import Sum, Training
from nbkit.backends.families.training.ranking import ranking_cases
from nbkit.backends.families.training.sampled_softmax import sampled_softmax_cases
from nbkit.backends.family import Backend, Suite
from nbkit.csr import Csr
from support.libraries import CPU


class Counting(Backend):
    """A family with no kernel, no graph and no float type."""

    family, dtypes = "counting", ()

    def count(self, ids):
        self._expect("ids", ids, (None,), torch.int64)
        assert self.library_for("count") is None
        return ids.bincount()


@pytest.fixture(autouse=True)
def _explaining(monkeypatch):
    monkeypatch.setenv("NBKIT_EXPLAIN", "1")
    monkeypatch.setattr(explain, "_explained", set())
    monkeypatch.setattr(chooser, "_chosen", {})


def explained(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if " runs on " in line]


def double(backend):
    backend.spmm(Csr(sp.identity(2) * 2), torch.ones(2, 1), out := torch.empty(2, 1))
    assert out.tolist() == [[2], [2]]


def test_each_kind_of_call_is_explained_once_and_only_when_asked(native, capsys, monkeypatch):
    monkeypatch.delenv("NBKIT_EXPLAIN")
    double(native)
    assert explained(capsys) == []

    monkeypatch.setenv("NBKIT_EXPLAIN", "1")
    double(native)
    double(native)

    assert explained(capsys) == [
        "nbkit: spmm (float32, cpu) runs on native-cpu: its compiled kernel passed the self-check."
    ]


def test_having_no_kernel_by_design_is_explained_and_is_no_fallback(capsys, monkeypatch):
    monkeypatch.setenv("NBKIT_STRICT", "1")

    counts = chooser.backend_for(CPU, Counting).count(torch.tensor([1, 1]))
    chooser.backend_for(CPU, Sum, torch.float64).will_run("aggregate")

    assert counts.tolist() == [0, 2]
    assert [line.split(" runs on reference (plain torch): ") for line in explained(capsys)] == [
        ["nbkit: count (cpu)", "it has no kernel for this device."],
        ["nbkit: aggregate (float64, cpu)", "it has no kernel for this dtype."],
    ]


def test_a_kernel_that_cannot_be_built_is_a_fallback(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "missing"))
    with pytest.warns(FallbackWarning, match="reference kernels run instead"):
        double(chooser.backend_for(CPU))
    (line,) = explained(capsys)
    assert line.endswith("reference (plain torch): its kernel is unavailable (no-compiler).")

    monkeypatch.setenv("NBKIT_STRICT", "1")
    with pytest.raises(NbkitError, match="NBKIT_STRICT is set"):
        chooser.backend_for(CPU)


def test_a_primitive_that_a_gpu_lacks_is_not_called_native(emulated, capsys, monkeypatch):
    monkeypatch.setenv("NBKIT_STRICT", "1")
    backend = Training(CPU, library=emulated.library, why="it is compiled")
    cases.compare(backend, Suite(Training, [ranking_cases, sampled_softmax_cases], [(1, 4)]))
    assert backend.name == "native-cuda"

    backend.will_run("top_sparse_products")

    assert backend.name == "native-cuda+reference"
    said = "top_sparse_products (float32, cpu) runs on reference (plain torch): it has no kernel"
    assert any(said in line for line in explained(capsys))
