"""Kernels and job scripts that start inside a vendor's environment."""

import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jupyter_client.manager import start_new_kernel

from nbkit import NbkitError
from nbkit.launch.slurm import job_script
from nbkit.machine import DeviceChoice
from nbkit.survey import Selection, select
from support import ROOT, here, need, script, shell
from support.environments import stand_in_cann
from support.machines import CLUSTER, dcu, rocminfo

LOAD = "import ctypes; assert ctypes.CDLL('libhccl.so').answer() == 42"


@pytest.fixture
def cann(tmp_path, monkeypatch):
    home = stand_in_cann(tmp_path / "it's $(CANN)", need("c++"))
    monkeypatch.setenv("ASCEND_HOME_PATH", str(home))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.chdir(tmp_path)
    return home


def status_in_kernel(name, code):
    manager, client = start_new_kernel(kernel_name=name, startup_timeout=120)
    try:
        return client.execute_interactive(code, timeout=120)["content"]["status"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_new_kernel_loads_a_library_that_the_default_one_cannot(cann):
    result = here("kernel")
    too_late = f"import os; os.environ['LD_LIBRARY_PATH'] = {str(cann / 'lib64')!r}; {LOAD}"

    assert result["display_name"] == "Python (CANN 9.1.0)"
    assert status_in_kernel("python3", too_late) == "error"
    assert status_in_kernel(result["name"], LOAD) == "ok"


def test_a_kernel_of_ours_is_rewritten_and_someone_elses_is_not(cann, tmp_path):
    theirs = tmp_path / "jupyter/kernels/mine/kernel.json"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("{}")

    assert here("kernel") == here("kernel")
    with pytest.raises(NbkitError, match="did not make it"):
        here("kernel", "--name", "mine")
    with pytest.raises(NbkitError, match="cannot name a kernel"):
        here("kernel", "--name", "../mine")
    assert theirs.read_text() == "{}"


def test_a_job_runs_inside_the_toolkit(cann):
    result = here("slurm", "--device", "npu", "-p", "gpu", "--", "python", "-c", LOAD, "--json")

    assert "#SBATCH --partition=gpu\n" in result["script"]
    assert "#SBATCH --gres=npu:1\n" in result["script"]
    assert shell("bash", result["path"]).returncode == 0


@pytest.mark.slow
def test_a_job_runs_a_notebook_through_papermill(tmp_path, monkeypatch):
    notebook = tmp_path / "my notebook.ipynb"
    notebook.write_text((ROOT / "notebooks/01_install.ipynb").read_text())
    monkeypatch.chdir(tmp_path)

    result = here("slurm", "--device", "cpu", "--", notebook, "-p", "device", "cpu")

    assert shell("bash", result["path"], cwd="/").returncode == 0
    assert "Ready." in (tmp_path / "my notebook.out.ipynb").read_text()


@pytest.mark.parametrize(("arch", "expected"), [(None, "gfx926"), ("gfx906", "gfx906")])
def test_from_a_dcu_login_node_the_flag_comes_from_the_jobs_device(tmp_path, arch, expected):
    selection = select(dcu(login=True), DeviceChoice("auto"), device_needed=False)
    show = ["printenv", "HIPCC_COMPILE_FLAGS_APPEND", "LD_LIBRARY_PATH"]
    text = job_script({"nodes": 1}, selection, arch, sys.executable, show)
    script(tmp_path / "rocminfo", f"echo '{rocminfo('hygon', 'gfx926')}'")

    flags, libraries = shell(
        "bash", "-c", text, PATH=f"{tmp_path}:{os.defpath}"
    ).stdout.splitlines()

    assert flags.split() == [f"--offload-arch={expected}"]
    assert libraries.startswith(f"{CLUSTER}/dtk-25.04.4/lib:")


@given(st.lists(st.text("a '\"$`\\;&|\n#*!(){}~é-", max_size=8), max_size=4))
def test_every_argument_arrives_as_it_was_typed(words):
    text = job_script(
        {"nodes": 1}, Selection("cpu"), None, sys.executable, ["printf", r"%s\0", "", *words]
    )
    assert shell("bash", "-c", text).stdout.split("\0")[1:-1] == words


@pytest.mark.parametrize(
    "words",
    [["--partition", "a\nrm x"], ["--name", "two words"], ["--nodes", 0], ["--arch", "gfx906; id"]],
)
def test_a_directive_cannot_carry_a_command(tmp_path, words):
    with pytest.raises(NbkitError):
        here("slurm", "--out", tmp_path / "job.sh", *words, "--", "true")
    assert not (tmp_path / "job.sh").exists()


def test_a_file_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "train.py").write_text("precious")
    with pytest.raises(NbkitError, match="did not write it"):
        here("slurm", "--out", tmp_path / "train.py", "--", "true")


def test_submit_reports_the_job_or_sbatchs_words(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    words = ["slurm", "--json", "--out", tmp_path / "job.sh", "--submit", "-N", 2, "--", "hostname"]

    script(tmp_path / "sbatch", 'grep -q "^srun -- hostname" "$1" && echo Submitted batch job 17')
    here(*words)
    assert json.loads(capsys.readouterr().out)["job"] == "17"
    script(tmp_path / "sbatch", "echo 'sbatch: error: invalid partition' >&2; exit 1")
    with pytest.raises(NbkitError, match="invalid partition"):
        here(*words)


def test_srun_is_told_the_cores_again(tmp_path):
    words = ["--device", "cpu", "--out", tmp_path / "job.sh", "-N", 2, "--cpus", 8]
    assert here("slurm", *words, "--", "x")["script"].endswith("srun --cpus-per-task=8 -- x\n")


def test_a_script_that_cannot_be_written_gets_a_message(tmp_path):
    with pytest.raises(NbkitError, match="Choose another --out") as refusal:
        here("slurm", "--device", "cpu", "--out", tmp_path, "--", "true")
    assert refusal.value.finding.code == "cannot-write"


def test_a_training_job_asks_for_a_device_and_a_core_a_rank(cann):
    text = here("slurm", "--device", "npu", "--nproc", 4, "--", "nbkit", "train")["script"]

    assert "#SBATCH --gres=npu:4\n" in text
    assert "#SBATCH --cpus-per-task=4\n" in text
    assert text.endswith(" --nproc-per-node=4 --no-python nbkit train\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--nproc", 0, "--", "true"], "1 or more"),
        (["--", "python", "-m", "nbkit", "train", "--nproc=2"], "Move --nproc"),
        (["--nproc", 2, "--", ROOT / "notebooks/01_install.ipynb"], "its own ranks"),
    ],
)
def test_ranks_in_the_wrong_place_are_refused(tmp_path, words, message):
    with pytest.raises(NbkitError, match=message):
        here("slurm", "--out", tmp_path / "job.sh", *words)


def test_a_job_loads_its_modules_first_and_names_its_account(tmp_path):
    words = ["-A", "lab-7", "--module", "gcc/12 cuda", "--module", "a;b", "--out", tmp_path / "j"]
    text = here("slurm", "--device", "cpu", *words, "--", "echo", "ran")["script"]

    def run_with(module):
        return shell("bash", "-c", f"module() {{ {module}; }}; . {tmp_path}/j").stdout.split()

    assert "#SBATCH --account=lab-7\n" in text
    assert run_with('echo "$2"') == ["gcc/12", "cuda", "a;b", "ran"]
    assert run_with("false") == []


def test_an_edit_survives_a_rerun_and_an_unedited_script_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    words, job = ["slurm", "--device", "cpu", "--out=~/j.sh", "--", "echo"], tmp_path / "j.sh"
    here(*words, "first")
    here(*words, "second")
    edited = job.read_text().replace("\nexport", "\nulimit -n 512\nexport", 1)
    job.write_text(edited)

    assert here(*words, "second")["script"] == edited
    with pytest.raises(NbkitError, match="lose your edits"):
        here(*words, "third")
    assert job.read_text() == edited
    assert edited.endswith("echo second\n")


def test_a_script_can_be_printed_and_a_pipe_is_never_read(tmp_path, capsys):
    here("slurm", "--device", "cpu", "--out", "/dev/stdout", "--", "echo", "ran")
    assert shell("bash", "-c", capsys.readouterr().out).stdout == "ran\n"

    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(NbkitError, match="a folder or a device"):
        here("slurm", "--device", "cpu", "--out", tmp_path / "pipe", "--", "true")
