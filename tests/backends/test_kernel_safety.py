"""Memory errors, races and thread counts; and proof that the emulator can fail."""

import sys

import pytest

from nbkit import NbkitError
from nbkit.backends.cases import compare
from support import need, shell
from support.libraries import SANITIZE, Emulated, compile_cpu, compile_emulated, with_fault


def compare_under_asan(library, kind):
    runtimes = [
        shell(need("g++"), f"-print-file-name={name}").stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    program = (
        "import sys, torch; from nbkit.backends import cases, library, families;"
        "cases.compare(families.Training.on(library.Library(*sys.argv[1:], torch.device('cpu'))))"
    )
    settings = {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    return shell(sys.executable, "-c", program, library, kind, **settings)


@pytest.mark.slow
def test_the_cpu_kernels_are_clean_under_the_sanitizers(tmp_path):
    library = compile_cpu(tmp_path / "k.so", "-shared", "-fPIC", "-O1", *SANITIZE)
    done = compare_under_asan(library, "cpu")
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_gpu_kernels_are_clean_under_the_sanitizers(tmp_path):
    done = compare_under_asan(compile_emulated(tmp_path / "k.so", *SANITIZE), "cuda")
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_sanitizers_see_a_harmless_looking_read_past_the_end(tmp_path):
    sources = with_fault(tmp_path, "gpu/spmm.h", "(pack < packs ? pack : 0)", "pack")
    library = compile_emulated(tmp_path / "k.so", *SANITIZE, sources=sources)
    assert "heap-buffer-overflow" in compare_under_asan(library, "cuda").stderr


def test_the_gpu_kernels_do_not_depend_on_the_order_of_threads(emulated):
    emulated.reverse(1)
    try:
        compare(emulated)  # raises if an answer differs
    finally:
        emulated.reverse(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "right", "wrong", "caught"),
    [
        ("gpu/spmm.h", "__syncthreads();", "", "differs from the reference"),
        ("gpu/spmm.h", "edge < count - rest;", "edge < kLanes && has_edge;", "never comes"),
        ("gpu/lanes.h", "(kEveryLane << first(), value", "(kEveryLane, value", "outside the mask"),
        ("gpu/top_k.h", "__syncthreads();  //", "//", "differs|never comes"),
    ],
)
def test_the_emulator_catches_a_planted_fault(tmp_path, file, right, wrong, caught):
    sources = with_fault(tmp_path, file, right, wrong)
    backend = Emulated(compile_emulated(tmp_path / "k.so", sources=sources))
    with pytest.raises((RuntimeError, NbkitError), match=caught):
        compare(backend)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 5])
def test_the_cpu_kernels_use_torchs_number_of_threads(native, threads):
    program = f"""
import os, scipy.sparse, torch
from nbkit.csr import Csr
from nbkit.backends.chooser import backend_for
kernels, graph = backend_for(torch.device("cpu")), Csr(scipy.sparse.identity(9))
x, out = torch.ones(9, 4), torch.ones(9, 4)
torch.set_num_threads({threads})
before = len(os.listdir("/proc/self/task"))
kernels.spmm(graph, x, out)
print(len(os.listdir("/proc/self/task")) - before + 1)
"""
    assert shell(sys.executable, "-c", program).stdout.strip() == str(threads)
