"""Code for an older torch and NumPy. `make test-versions` runs this on torch 2.1 and 2.16."""

import collections
import importlib.util
import io
import os
import pickle
import sys

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from nbkit import NbkitError
from nbkit.hooks import notices, older_torch, registry
from nbkit.hooks.older_torch import names
from support import nbkit_command, shell, unavailable
from support.pyg import standins_site

# A release that still has a name may deprecate it.
pytestmark = [pytest.mark.versions, pytest.mark.filterwarnings("ignore")]
weights_only = pytest.mark.skipif(torch.__version__ < (2, 6), reason="it is not yet the default")


@pytest.fixture(autouse=True)
def _restored(monkeypatch):
    monkeypatch.setenv(notices.ANNOUNCED, "")
    with registry.enabled(older_torch.TORCH), registry.enabled(older_torch.NUMPY):
        yield


@pytest.fixture
def _no_torchscript(monkeypatch):
    """As in torch 2.16."""
    for name in names.TORCH["torch.jit"].keys() & vars(torch.jit).keys() - {"fork", "wait"}:
        monkeypatch.delattr(torch.jit, name)
    older_torch.TORCH.detach()
    older_torch.TORCH.attach()


@pytest.mark.usefixtures("_no_torchscript")
def test_scripting_and_tracing_give_what_runs_eagerly_with_one_notice(capsys):
    layer, x = torch.nn.Linear(2, 2), torch.ones(1, 2)

    @torch.jit.script
    def double(x):
        return 2 * x

    class Cell(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.layer = layer

        @torch.jit.script_method
        def forward(self, x):
            return double(self.layer(x))

    frozen, before = torch.jit.freeze(torch.jit.script(layer)), layer(x)
    torch.nn.init.zeros_(layer.weight)

    assert torch.equal(Cell()(x), 2 * layer(x))
    assert torch.jit.trace(func=layer, example_inputs=x) is layer
    assert torch.equal(frozen(x), before)
    assert torch.jit.wait(torch.jit.fork(double, x)).tolist() == [[2, 2]]
    assert capsys.readouterr().err.count("has been removed") == 1


@pytest.mark.usefixtures("_no_torchscript")
def test_what_has_no_equivalent_names_its_replacement():
    with pytest.raises(AttributeError, match=r"Use torch\.export\.load"):
        torch.jit.load("model.pt")
    with pytest.raises(ImportError, match=r"Use torch\.fft\.rfftn"):
        from torch import rfft  # noqa: F401


def test_a_library_that_probes_learns_the_truth(capsys):
    assert not hasattr(np, "asscalar")
    assert getattr(torch, "rfft", None) is None
    assert capsys.readouterr().err == ""


def test_torchs_private_helpers_import():
    from torch._six import container_abcs, string_classes
    from torch._utils import _accumulate

    assert isinstance(b"", string_classes)
    assert container_abcs.Mapping is collections.abc.Mapping
    assert list(_accumulate([1, 2, 3])) == [1, 3, 6]


def test_numpys_aliases_mean_what_they_meant():
    assert np.array([1.5]).astype(np.int).dtype == np.int64
    assert np.float is float
    assert np.asfarray([1], np.int32).dtype == np.float64
    assert np.asfarray([1], np.float32).dtype == np.float32
    assert np.in1d([[1, 2], [3, 4]], [2, 3], invert=True).tolist() == [True, False, False, True]
    assert np.msort([[2, 1], [1, 2]]).tolist() == [[1, 1], [2, 2]]
    assert (np.product([2, 3]), np.trapz([0, 2]), np.NINF) == (6, 1, -np.Inf)
    for name in names.NUMPY["numpy"]:
        assert eval(f"np.{name}") is not None
    with pytest.raises(AttributeError, match="no attribute 'never'"):
        _ = np.never


class Halving(lr_scheduler._LRScheduler):
    def __init__(self, optimizer, last_epoch=-1, verbose=False):
        super().__init__(optimizer, last_epoch, verbose)

    def get_lr(self):
        return [rate / 2**self.last_epoch for rate in self.base_lrs]


@pytest.mark.parametrize(
    "make",
    [
        Halving,
        lambda optimizer: lr_scheduler.StepLR(optimizer, 1, 0.5, -1, True),
        lambda optimizer: lr_scheduler.ExponentialLR(optimizer, gamma=0.5, verbose=False),
        lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, 0, verbose=True),
    ],
)
def test_a_scheduler_takes_verbose(make):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    scheduler = make(optimizer)

    optimizer.step()
    if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        scheduler.step(1.0)
        scheduler.step(1.0)
    else:
        scheduler.step()

    assert optimizer.param_groups[0]["lr"] == 0.5
    assert scheduler.verbose in (True, False)


def test_a_sampler_takes_its_data_source():
    class Backwards(torch.utils.data.Sampler):
        def __init__(self, data):
            super().__init__(data)
            self.size = len(data)

        def __iter__(self):
            return reversed(range(self.size))

    assert list(Backwards("abc")) == [2, 1, 0]


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return io.BytesIO(file.getvalue())


@weights_only
def test_weights_only_stays_on_and_the_error_names_the_ways_forward(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError, match=r"(?s)state_dict.*TORCH_FORCE_NO_WEIGHTS"):
        torch.load(saved(MakesAFolder()))

    assert not (tmp_path / "made").exists()
    assert torch.load(saved({"rows": slice(1, 3)})) == {"rows": slice(1, 3)}


def test_turning_it_off_restores_torch():
    older_torch.TORCH.detach()
    with pytest.raises(AttributeError) as failure:
        _ = torch.rfft
    older_torch.TORCH.attach()

    assert not isinstance(failure.value, NbkitError)


PYG = """
import io, torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import TopKPooling
plain, typed = Data(torch.ones(4, 2), torch.tensor([[0, 1], [1, 2]])), HeteroData()
typed["a"].x, typed["a", "b", "a"].edge_index = plain.x, plain.edge_index
torch.save([plain, typed], file := io.BytesIO())
plain, typed = torch.load(io.BytesIO(file.getvalue()))
print(len(TopKPooling(2)(plain.x, plain.edge_index)[0]), typed.num_edges)
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", ["nbkit run", "stand-ins"])
def test_pyg_imports_and_loads_its_own_data(tmp_path, way):
    if not importlib.util.find_spec("torch_geometric"):
        unavailable("torch_geometric is not installed")
    (tmp_path / "pool.py").write_text(PYG)

    if way == "nbkit run":
        done = nbkit_command("run", tmp_path / "pool.py")
    else:
        path = [str(standins_site()), *filter(None, [os.environ.get("PYTHONPATH")])]
        done = shell(sys.executable, tmp_path / "pool.py", PYTHONPATH=os.pathsep.join(path))

    assert done.stdout == "2 2\n", done.stderr
