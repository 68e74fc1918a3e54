"""Libraries that NVRTC built, run on tests/emulator/driver.cpp in place of NVIDIA's driver.

That driver is only ever loaded in a subprocess: it would mislead every later test of this one.
"""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch

from nbkit import NbkitError
from nbkit.backends.cases import compare
from nbkit.backends.families.training import Training
from nbkit.backends.library import Library
from nbkit.ext.builder import build
from nbkit.ext.sources import TRAINING, Variant, variants_in
from nbkit.ext.toolchains import nvrtc
from nbkit.host import Host
from nbkit.machine import Target
from support import mock_cuda, nbkit_command, nbkit_json, need, script, shell, toolkits
from support.build_cache import compiled
from support.libraries import CPU, EMULATOR, STRICT, compile_emulated

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real driver here"),
]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """The folder that holds libcuda.so.1."""
    settings = shell(need("nvcc"), "--dryrun", "-c", "any.cu").stderr
    (cuda_h, *_) = shlex.split(re.search(r"INCLUDES=(.*)", settings)[1])
    source, folder = EMULATOR / "driver.cpp", tmp_path_factory.mktemp("driver")
    command = [need("g++"), *STRICT, "-shared", "-fPIC", cuda_h, source, "-ldl"]
    shutil.copy(compiled(command, [source]), folder / "libcuda.so.1")
    return folder


def emulated(variant):
    return compile_emulated(None, "-O0", "-D__global__=", "-fno-gnu-unique", variant=variant)


def built_by(major, arch, variant):
    recipe = nvrtc.recipe(
        Target("cuda", arch), Host(), variant, str(toolkits.nvrtc(major).resolve())
    )
    return build(recipe, Host()).path


def run(program, *arguments, **changes):
    done = shell(sys.executable, "-c", program, *arguments, **changes)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


PRELUDE = """
import ctypes, json, os, sys, torch
from nbkit.backends import cases
from nbkit.backends.library import Library
from nbkit.backends.families import FAMILIES
cuda = ctypes.CDLL("libcuda.so.1")
state = (ctypes.c_int64 * 5).in_dll(cuda, "stand_in")
FULL, LOADS, LAUNCHES, DEVICE, STREAM = range(5)
"""
EVERY_FAMILY = f"""{PRELUDE}
for path, emulated, family, dtype in json.loads(sys.argv[1]):
    os.environ["EMULATED_KERNELS"] = emulated
    backend = FAMILIES[family].on(Library(path, "cuda", torch.device("cpu")), getattr(torch, dtype))
    cases.compare(backend)
print(list(state))
"""


def test_every_family_launches_its_own_kernels_from_one_process(driver):
    builds = [
        (12, "sm_70", TRAINING),
        (13, "sm_90", Variant("sum", "float16")),
        (12, "sm_80", Variant("extreme", "bfloat16")),
        (11, "sm_120", Variant("edgewise")),  # as PTX
    ]
    others = {v.family for v in variants_in("gpu")} - {v.family for *_, v in builds}
    builds += [(12, "sm_80", Variant(family)) for family in sorted(others)]
    words = [
        [str(built_by(m, arch, v)), str(emulated(v)), v.family, v.dtype] for m, arch, v in builds
    ]

    _, loads, launches, *_ = run(EVERY_FAMILY, json.dumps(words), LD_LIBRARY_PATH=driver)

    assert loads == len(builds)
    assert launches > 300


CONTEXTS = f"""{PRELUDE}
from concurrent.futures import ThreadPoolExecutor
from nbkit.backends import abi
from nbkit.backends.families.training.bpr import BprLossArgs
library, seen = ctypes.CDLL(sys.argv[1]), []
library.nb_error.restype = ctypes.c_char_p
x, triple = torch.ones(1), torch.zeros(3, dtype=torch.int32)
pointers = dict.fromkeys(["output", "table", "margin", "squares"], x.data_ptr())

def launch(stream=0):
    args = BprLossArgs(**pointers, triples=triple.data_ptr(), count=1, width=1)
    status = library.nb_bpr_loss(ctypes.byref(args), ctypes.byref(abi.PLACE(stream=stream)))
    seen.append(library.nb_error(status).decode() if status else [state[LOADS], *state[DEVICE:]])

def choose(ordinal):
    device, context = ctypes.c_int(), ctypes.c_void_p()
    cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    cuda.cuCtxSetCurrent(context)

launch()
choose(1)
state[FULL] = 1
launch()
state[FULL] = 0
launch(2**40)
ThreadPoolExecutor().submit(launch).result()
launch()
print(json.dumps(seen))
"""


def test_a_launch_follows_the_threads_context_and_the_stream(driver):
    library = built_by(12, "sm_70", TRAINING)

    seen = run(CONTEXTS, library, LD_LIBRARY_PATH=driver, EMULATED_KERNELS=emulated(TRAINING))

    # The modules loaded so far, the device and the stream.
    assert seen == [[1, 0, 0], "out of memory", [2, 1, 2**40], [2, 0, 0], [2, 1, 0]]


def test_a_v100_gets_a_library_beside_nvcc_13(tmp_path):
    script(tmp_path / "bin/nvcc", "echo ' V13.0.88'")
    machine = {"CUDA_HOME": tmp_path, "PYTHONPATH": toolkits.nvrtc_site(12)}

    result = nbkit_json("build", "--device", "cuda", "--arch", "sm_70", **machine)

    assert Path(result["compiler"]).name == "libnvrtc.so.12"
    assert toolkits.levels_in(Path(result["path"]).read_bytes()) == {70}
    assert not re.search(
        "libtorch|libc10|libcuda", shell(need("readelf"), "-d", result["path"]).stdout
    )
    with pytest.raises(NbkitError, match=r"(?s)could not be started.*libcuda.so.1, was not found"):
        compare(Training.on(Library(result["path"], "cuda", CPU)))


# The mock GPUs replace the loader, so this takes a fresh copy of it.
FIRST_USE = f"""{PRELUDE}
import importlib.util
from nbkit import NbkitError
from nbkit.backends import chooser, loader
spec = importlib.util.spec_from_file_location("real_loader", loader.__file__)
chooser.loader = importlib.util.module_from_spec(spec)
spec.loader.exec_module(chooser.loader)
os.environ["STAND_IN_FULL"] = "1"  # for the workers, from now on
seen = []
for state[FULL] in (1, 0):
    try:
        with torch.autocast("cpu"), torch.device("cuda:0"):
            seen.append(chooser.backend_for(torch.device("cuda:1")).name)
    except NbkitError as failure:
        seen.append(failure.finding.code)
print(json.dumps(seen))
"""


def test_a_full_gpu_and_an_nvcc_that_fails_lose_no_kernels(driver, tmp_path):
    calls, version = tmp_path / "calls", shell(need("nvcc"), "--version").stdout
    script(
        tmp_path / "bin/nvcc",
        f"""case "$*" in --*) echo '{version}'; exit;; esac
        echo "$*" >> {calls}; echo "host_config.h:1:2: error: unsupported GNU version"; exit 1""",
    )
    machine = mock_cuda(CUDA_HOME=tmp_path, NBKIT_CACHE=tmp_path)
    machine["PYTHONPATH"] = f"{machine['PYTHONPATH']}:{toolkits.nvrtc_site(12)}"
    machine.update(LD_LIBRARY_PATH=driver, EMULATED_KERNELS=emulated(TRAINING))

    done = nbkit_command("build", "--device", "cuda:1", STAND_IN_FULL=1, **machine)

    assert re.search(
        r"(?s)another compiler.*unsupported GNU.*first use.*out of memory", done.stdout
    )
    (library,) = tmp_path.glob("kernels/*/kernels.so")
    made = library.stat().st_mtime_ns
    assert run(FIRST_USE, **machine) == ["device-unavailable", "native-cuda"]
    assert (library.parent / "checked").exists()
    assert library.stat().st_mtime_ns == made
    assert len(calls.read_text().splitlines()) == 1


ASKED = """
import json, torch
from nbkit.backends import cases, selfcheck
from nbkit.ext.sources import TRAINING
from nbkit.machine import Target
from support.libraries import compile_emulated
seen, library = [], str(compile_emulated(None))
cases.compare = lambda backend: seen.append(str(backend.device))
def check(index, arch="sm_75"):
    if reason := selfcheck.check_library(library, Target("cuda", arch), TRAINING, index):
        seen.append(reason.split(" ", 2)[-1])
check(1), check(None), check(2), check(0, "sm_90")
def busy(*_):
    raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable\\nMore.")
torch.ones = busy
check(1)
print(json.dumps(seen))
"""


def test_the_self_check_takes_the_gpu_that_was_asked_for():
    assert run(ASKED, **mock_cuda()) == [
        "cuda:1",
        "cuda:0",
        "sees no sm_75 device",
        "sees no sm_90 device",
        "CUDA-capable device(s) is/are busy or unavailable",
    ]
