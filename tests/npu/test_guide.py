"""Huawei's guide to DGL on Ascend, step by step as nbkit takes it (docs/recipes.md)."""

import os
import re
import shlex
from pathlib import Path

import pytest

from support import ROOT, nbkit_command, nbkit_json
from support.environments import Environment


def test_a_bare_image_of_cann_9_1_is_planned_the_guides_torch(tmp_path):
    bare = Environment(tmp_path / "venv", "file:///nowhere", with_extras=False)
    cann = Path(os.environ["ASCEND_HOME_PATH"])

    plan = bare.install("--device", "npu", "--dry-run", PATH=f"{cann / 'driver'}:/usr/bin:/bin")

    planned = {name for step in plan["steps"] for name in step["requirements"]}
    assert {"torch==2.9.0", "torch_npu==2.9.0.post2", "dgl===2.1.0"} < planned


def test_before_set_env_is_sourced_the_check_asks_for_a_kernel_that_does_it():
    done = nbkit_command("check", "--device", "npu", LD_LIBRARY_PATH=None)

    assert done.returncode != 0
    assert "nbkit kernel" in done.stderr


def test_the_device_check_passes():
    (device,) = nbkit_json("check", "--device", "npu")["devices"]

    assert (device["device"], device["name"]) == ("npu:0", "Ascend910B4")
    assert {"addition", "matrix product"} <= set(device["passed"])


def test_the_training_command_prints_the_device_and_the_cpus_loss(native, dataset):
    recipes = (ROOT / "docs/recipes.md").read_text()
    command = re.search(r"%accel (train --dataset gowalla --batch 2048 .*) npu", recipes)[1]
    words = [dataset if word == "gowalla" else word for word in shlex.split(command)]

    on_npu, on_cpu = (nbkit_command(*words, device, NBKIT_ASCEND=None) for device in ("npu", "cpu"))

    assert on_npu.returncode == 0, on_npu.stderr
    said = [run.stdout + run.stderr for run in (on_npu, on_cpu)]
    losses = [float(re.search(r"Average BPR Loss: (\S+)", text)[1]) for text in said]
    assert "device: npu" in said[0]
    assert "backend: native-npu" in said[0]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
