"""The primitives on a mock GCU, which like torch_gcu keeps an int64 in 32 bits."""

import sys

import pytest

from support import ROOT, mock_device, shell


@pytest.mark.skipif(not mock_device.AVAILABLE, reason="this torch cannot make a device in Python")
def test_ranking_sampling_and_every_family_are_right_on_a_gcu():
    done = shell(sys.executable, "-m", "support.on_mock_gcu", PYTHONPATH=ROOT / "tests")

    assert done.returncode == 0, done.stderr
