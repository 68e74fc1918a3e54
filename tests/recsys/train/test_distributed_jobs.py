"""Whole jobs of several ranks: under torchrun, across two networks, and from a notebook."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from jupyter_client.manager import start_new_kernel

import nbkit
from support import environment, here, interruptible, need, script, shell, wait_for
from support.processes import children_of, is_alive

TRAIN = ["-m", "nbkit", "train", "--device", "cpu", "--no-knn", "--recdim", "8"]
QUIET = {"device": "cpu", "progress": False, "knn": False}

# Slurm is not here. This srun runs node 0 in its own network namespace and node 1 in a new one,
# with nothing but one virtual cable between them.
SRUN = """
set -e
while [ "$1" != -- ]; do shift; done; shift
unshare --net sleep 600 >/dev/null 2>&1 & far=$!
trap 'kill $far' EXIT
while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
ip link add cable type veth peer name cable netns $far
plug='ip link set lo up; ip address add "$0"/24 dev cable; ip link set cable up'
sh -ec "$plug" 10.99.0.1
nsenter --net=/proc/$far/ns/net sh -ec "$plug" 10.99.0.2
(cd / && SLURM_NODEID=1 exec nsenter --net=/proc/$far/ns/net "$@") & other=$!
SLURM_NODEID=0 "$@"
wait $other
"""


@pytest.mark.slow
def test_a_slurm_job_trains_across_two_network_namespaces(native, demo, tmp_path):
    alone = [need("unshare"), "--map-root-user", "--net"]
    need("nsenter")
    if shell(*alone, need("ip"), "link", "add", "type", "veth").returncode:
        pytest.skip("this system does not allow network namespaces")
    script(tmp_path / "srun", SRUN)
    out = "it's $(mine)"  # and in the first node's folder only
    command = [sys.executable, *TRAIN, "--epochs", 2, "--out", out, "--json"]
    job = here("slurm", "--device", "cpu", "-N", 2, "--out", tmp_path / "job.sh", "--", *command)

    done = shell(
        *(*alone, "bash", job["path"]),
        cwd=tmp_path,
        PATH=f"{tmp_path}:{os.environ['PATH']}",
        SLURM_JOB_ID=17,
        SLURM_JOB_NUM_NODES=2,
        MASTER_ADDR="10.99.0.1",
        GLOO_SOCKET_IFNAME="cable",
    )

    assert done.returncode == 0, done.stderr
    expected = nbkit.train(demo, recdim=8, epochs=2, **QUIET)
    assert "ranks: 2" in done.stderr
    assert json.loads(done.stdout)["metrics"] == pytest.approx(expected.metrics, abs=1e-3)
    torch.testing.assert_close(nbkit.load_model(tmp_path / out).item_vectors, expected.item_vectors)


@contextmanager
def running(tmp_path, launcher, *options):
    """An endless job that has saved once: its process, and that process's children."""
    out = tmp_path / "model"
    words = [sys.executable, *launcher, *TRAIN, "--epochs", "1000000", "--out", out, *options]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    variables = environment(GLOO_SOCKET_IFNAME="lo", TMPDIR=tmp_path)
    with interruptible([*words, "--save-every", "0.2"], env=variables, **pipes) as job:
        children = []
        try:
            wait_for(lambda: out.exists() or job.poll() is not None)
            assert job.poll() is None, job.stderr.read()
            children = sorted(children_of(job.pid))
            yield job, children
        finally:
            for process in filter(is_alive, [job.pid, *children]):
                os.kill(process, signal.SIGKILL)


def assert_resumes_alone(demo, out):
    epochs = len(nbkit.load_model(out).epochs) + 1
    resumed = nbkit.train(demo, out=out, resume=True, epochs=epochs, **QUIET)
    unbroken = nbkit.train(demo, recdim=8, epochs=epochs, **QUIET)
    torch.testing.assert_close(resumed.item_vectors, unbroken.item_vectors)


@pytest.mark.slow
def test_under_torchrun_a_dead_rank_ends_the_job(native, demo, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with running(tmp_path, torchrun + meeting) as (job, ranks):
        os.kill(ranks[1], signal.SIGKILL)
        said = job.communicate(timeout=120)[1]

    assert job.returncode == 1
    assert "Another rank has died" in said
    assert_resumes_alone(demo, tmp_path / "model")


@pytest.mark.slow
def test_a_time_limit_signals_every_rank_and_the_run_is_saved(native, demo, tmp_path):
    with running(tmp_path, [], "--nproc", "2", "--json") as (job, (other,)):
        for process in (other, job.pid):
            os.kill(process, signal.SIGTERM)
        said = job.communicate(timeout=120)[1]
        wait_for(lambda: not is_alive(other))

    assert job.returncode == -signal.SIGTERM
    assert "Add --resume" in said
    assert not list(tmp_path.glob("nbkit-ranks-*"))
    assert_resumes_alone(demo, tmp_path / "model")


@pytest.mark.slow
def test_a_notebook_starts_ranks_and_an_interrupt_keeps_the_model(native):
    cell = """
import nbkit
model = nbkit.train(preset="fast", epochs=10**6, nproc=2, device="cpu", knn=False)
"""
    check = 'assert model.interrupted and model.state and len(model.recommend("reader-0")) == 10'
    manager, client = start_new_kernel(kernel_name="python3", startup_timeout=120)

    def interrupt_once(message, sent=[]):  # noqa: B006
        if re.search(r"Epoch \d+/", str(message["content"])) and not sent:
            sent.append(manager.interrupt_kernel())

    try:
        reply = client.execute_interactive(
            cell, timeout=120, output_hook=interrupt_once, stop_on_error=False
        )
        assert reply["content"]["ename"] == "KeyboardInterrupt", reply["content"]
        reply = client.execute_interactive(check, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        assert not children_of(manager.provisioner.pid)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
