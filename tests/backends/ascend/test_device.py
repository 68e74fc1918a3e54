"""nbkit on a strict mock NPU, with its kernels built by the real build code and a stand-in
bisheng."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch

from nbkit import NbkitError
from nbkit.backends.ascend import choice
from nbkit.backends.families import Sum
from nbkit.display.console import SILENT
from nbkit.ext.recipe import TRAINING, Variant, recipe_for
from nbkit.host import Host
from nbkit.machine import Target
from support import ROOT, here, mock_device, nbkit_json, script, shell, write_dataset
from support.cann import Cann
from support.libraries import CPU

needs_a_device = pytest.mark.skipif(
    not mock_device.AVAILABLE, reason="this torch cannot make a device in Python"
)
OPTIONS = ("--epochs", 2, "--recdim", 12, "--batch", 128, "--lr", 0.01, "--no-refit")


@pytest.fixture(scope="module")
def cann(tmp_path_factory):
    """Its compiler rejects the softmax, and turns the extreme into a wrong one."""
    cann = Cann(tmp_path_factory.mktemp("a cann"))
    spoil = """
        case "$*" in
          *softmax.asc*) echo "softmax.asc:1:1: error: no such instruction"; exit 1;;
          *extreme.asc*) sed -i s/CMPMODE::GT/CMPMODE::GE/ csrc/ascend/extreme.asc;;
        esac
    """
    script(cann.bisheng, spoil + cann.bisheng.read_text().split("\n", 1)[1])
    return cann


@pytest.fixture(scope="module")
def on_npu(cann, tmp_path_factory):
    return {**cann.environment(), "NBKIT_CACHE": tmp_path_factory.mktemp("cache")}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rng = np.random.default_rng(0)
    lists = [rng.permutation(60)[: rng.integers(6, 20)] for _ in range(30)]
    train, test = (
        "".join(f"{user} {' '.join(map(str, items[part]))}\n" for user, items in enumerate(lists))
        for part in (slice(2, None), slice(2))
    )
    return write_dataset(tmp_path_factory.mktemp("data"), train, test)


def scenarios(*names, **variables):
    done = shell(sys.executable, "-m", "support.on_mock_npu", *names, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def train_as_on_the_cpu(dataset, **variables):
    words = "train", "--dataset", dataset, *OPTIONS
    expected = here(*words, "--device", "cpu")
    result = nbkit_json(*words, "--device", "npu", **variables)
    losses = [[epoch["loss"] for epoch in run["epochs"]] for run in (result, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert result["metrics"] == pytest.approx(expected["metrics"], abs=1e-6)
    assert result["device"] == "npu:0"
    return result


@pytest.mark.slow
@needs_a_device
def test_training_on_our_kernel(native, on_npu, dataset):
    result = train_as_on_the_cpu(dataset, **on_npu, NBKIT_ASCEND="native", NBKIT_STRICT=1)

    assert result["backend"] == "native-npu+vendor-npu"  # the loss has no Ascend C kernel


@pytest.mark.slow
@needs_a_device
def test_an_old_cann_trains_on_the_vendor_path_and_says_so(native, dataset, tmp_path):
    result = train_as_on_the_cpu(dataset, **Cann(tmp_path, version="8.0.RC2").environment())

    assert result["backend"] == "vendor-npu"
    (warning,) = result["warnings"]
    assert "CANN 8.0.RC2 is too old" in warning["summary"]


@pytest.mark.slow
@needs_a_device
def test_the_mock_refuses_what_an_npu_does_badly():
    answers, _ = scenarios("refusals", PYTHONPATH=ROOT / "tests")

    assert answers["refusals"] == 4


@pytest.mark.slow
@needs_a_device
def test_each_kernel_falls_back_on_its_own(on_npu):
    answers, said = scenarios("who_does_what", "a_race", **on_npu, NBKIT_ASCEND="native")

    ours, theirs = "native-npu", "vendor-npu"
    assert answers["who_does_what"] == {"sum": ours, "max": theirs, "dot": ours, "softmax": theirs}
    assert "no such instruction" in said
    assert "failed their self-check" in said
    assert answers["a_race"] == [[2, 1], [2, 1]]
    assert said.count("copy and sum on 2 edges and 1 x 1 features: Ascend C") == 1


def test_an_unknown_path_is_refused(monkeypatch):
    monkeypatch.setenv("NBKIT_ASCEND", "fast")
    with pytest.raises(NbkitError, match="auto, vendor or native"):
        choice.choose(CPU, Sum, torch.float32, SILENT)


def test_the_recipe_follows_the_chip_and_the_toolkit(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    (tmp_path / "set_env.sh").touch()
    with pytest.raises(NbkitError, match="lacks its compiler"):
        recipe_for(Target("npu", "910b"), Host())
    bisheng = script(tmp_path / "aarch64-linux/ccec_compiler/bin/bisheng", "")

    a2, newest = (recipe_for(Target("npu", arch), Host(), TRAINING) for arch in ("910b", "950"))

    assert a2.device_compiler == str(bisheng)
    assert "--npu-arch=dav-2201" in a2.device_flags
    assert "--npu-arch=dav-3510" in newest.device_flags
    assert "-lascendcl" in a2.link_flags
    script(tmp_path / "lib64/libacl_rt.so", "")
    moved = recipe_for(Target("npu", "950"), Host()).link_flags
    assert ("-lacl_rt" in moved, "-lascendcl" in moved) == (True, False)
    shutil.rmtree(tmp_path / "lib64")
    assert a2.key == recipe_for(Target("npu", "910b"), Host(), Variant("sum")).key
    with pytest.raises(NbkitError, match=r"not for this chip \(310p\)"):
        recipe_for(Target("npu", "310p"), Host())
