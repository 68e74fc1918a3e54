"""A vendor is one module and one name in the registry."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

import nbkit
from support import ROOT, script, shell

RUN = """
import json, sys
from nbkit import NbkitError
from nbkit.commands import run
def result(words):
    try:
        return run("nbkit", words, show=str)
    except NbkitError as failure:
        return str(failure)
print(json.dumps({name: result(words) for name, words in json.loads(sys.argv[1]).items()}))
"""
WHEEL = "https://acme.example/torch_acme-2.9.1-py3-none-any.whl"


@pytest.fixture
def with_acme(tmp_path):
    """Runs command lines on a copy of nbkit that has the new vendor, beside one of its devices."""
    vendors = shutil.copytree(Path(nbkit.__file__).parent, tmp_path / "nbkit") / "vendors"
    shutil.copy(Path(__file__).with_name("acme.py"), vendors)
    registry = (vendors / "__init__.py").read_text()
    (vendors / "__init__.py").write_text(registry.replace(" amd, ", " acme, amd, "))
    script(tmp_path / "acme-smi", "echo '| Roadrunner | ac9 |'")
    script(tmp_path / "env.sh", "export ACME_IS_SET_UP=yes")
    variables = {
        "PATH": f"{tmp_path}:{os.defpath}",
        "PYTHONPATH": f"{tmp_path}:{ROOT / 'tests'}",
        "ACME_HOME": tmp_path,
        "ACME_DEBUG": 1,
    }

    def run(**lines):
        words = json.dumps({name: line.split() for name, line in lines.items()})
        done = shell(sys.executable, "-c", RUN, words, cwd=tmp_path, **variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_it_gets_info_a_plan_explanations_and_a_job_script(with_acme, tmp_path):
    (tmp_path / "log").write_text("RuntimeError: ACME_E42")

    got = with_acme(
        info="info",
        bare="install --dry-run --dgl none --device apu",
        plan=f"install --dry-run --dgl none --device apu --index pytorch --wheel {WHEEL}",
        doctor="doctor --device apu",
        error="doctor --error log",
        job="slurm --arch ac7 -- printenv ACME_ARCH ACME_IS_SET_UP",
    )

    (device,) = (device for device in got["info"]["devices"] if device["kind"] == "apu")
    assert (device["name"], device["arch"]) == ("Roadrunner", "ac9")
    assert re.search(r"acme.example/wheels.*--device apu --wheel", got["bare"])
    wanted = [wanted for step in got["plan"]["steps"] for wanted in step["requirements"]]
    assert wanted[0] == "torch==2.9.1"
    assert {WHEEL, "acme-helper"} < set(wanted)
    assert {"acme-debug", "not-installed"} <= {f["code"] for f in got["doctor"]["findings"]}
    assert got["error"]["findings"][0]["summary"] == "The APU overheated."
    assert "#SBATCH --gres=apu:1\n" in got["job"]["script"]
    assert shell("bash", got["job"]["path"]).stdout.split() == ["ac7", "yes"]


@pytest.mark.slow
def test_with_its_plug_in_it_passes_the_check(with_acme, tmp_path):
    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot make a device in Python")
    script(tmp_path / "torch_acme.py", "from support.mock_device import install; install('apu')")
    (tmp_path / "torch_acme-2.9.1.dist-info").mkdir()

    checked = with_acme(check="check --device apu")["check"]["devices"][0]

    assert (checked["device"], checked["name"]) == ("apu:0", "Roadrunner")
    assert checked["passed"] == ["addition", "matrix product"]
