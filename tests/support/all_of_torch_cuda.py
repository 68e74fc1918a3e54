"""Use every public name of torch.cuda, and the idioms around it, as a CUDA-only program would."""

import contextlib
import inspect
import io
import re
import warnings

import numpy as np
import torch

from nbkit import NbkitError

NAMES_OF_THE_GPU = "cuda", "cuda:0", torch.device("cuda"), torch.device("cuda", 0), 0, np.int64(0)
ARGUMENTS = {
    "debug_mode": lambda: 0,
    "device": lambda: "cuda:0",
    "fraction": lambda: 1.0,
    "new_state": lambda: torch.cuda.get_rng_state(),
    "new_states": lambda: torch.cuda.get_rng_state_all(),
    "obj": lambda: torch.ones(1).cuda(),
    "peer_device": lambda: 0,
    "seed": lambda: 0,
    "stream": lambda: torch.cuda.current_stream(),
    "tensors": list,
}


def public_names():
    parts = "memory", "nccl", "profiler", "random", "sparse", "streams", "graphs", "jiterator"
    for module in (torch.cuda, *(getattr(torch.cuda, part) for part in parts)):
        for name, value in list(vars(module).items()):
            home = str(getattr(value, "__module__", ""))
            is_error = isinstance(value, type) and issubclass(value, Exception)
            is_its_own = home.startswith("torch.cuda") or re.fullmatch(r"\w+Tensor", name)
            if name[0] != "_" and callable(value) and is_its_own and not is_error:
                yield module, name, value


def _use(module, name, real):
    if name.endswith("Tensor"):
        ends = torch.zeros(1, 1, dtype=torch.int64)
        values = torch.ones(1, dtype=real.dtype)
        return getattr(module, name)(*([ends, values, (2,)] if real.is_sparse else [2]))
    try:
        parameters = [] if "Storage" in name else inspect.signature(real).parameters.values()
    except ValueError:
        parameters = []
    needed = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    keywords = {p.name: "cuda:0" for p in parameters if p.name == "device" and p not in needed}
    result = getattr(module, name)(*(ARGUMENTS.get(p.name, int)() for p in needed), **keywords)
    with result if hasattr(result, "__enter__") else contextlib.nullcontext():
        return result


def walk(leaving_out=()):
    """The names that nbkit refused, and the other failures."""
    refused, failed = set(), {}
    for module, name, real in public_names():
        if name in leaving_out:
            continue
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _use(module, name, real)
        except NbkitError:
            refused.add(name)
        except Exception as failure:
            failed[f"{module.__name__}.{name}"] = repr(failure)[:200]
    return refused, failed


def check_naming(device):
    x = torch.ones(1)
    for name in NAMES_OF_THE_GPU:
        made = x.to(name), x.cuda(name), torch.ones(1, device=name), x.to(x.cuda().get_device())
        assert {tensor.device for tensor in made} == {device}
        assert torch.cuda.get_device_properties(name).major >= 8
        assert torch.cuda.get_device_capability(name) == (8, 0)
        assert min(torch.cuda.mem_get_info(name)) >= 0
        assert isinstance(torch.cuda.Stream(device=name), torch.cuda.Stream)
        torch.cuda.set_rng_state(torch.cuda.get_rng_state(name), name)
    assert isinstance(torch.cuda.current_stream(), torch.cuda.Stream)


def check_seeds():
    def draw(seed):
        torch.cuda.manual_seed(seed)
        assert torch.cuda.initial_seed() == seed
        return torch.randn(2, device="cuda").tolist()

    assert draw(1) == draw(1) != draw(2)


def check_default_tensor_type(device):
    try:
        for kind in ("torch.cuda.HalfTensor", torch.cuda.HalfTensor):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                torch.set_default_tensor_type(kind)
                made = torch.zeros(1)
                torch.set_default_tensor_type(torch.FloatTensor)
            assert (made.device, made.dtype) == (device, torch.float16)
            assert (torch.zeros(1).device.type, torch.zeros(1).dtype) == ("cpu", torch.float32)
    finally:
        torch.set_default_dtype(torch.float32)


def check_loading(device):
    torch.save(torch.tensor([1.0, 2.0]), file := io.BytesIO())
    functions = lambda storage, _: storage.cuda(), lambda storage, _: storage.cuda(0)
    for location in ("cuda", torch.device("cuda:0"), {"cpu": "cuda:0"}, *functions):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
        assert (loaded.device, loaded.tolist()) == (device, [1, 2])


def check_prefetching(device):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side), torch.random.fork_rng(devices=[0]):
        x = torch.ones(2).cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(side)
    x.record_stream(torch.cuda.current_stream())
    model = torch.nn.DataParallel(torch.nn.Identity(), device_ids=["cuda:0"])
    assert (model(x).device, model(x).tolist()) == (device, [1, 1])
