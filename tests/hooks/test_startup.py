"""The ways to turn the bridge on, each in a new Python."""

import sys

import pytest

from nbkit.bridges import LIBRARIES
from nbkit.dgl_bridge import probe
from nbkit.hooks import autoload, children, notices
from support import ROOT, in_ipython, shell
from support.dgl_cases import need_dgl

ANNOUNCEMENT = "runs through nbkit's bridge"
ALL_OFF = {library.variable: 0 for library in LIBRARIES}
FORMAT_1 = (ROOT / "tests/formats/autoload-1.pth").read_text()


@pytest.fixture(autouse=True)
def _as_a_user_would_start(monkeypatch, tmp_path):
    need_dgl()
    for name in (notices.ANNOUNCED, "DGLBACKEND", "NBKIT_DGL", children.AUTOLOAD):
        monkeypatch.setenv(name, "")  # so that it is put back
        monkeypatch.delenv(name)
    monkeypatch.setenv("DGLDEFAULTDIR", str(tmp_path / "dgl-settings"))


def python(program, **changes):
    return shell(sys.executable, "-c", program, **changes)


def other_dgl(folder, version, code=""):
    (folder / "dgl/_ffi").mkdir(parents=True)
    (folder / "dgl/__init__.py").write_text(code)
    (folder / "dgl/_ffi/libinfo.py").write_text(f'__version__ = "{version}"\n')
    return folder


@pytest.mark.slow
def test_in_a_notebook_import_dgl_just_works_and_says_so_once(tmp_path):
    output = in_ipython(
        "import sys; assert 'torch' not in sys.modules",
        "import nbkit; nbkit.disable_dgl(); nbkit.enable_dgl()",
        "!{sys.executable} -c 'import dgl; print(dgl.rand_graph(3, 7))' 2>/dev/null",
        "import dgl",
        "%reload_ext nbkit",
        "import dgl.nn; assert dgl.rand_graph(4, 5).adj().nnz == 5",
    )

    assert "success [True, True, True, True, True, True, True]" in output
    assert "num_edges=7" in output
    assert output.count(ANNOUNCEMENT) == 1
    assert not (tmp_path / "dgl-settings").exists()


AFTER_A_FAILURE = """
import sys
sys.modules["torchdata"] = None
try:
    import dgl
except ImportError:
    print("failed")
import nbkit
nbkit.enable_dgl()
import dgl, multiprocessing
graph = dgl.graph(([0, 1], [1, 1]))
try:
    graph._graph.num_edges(7)
except dgl.DGLError:
    print("caught")
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply_async(dgl.reverse, (graph,)).get(300).out_degrees().tolist())
"""


@pytest.mark.slow
def test_it_works_after_a_failed_import_and_in_a_spawned_worker():
    done = python(AFTER_A_FAILURE)

    assert done.stdout.splitlines()[-3:] == ["failed", "caught", "[0, 2]"], done.stderr
    assert done.stderr.count(ANNOUNCEMENT) == 1


@pytest.mark.slow
def test_the_installs_check_passes_on_the_binding_that_python_3_13_uses():
    program = f"from {probe.__name__} import compute; print(compute('cpu', None, True))"
    assert python(program, DGL_FFI="ctypes").stdout == "2.1.0\n"


@pytest.mark.parametrize("version", ["2.4.0", "0.1.3", "2.1.0+cu121"])
def test_an_unknown_dgl_is_refused_by_name_or_if_nobody_asked_left_alone(tmp_path, version):
    path = other_dgl(tmp_path, version, "print('their own')")
    unasked = "import nbkit.bridges as b; b.enable_by_default(); import dgl"

    refused = python("import nbkit; nbkit.enable_dgl()", PYTHONPATH=path)
    left = python(unasked, PYTHONPATH=path)

    assert f"NbkitError: This is DGL {version}," in refused.stderr
    assert (left.stdout, "left as it is" in left.stderr) == ("their own\n", True)


@pytest.mark.parametrize(
    ("program", "variables"),
    [("b.enable_dgl(); b.disable_dgl()", {}), ("b.enable_dgl_by_default()", ALL_OFF)],
)
def test_it_can_be_kept_off(program, variables):
    start = "import sys, nbkit.dgl_bridge as b; before = sys.meta_path[:]"
    end = "print(sys.meta_path == before, 'torch' in sys.modules)"
    assert python(f"{start}; {program}; {end}", **variables).stdout == "True False\n"


AUTOLOADED = """
import site, sys
before = set(sys.modules)
site.addsitedir(sys.argv[1]), site.addsitedir(sys.argv[1])  # a venv's are read twice
print(sorted(name for name in set(sys.modules) - before if not name.startswith("encodings")))
exec(sys.argv[2])
import dgl
print("exec_module" in vars(dgl.__loader__), [f for f in sys.meta_path if "Autoload" in repr(f)])
"""


@pytest.mark.parametrize(
    ("first", "variables", "is_hooked"),
    [
        ("", {}, True),
        ("import nbkit.bridges as b; b.enable_by_default()", {}, True),  # as in a notebook
        ("", {"NBKIT_DGL": 0}, False),
        ("import nbkit; nbkit.disable_dgl()", {}, False),
        ("sys.modules['nbkit'] = None", {}, False),  # it has been uninstalled
    ],
)
@pytest.mark.parametrize("text", [autoload.pth_text(LIBRARIES), FORMAT_1], ids=["now", "format-1"])
def test_the_autoload_file_imports_nothing_until_dgl_is_asked_for(
    tmp_path, first, variables, is_hooked, text
):
    other_dgl(tmp_path, "2.4.0")  # which loads at once
    (tmp_path / "autoload.pth").write_text(text)

    done = shell(sys.executable, "-c", AUTOLOADED, tmp_path, first, cwd=tmp_path, **variables)

    assert done.stdout == f"[]\n{is_hooked} []\n", done.stderr


@pytest.mark.slow
def test_an_autoload_file_of_format_1_reaches_child_processes(tmp_path):
    (tmp_path / "autoload.pth").write_text(FORMAT_1)
    child = "import dgl; print(dgl.function.copy_src('h', 'm').name)"
    start = f"import site, subprocess, sys; site.addsitedir({str(tmp_path)!r})"
    look = "import importlib.util; importlib.util.find_spec('dgl')"

    done = python(f"{start}; {look}; subprocess.run([sys.executable, '-c', {child!r}])")

    assert done.stdout == "copy_u\n", done.stderr
