"""The operators' kernels under the sanitizers, and proof that their self-check can fail."""

import sys

import pytest
import torch

from nbkit import NbkitError
from nbkit.backends import cases, chooser
from nbkit.backends.families import FAMILIES, Edgewise
from nbkit.backends.library import Library
from nbkit.ext.recipe import Variant
from nbkit.validate import kernels
from nbkit.validate.stage import FAILED, PASSED, Job
from support import need, shell
from support.libraries import CPU, SANITIZE, compile_cpu, compile_emulated, with_fault

PROGRAM = """
import sys, torch
from nbkit.backends import library
from nbkit.backends.families import FAMILIES
from nbkit.backends import cases
for path, kind, family, dtype in (word.split(",") for word in sys.argv[1:]):
    loaded = library.Library(path, kind, torch.device("cpu"))
    if kind == "cuda":
        loaded._library.emulator_reverse(1)  # and the threads in the other order
    cases.compare(FAMILIES[family].on(loaded, getattr(torch, dtype)))
"""


@pytest.mark.slow
def test_the_kernels_are_clean_under_the_sanitizers(tmp_path):
    words = []
    for family in ("extreme", "edgewise", "attention", "sampling"):  # sum reads what extreme does
        variant, cpu, gpu = Variant(family), tmp_path / f"{family}.so", tmp_path / f"{family}g.so"
        compile_cpu(cpu, "-shared", "-fPIC", "-O0", "-march=native", *SANITIZE, variant=variant)
        compile_emulated(gpu, "-O0", *SANITIZE, variant=variant)
        words += [f"{cpu},cpu,{family},float32", f"{gpu},cuda,{family},float32"]
    runtimes = [
        shell(need("g++"), f"-print-file-name={name}").stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    done = shell(sys.executable, "-c", PROGRAM, *words, **settings)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "file", "right", "wrong", "caught"),
    [
        ("edgewise", "gpu/edgewise.cu", "__syncthreads();", "", "edge_softmax"),
        ("extreme", "gpu/aggregate.h", "edge < winner[i]", "false", "the winners"),
    ],
)
def test_the_suite_catches_a_planted_fault(tmp_path, family, file, right, wrong, caught):
    sources = with_fault(tmp_path, file, right, wrong)
    path = compile_emulated(tmp_path / "k.so", "-O0", sources=sources, variant=Variant(family))
    operators = FAMILIES[family].on(Library(path, "cuda", CPU), torch.float32)
    with pytest.raises((RuntimeError, NbkitError), match=caught):
        cases.compare(operators)


@pytest.mark.slow
def test_the_full_check_names_each_group_that_is_wrong_and_goes_on(monkeypatch, native):
    class Faulty(Edgewise):
        def _softmax(self, rows, logits, out):
            if self.dtype is torch.bfloat16:
                raise RuntimeError("no such operator")
            super()._softmax(rows, logits * (2 if self.dtype is torch.float16 else 1), out)

    def choose(device, family, dtype):
        return (Faulty if family is Edgewise else family)(device, dtype)

    monkeypatch.setattr(chooser, "backend_for", choose)

    stages = (kernels.in_float32, kernels.in_half_precision)
    verdicts = [stage(CPU, Job("cpu", None, small=False)) for stage in stages]

    assert [verdict.status for verdict in verdicts] == [PASSED, FAILED]
    rows = verdicts[1].tables[0].rows
    wrong = {(row.group, row.dtype): row.error for row in rows if row.result == kernels.WRONG}
    assert list(wrong) == [("edgewise", "float16"), ("edgewise", "bfloat16")]
    assert "in edge_softmax" in wrong["edgewise", "float16"]
    assert "no such operator" in wrong["edgewise", "bfloat16"]
