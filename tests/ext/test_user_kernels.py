"""`nbkit build FILE...` and `%%accel build`, with real compilers."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError
from nbkit.ext.user import functions
from nbkit.ext.user.runner import only_device
from nbkit.ext.user.sources import Source
from support import ROOT, here, in_ipython, need, script, shell
from support.machines import SimulatedHost, mock_dtk, mock_rocminfo, smi_table

PAGE = (ROOT / "docs/own-kernels.md").read_text()
QUERY, ADDITION, SCALE, CALL = re.findall(r"```(?:cpp|python)\n(.*?)```", PAGE, re.DOTALL)

no_gpu = pytest.mark.skipif(
    Path("/dev/kfd").exists() or Path("/dev/nvidiactl").exists(), reason="there is a GPU here"
)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    need("c++")
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text.removeprefix("%%accel build"))
    return name


@no_gpu
@pytest.mark.slow
def test_the_device_query_is_one_cell(tmp_path, monkeypatch):
    """rocminfo names a GPU, and the real runtime then finds none."""
    need("hipcc")
    mock_rocminfo(tmp_path, monkeypatch, "ROCk", "gfx90a")

    said = in_ipython(QUERY)

    assert "Compiling cell.cpp for gfx90a" in said
    assert re.search(r"no GPU: .*[Dd]evice", said)
    assert "The program failed: it ended with status 1" in said
    assert "success [True, False]\nimported []" in said
    assert not re.search("Traceback|warning", said)


@no_gpu
@pytest.mark.slow
def test_a_login_node_builds_a_program_that_finds_dtk_by_itself(tmp_path, monkeypatch):
    dtk = mock_dtk(tmp_path / "my dtk", monkeypatch)

    result = here("build", write("my add's.cpp", ADDITION), "--arch", "gfx906", "-o", "add")

    assert (result["device"], result["kind"], result["ran"]) == ("dcu", "program", False)
    assert b"amdhsa--gfx906" in Path("add").read_bytes()
    assert f"=> {dtk}/hip/lib/libamdhip64" in shell("ldd", "add").stdout
    assert re.match(r"HIP says: .*[Dd]evice", shell("./add").stdout)


@no_gpu
@pytest.mark.slow
def test_the_vector_addition_is_cuda_after_a_renaming(tmp_path, monkeypatch, capsys):
    need("nvcc")
    script(tmp_path / "nvidia-smi", f"echo '{smi_table(['A100'], '580.1')}'")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    cuda = ADDITION.replace("hip/hip_runtime", "cuda_runtime").replace("hip", "cuda")

    with pytest.raises(NbkitError, match=r"(?s)program failed.*(driver|device)"):
        here("build", write("my add.cpp", cuda), "-o", "add")

    assert b"-arch sm_80" in Path("add").read_bytes()


LAUNCHER = """
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define last_error hipGetLastError
#else
#include <cuda_runtime.h>
#define last_error cudaGetLastError
#endif
extern "C" __global__ void clear(float* x) { x[threadIdx.x] = 0; }
extern "C" int launch(float* x) { clear<<<1, 4>>>(x); return last_error(); }
"""


@no_gpu
@pytest.mark.parametrize(
    ("compiler", "arch", "statuses"),
    [("hipcc", "gfx1030", {100, 101}), ("nvcc", "sm_80", {35, 100})],
)
@pytest.mark.slow
def test_one_source_is_a_library_for_either_vendor(compiler, arch, statuses):
    need(compiler)

    result = here("build", write("both.cu", LAUNCHER), "--arch", arch)

    assert result["functions"] == ["int launch(float* x)"]
    loaded = functions.load(result["path"], result["functions"], result["device"])
    assert loaded["launch"](None) in statuses  # the runtime's own word for no GPU


def test_a_cell_defines_its_functions_and_running_it_again_replaces_them():
    write("mine.h", "#define BY 2")
    again = SCALE.replace("<cstdint>", '<cstdint>\n#include "mine.h"').replace("*= by", "+= BY")

    said = in_ipython(
        SCALE, CALL, again, CALL, "%%accel info\nint x;", "%%accel build\n\nint x = y;"
    )

    assert re.search(r"(?s)2.5000, 2.5000.*3\., 3\.", said)
    assert "Only `%%accel build`" in said
    assert re.search(r"^cell.cpp:3:\d+: error", said, re.MULTILINE)
    assert "success [True, True, True, True, True, False, False]" in said


def test_files_headers_macros_libraries_and_arguments():
    write("inc/seven.h", 'extern "C" int seven(); int twice(int);')
    Path("my libs").mkdir()
    here(
        "build", write("seven.cc", 'extern "C" int seven() { return 7; }'), "-o", "my libs/libs.so"
    )
    write("twice.cxx", "int twice(int x) { return 2 * x; }")
    main = """#include <cstdio>
        #include <seven.h>
        int main(int, char** argv) { printf("%s %d %s\\n", WHO, twice(seven()), argv[1]); }"""
    flags = ["-Iinc", '-DWHO="me"', "-L", "my libs", "-l:libs.so", "--flag=-g"]

    result = here("build", write("$a; b.cpp", main), "twice.cxx", *flags, "--args", "'x $y'")

    assert (result["device"], result["ran"], result["output"]) == ("cpu", True, "me 14 x $y\n")
    assert shell(result["path"], "z", cwd="/").stdout == "me 14 z\n"


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("int main() { return x; }", "build-failed", r"error +a\.cpp:1:\d+: error"),
        ('int f(); extern "C" int g() { return f(); }', "build-failed", "undefined reference"),
        ("int main() { return 3; }", "program-failed", "status 3"),
        (
            'int main() { __builtin_puts("so far"); __builtin_trap(); }',
            "program-failed",
            r"(?s)signal.*so far",
        ),
        ("int x = (__builtin_trap(), 1);", "load-failed", "signal"),
    ],
)
def test_what_goes_wrong_is_said(source, code, words):
    with pytest.raises(NbkitError, match=words) as raised:
        here("build", write("a.cpp", source))
    assert raised.value.finding.code == code


@pytest.mark.parametrize(
    ("visible", "index", "mask"), [(None, 1, "1"), ("4,6", 1, "6"), ("4", 1, "")]
)
def test_a_numbered_gpu_is_counted_among_the_visible_ones(visible, index, mask):
    host = SimulatedHost(variables={"HIP_VISIBLE_DEVICES": visible} if visible else {})
    assert only_device(host, "dcu", index) == {"HIP_VISIBLE_DEVICES": mask}


def test_out_replaces_its_own_earlier_result_and_no_other_program():
    theirs = Path(shutil.copy(need("true"), "theirs")).read_bytes()
    with pytest.raises(NbkitError, match="not a file that nbkit built"):
        here("build", write("a.cpp", "int main() {}"), "-o", "theirs")
    assert Path("theirs").read_bytes() == theirs

    for status in (1, 2):
        here("build", write("a.cpp", f"int main() {{ return {status}; }}"), "-o", "a", "--no-run")
        assert shell("./a").returncode == status


def test_no_run_runs_nothing():
    result = here("build", write("a.cpp", "int main() { return 3; }"), "--no-run")
    assert (result["ran"], shell(result["path"]).returncode) == (False, 3)


@no_gpu
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("missing.cpp", "No such file"),
        ("notes.txt", "not a HIP, CUDA or C"),
        ("a.cpp -o notes.txt", "Nothing was changed"),
        ("a.cpp -o a.cpp", "Nothing was changed"),
        ("a.cpp -o .", "Nothing was changed"),
        ("a.cpp -o nowhere/a", "no folder"),
        ("a.cpp --args '", "quotes"),
        ("a.cpp --operators", "not for your own"),
        ("a.cpp --device gcu", "none of those runs on gcu"),
        ("-o a", "none is named"),
        ("a.hip", "--arch gfx906"),
        ("a.cu", "--arch sm_90"),
        ("a.hip a.cu", "some are CUDA"),
        ("a.hip --device cpu", "a.hip is HIP, which does not run on cpu"),
        ("a.cu --arch gfx906", "a.cu is CUDA"),
        ("$HOME.cu --arch sm_80", "nvcc cannot take a path"),
    ],
)
def test_bad_requests_are_refused_and_nothing_is_lost(words, said):
    names = ["a.cpp", "a.hip", "a.cu", "$HOME.cu", "notes.txt"]
    for name in names:
        write(name, "int main() {}")

    with pytest.raises(NbkitError, match=said):
        here("build", *words.split())

    assert {p.name: p.read_text() for p in Path().iterdir()} == dict.fromkeys(
        names, "int main() {}"
    )


@pytest.mark.parametrize(
    ("name", "text", "kinds"),
    [
        ("a.cpp", '\ufeff # include "hip/hip_runtime.h"\n__global__ void f();', ("dcu", "rocm")),
        ("a.cu", "#include <hip/hip_runtime.h>", ("dcu", "rocm")),
        ("a.cpp", "__global__ void f();", ("cuda",)),
        ("a.cpp", "// __global__\n/*\n#include <hip/hip_runtime.h> */\n#include <ship/a.h>", ()),
        ("a.cpp", 'auto a = "/*";\n#include <cuda.h>\nauto b = "*/";', ("cuda",)),
    ],
)
def test_the_language_is_read_from_the_source(name, text, kinds):
    assert Source.read(write(name, text)).kinds == kinds


TYPES = [name for name in functions.DTYPES if "Error" not in name] + ["unsigned int", "long int"]
LIBRARY = """
#include <cstddef>
#include <cstdint>
struct Pair { double a, b, c; };
extern "C" {
double total(const double* __restrict__ x,  // a comment, (with brackets)
             std::size_t n) noexcept { return n ? x[0] + total(x + 1, n - 1) : 0; }
void fill(std::int32_t x[], int n) { for (int i = 0; i < n; i++) x[i] = i; }
const char* rest(const char* text) { if (total(nullptr, 0)) { return ""; } return text + 1; }
__attribute__((visibility("default"))) int nothing(void) { return 5; }
Pair pair() { return {}; }
void by_reference(int& x) { x = 1; }
void by_value(Pair) {}
}
""" + "\n".join(f'extern "C" {t} same{n}({t} x) {{ return x; }}' for n, t in enumerate(TYPES))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    need("c++")
    result = here("build", write(tmp_path_factory.mktemp("own") / "a.cpp", LIBRARY))
    return functions.load(result["path"], result["functions"], "cpu")


def test_functions_take_tensors_arrays_and_text(library):
    x = torch.zeros(5, dtype=torch.int32)
    library["fill"](x[1:], np.int64(3))

    assert x.tolist() == [0, 0, 1, 2, 0]
    assert library["total"](np.array([0.5, 2]), 2) == 2.5
    assert (library["rest"](b"abc"), library["nothing"]()) == (b"bc", 5)
    assert not {"pair", "by_reference", "by_value"} & set(library)


@given(st.integers(-(2**65), 2**65) | st.integers(-300, 300))
def test_a_number_arrives_whole_or_not_at_all(library, number):
    for n, name in enumerate(TYPES):
        dtype = np.dtype(functions.DTYPES[name.removesuffix(" int")])
        same = library[f"same{n}"]
        if dtype.kind == "f":
            assert same(number) == dtype.type(float(number))
        elif number in (
            (0, 1) if dtype.kind == "b" else range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
        ):
            assert same(number) == number
        else:
            with pytest.raises(ValueError, match="cannot take the number"):
                same(number)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((torch.zeros(4, dtype=torch.int64), 4), "int64 values"),
        ((np.zeros(4, ">i4"), 4), ">i4 values"),
        ((torch.zeros(8, dtype=torch.int32)[::2], 4), "not contiguous"),
        ((torch.zeros(4, dtype=torch.int32).to_sparse(), 4), "not contiguous"),
        ((torch.zeros(4, dtype=torch.int32, device="meta"), 4), "a tensor on meta"),
        ((np.frombuffer(bytes(16), np.int32), 4), "read-only"),
        ((bytes(16), 4), "a bytes"),
        (([0] * 4, 4), "a list"),
        ((None, 0.5), "a float for `int n`"),
        ((None,), "takes 2 argument"),
    ],
)
def test_a_wrong_argument_raises_before_the_call(library, arguments, said):
    with pytest.raises(ValueError, match=said):
        library["fill"](*arguments)
