"""Run a command on real torch_npu with no NPU: `python tests/mock_cann/run.py nbkit check`."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import environment
from support.torch_npu import on_torch_npu

try:
    os.execvpe(sys.argv[1], sys.argv[1:], environment(**on_torch_npu()))
except pytest.skip.Exception as reason:
    print(f"Skipped: {reason}")
