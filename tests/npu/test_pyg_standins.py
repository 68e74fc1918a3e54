"""PyG's programs on the stand-ins have the CPU's losses, and send no operator to the host."""

import json
import os
import sys

import torch

from support import ROOT, shell
from support.pyg import need_pyg, standins_site

PROGRAM = """
import json
from support.pyg_programs import all_losses
print(json.dumps([all_losses("npu"), all_losses("cpu")]))
"""


def test_the_programs_have_the_losses_of_the_cpu():
    need_pyg()
    path = [os.environ["PYTHONPATH"], str(standins_site()), str(ROOT / "tests")]

    done = shell(sys.executable, "-c", PROGRAM, PYTHONPATH=os.pathsep.join(path))

    assert done.returncode == 0, done.stderr
    torch.testing.assert_close(*json.loads(done.stdout.splitlines()[-1]), rtol=1e-4, atol=1e-5)
