"""The ways to turn the bridge on, each in a new Python."""

import json
import signal
import subprocess
import sys

import pytest

from nbkit.bridges import LIBRARIES
from nbkit.dgl_bridge import probe
from nbkit.hooks import autoload, notices
from support import environment, in_ipython, nbkit_command, shell, wait_for
from support.dgl_cases import need_dgl

ANNOUNCEMENT = "runs through nbkit's bridge"


@pytest.fixture(autouse=True)
def _as_a_user_would_start(monkeypatch, tmp_path):
    need_dgl()
    for name in (notices.ANNOUNCED, "DGLBACKEND", "NBKIT_DGL"):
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


def test_in_a_notebook_import_dgl_just_works_and_says_so_once(tmp_path):
    output = in_ipython(
        "import sys; assert 'torch' not in sys.modules",
        "!{sys.executable} -c 'import dgl; print(dgl.rand_graph(3, 7))' 2>/dev/null",
        "import dgl",
        "%reload_ext nbkit",
        "import dgl.nn; assert dgl.rand_graph(4, 5).adj().nnz == 5",
    )

    assert "success [True, True, True, True, True, True]" in output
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


def test_it_works_after_a_failed_import_and_in_a_spawned_worker():
    done = python(AFTER_A_FAILURE)

    assert done.stdout.splitlines()[-3:] == ["failed", "caught", "[0, 2]"], done.stderr
    assert done.stderr.count(ANNOUNCEMENT) == 1


def test_the_installs_check_passes_on_the_binding_that_python_3_13_uses():
    program = f"from {probe.__name__} import compute; print(compute('cpu', None, True))"
    assert python(program, DGL_FFI="ctypes").stdout == "2.1.0\n"


@pytest.mark.parametrize("version", ["2.4.0", "0.1.3", "2.1.0+cu121"])
def test_an_unknown_dgl_is_refused_by_name_or_if_nobody_asked_left_alone(tmp_path, version):
    path = other_dgl(tmp_path, version, "print('their own')")
    unasked = "import nbkit.dgl_bridge as b; b.enable_dgl_by_default(); import dgl"

    refused = python("import nbkit; nbkit.enable_dgl()", PYTHONPATH=path)
    left = python(unasked, PYTHONPATH=path)

    assert f"NbkitError: This is DGL {version}," in refused.stderr
    assert (left.stdout, "left as it is" in left.stderr) == ("their own\n", True)


@pytest.mark.parametrize(
    ("program", "variables"),
    [("b.enable_dgl(); b.disable_dgl()", {}), ("b.enable_dgl_by_default()", {"NBKIT_DGL": 0})],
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
        ("", {"NBKIT_DGL": 0}, False),
        ("import nbkit; nbkit.disable_dgl()", {}, False),
        ("sys.modules['nbkit'] = None", {}, False),  # it has been uninstalled
    ],
)
def test_the_autoload_file_imports_nothing_until_dgl_is_asked_for(
    tmp_path, first, variables, is_hooked
):
    other_dgl(tmp_path, "2.4.0")  # which loads at once
    (tmp_path / "autoload.pth").write_text(autoload.pth_text(LIBRARIES))

    done = shell(sys.executable, "-c", AUTOLOADED, tmp_path, first, cwd=tmp_path, **variables)

    assert done.stdout == f"[]\n{is_hooked} []\n", done.stderr


SCRIPT = """
import sys, multiprocessing
import dgl, neighbour
if __name__ == "__main__":
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        edges = pool.apply_async(dgl.rand_graph, (3, 2)).get(300).num_edges()
    print(sys.argv[1:], edges, sys.modules["sitecustomize"].theirs)
    sys.exit(7)
"""


def test_run_is_python_with_the_bridge_on_in_every_process(tmp_path):
    (tmp_path / "my script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("theirs = 'kept'")
    words = ["--json", "--", "-m", "--help", "a b"]

    done = nbkit_command("run", tmp_path / "my script.py", *words, PYTHONPATH=tmp_path / "site")

    assert (done.stdout, done.returncode) == (f"{words} 2 kept\n", 7), done.stderr
    assert done.stderr.count(ANNOUNCEMENT) == 1


def test_run_with_json_sends_the_scripts_output_to_stderr():
    done = nbkit_command("run", "--json", "-m", "this")
    assert (json.loads(done.stdout), "Zen" in done.stderr) == ({"warnings": []}, True)


def test_run_names_a_script_that_is_not_there():
    done = nbkit_command("run", "nowhere.py")
    assert (done.returncode, "no script nowhere.py" in done.stderr) == (2, True)


def test_run_passes_a_schedulers_signal_to_the_script(tmp_path):
    (tmp_path / "job.py").write_text(
        "import signal, sys, time\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(5))\n"
        "time.sleep(0.5)\nopen('ready', 'w')\ntime.sleep(600)"
    )
    command = [sys.executable, "-m", "nbkit", "run", "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment()) as process:
        wait_for((tmp_path / "ready").exists)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 5
