"""`nbkit run` is `python`, with the bridges on."""

import json
import signal
import subprocess
import sys

import pytest

from support import environment, interruptible, nbkit_command, wait_for
from support.dgl_cases import need_dgl

SCRIPT = """
import sys, multiprocessing
import dgl, neighbour
if __name__ == "__main__":
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        edges = pool.apply_async(dgl.rand_graph, (3, 2)).get(300).num_edges()
    print(sys.argv[1:], edges, sys.modules["sitecustomize"].theirs)
    sys.exit(7)
"""


@pytest.mark.slow
def test_run_is_python_with_the_bridge_on_in_every_process(tmp_path):
    need_dgl()
    (tmp_path / "my script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("theirs = 'kept'")
    words = ["--json", "--", "-m", "--help", "a b"]

    done = nbkit_command("run", tmp_path / "my script.py", *words, PYTHONPATH=tmp_path / "site")

    assert (done.stdout, done.returncode) == (f"{words} 2 kept\n", 7), done.stderr
    assert done.stderr.count("runs through nbkit's bridge") == 1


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


@pytest.mark.slow
def test_run_maps_cuda_where_there_is_no_dgl(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['dgl'] = None")
    (tmp_path / "job.py").write_text("import torch; print(torch.ones(1).cuda().device)")

    done = nbkit_command("run", "--device", "cpu", tmp_path / "job.py", PYTHONPATH=tmp_path)

    assert done.stdout == "cpu\n", done.stderr


WITH_A_BAR = """
import time, tqdm
try:
    for _ in tqdm.trange(6000):
        time.sleep(0.1)
finally:
    print("saved the model")
"""


def test_the_magic_shows_a_bar_as_it_moves_and_the_last_lines_after_a_stop(tmp_path):
    (tmp_path / "job.py").write_text(WITH_A_BAR)
    cell = "from nbkit.commands import run; run('%accel', ['run', 'job.py'], print)"
    log = tmp_path / "output"

    with log.open("w") as output:
        options = {"cwd": tmp_path, "env": environment(), "stdout": output}
        with interruptible([sys.executable, "-c", cell], **options) as kernel:
            try:
                wait_for(lambda: log.read_bytes().count(b"/6000") > 1)
            finally:
                kernel.send_signal(signal.SIGINT)

    assert "saved the model" in log.read_text()
    assert kernel.returncode != 0
