"""Programs that say "cuda" run on the device that is there."""

import sys

import pytest
import torch

import nbkit
from nbkit import NbkitError
from nbkit.hooks import notices
from nbkit.hooks.cuda import mapping, target
from nbkit.machine import Device
from support import ROOT, mock_cuda, mock_device, nbkit_command, shell, unavailable
from support.dgl_cases import agree, need_dgl
from support.dgl_worker import MOCK_NPU, on

CUDA_ONLY = ROOT / "tests/support/dgl_cuda_only.py"
NOTICE, IDLE = 'What this program calls "cuda" runs on', "This program trains on the CPU"

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="cuda is real here")


@pytest.fixture
def gcu_machine(tmp_path):
    """The environment of a machine whose torch has a plug-in, which nothing has imported."""
    if not mock_device.AVAILABLE:
        pytest.skip("this torch has no device made in Python")
    (tmp_path / "torch_gcu.py").write_text("import support.mock_gcu")
    return {"PYTHONPATH": f"{tmp_path}:{ROOT / 'tests'}", notices.ANNOUNCED: None}


def run_cuda_only(expected, *options, **variables):
    need_dgl()
    done = nbkit_command("run", *options, CUDA_ONLY, expected, **variables)
    assert done.stdout == "True [-0.4, -0.4]\n", done.stderr
    assert (done.stderr.count(NOTICE), IDLE in done.stderr) == (1, False)
    return done.stderr


def test_a_cuda_only_script_runs_on_the_cpu_when_asked(native):
    run_cuda_only("cpu", "--device", "cpu")


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="DGL 1.1.3 has no wheel for this Python")
def test_it_runs_on_the_dgl_that_many_projects_pin(native, tmp_path):
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", tmp_path
    if shell(*pip, "dgl==1.1.3").returncode:
        unavailable("pip cannot get DGL 1.1.3")

    said = run_cuda_only("cpu", "--device", "cpu", PYTHONPATH=tmp_path)

    assert "DGL 1.1.3 runs through nbkit's bridge" in said


@pytest.mark.slow
@without_a_gpu
def test_a_cuda_only_script_finds_the_plugins_device_by_itself(gcu_machine):
    run_cuda_only("gcu:0", **gcu_machine)


@pytest.mark.slow
def test_a_script_for_the_first_gpu_runs_on_the_second():
    run_cuda_only("cuda:1", "--device", "cuda:1", **mock_cuda(MOCK_CUDA_KERNELS="cpu"))


@on(MOCK_NPU)
@pytest.mark.parametrize("name", ["gat", "rgcn", "sampled_sage", "link_prediction", "batched_gin"])
def test_a_program_that_says_cuda_has_the_losses_of_native_dgl(dgl, programs, device, name):
    agree(dgl, device, lambda at: list(getattr(programs, name)("cuda" if at == device else at)))


IN_A_NOTEBOOK = """
import multiprocessing, sys
from IPython.core.interactiveshell import InteractiveShell
InteractiveShell.instance().run_cell("%load_ext nbkit")
import torch
assert "torch_gcu" not in sys.modules
print(torch.ones(1).cuda().device, flush=True)
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(eval, ["str(__import__('torch').ones(1, device='cuda').device)"]))
import nbkit
print(eval("torch.cuda.is_available()", {"torch": torch, "__name__": "torch.optim"}))
nbkit.disable_dgl()
print(torch.cuda.is_available(), torch.ones is torch._C._VariableFunctions.ones)
"""


@pytest.mark.slow
@without_a_gpu
def test_the_extension_maps_it_in_the_kernel_and_its_workers_until_disabled(gcu_machine):
    done = shell(sys.executable, "-c", IN_A_NOTEBOOK, **gcu_machine)

    assert done.stdout.splitlines() == ["gcu:0", "gcu:0", "False", "False True"], done.stderr
    assert done.stderr.count(NOTICE) == 1


@pytest.fixture
def enabled(dgl, monkeypatch):
    monkeypatch.setattr(target, "_looked_for_idle", False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    nbkit.enable_dgl()
    yield
    mapping.stop()


@without_a_gpu
def test_with_no_accelerator_and_no_option_nothing_is_wrapped(enabled):
    assert torch.zeros is torch._C._VariableFunctions.zeros
    assert ("to" in vars(torch.Tensor), type(torch.cuda)) == (False, type(sys))
    assert not torch.cuda.is_available()


@without_a_gpu
@pytest.mark.parametrize(("name", "reason"), [("npu", "no Ascend NPU"), ("tpu", "not a device")])
def test_a_device_that_is_not_there_is_refused_and_changes_nothing(enabled, name, reason):
    with pytest.raises(NbkitError, match=reason):
        nbkit.enable_dgl(device=name)

    assert mapping.mapped("cuda") == "cuda"


def test_one_process_of_an_nccl_job_runs_on_the_cpu(enabled, tmp_path):
    nbkit.enable_dgl(device="cpu")
    store = f"file://{tmp_path}/store"
    torch.distributed.init_process_group("nccl", store, world_size=1, rank=0)
    try:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda(), [0], 0)
        model(torch.ones(3, 2).cuda()).sum().backward()
    finally:
        torch.distributed.destroy_process_group()

    assert model.module.bias.grad.tolist() == [3]
    assert torch.nn.LazyLinear(1).cuda().cpu().to("cuda")(torch.ones(2)).shape == (1,)


def test_a_graphs_moves_copy_its_features_as_on_a_gpu(enabled, dgl):
    nbkit.enable_dgl(device="cpu")
    graph = dgl.graph(([0], [1]))
    graph.ndata["x"] = torch.zeros(2)

    on_gpu = graph.to("cuda")
    on_gpu.ndata["x"].add_(1)
    on_gpu.to("cuda").to(on_gpu.device).ndata["x"].add_(1)
    back = on_gpu.cpu()
    back.ndata["x"].add_(1)
    back.ndata["y"] = torch.ones(2)

    assert [g.ndata["x"][0].item() for g in (graph, on_gpu, back)] == [0, 2, 3]
    assert "y" not in on_gpu.ndata


def test_a_compiled_function_may_say_cuda(enabled):
    nbkit.enable_dgl(device="cpu")

    def add(x):
        return (
            x.to("cuda")
            + torch.ones(2, device="cuda")
            + x.new_zeros(2)
            + x.cuda().cpu().to(x.device)
        )

    assert torch.compile(add, backend="eager", fullgraph=True)(torch.ones(2)).tolist() == [3, 3]


def test_torch_compile_knows_torchs_own_functions_after_the_mapping(enabled):
    rules = pytest.importorskip("torch._dynamo.trace_rules")

    def compiled():
        torch._dynamo.reset()
        add = torch.compile(lambda x: x.to("cpu") + torch.ones(2), backend="eager", fullgraph=True)
        return add(torch.ones(2)).tolist()

    nbkit.enable_dgl(device="cpu")
    rules.get_torch_obj_rule_map.cache_clear()  # as if this were the process's first compilation
    assert compiled() == [2, 2]
    mapping.stop()
    assert compiled() == [2, 2]


def test_a_plugins_later_patch_of_torch_survives_the_mapping(enabled):
    original = torch.nn.Module.to
    nbkit.enable_dgl(device="cpu")
    torch.nn.Module.to = theirs = lambda module: module
    try:
        nbkit.enable_dgl()
        mapping.stop()
        assert torch.nn.Module.to is theirs
    finally:
        torch.nn.Module.to = original


def train_on_the_cpu():
    optimizer = torch.optim.SGD([torch.zeros(1, device="cpu", requires_grad=True)], lr=1)
    optimizer.step()
    optimizer.step()


@without_a_gpu
@pytest.mark.parametrize(("chosen", "times"), [(None, 1), ("cpu", 0)])
def test_training_beside_an_accelerator_that_torch_cannot_use_is_announced(
    enabled, monkeypatch, capsys, chosen, times
):
    machine = type("Machine", (), {"devices": [Device("npu", 0, "Ascend910B4")]})
    monkeypatch.setattr(target, "survey", lambda *args, **options: machine)
    nbkit.enable_dgl(chosen)

    train_on_the_cpu()

    assert capsys.readouterr().err.count(f"{IDLE}, not on the machine's Ascend910B4") == times


def test_training_beside_an_idle_gpu_is_announced(enabled, gpu, capsys):
    train_on_the_cpu()

    assert capsys.readouterr().err.count(IDLE) == 1
