"""Failures that are told apart by their kind, and output that cannot be written."""

import errno
import io
import subprocess
import sys

import pytest
import torch

from nbkit.display.console import Console
from nbkit.errors import is_out_of_memory


def test_every_kind_of_out_of_memory_is_known():
    with pytest.raises(RuntimeError) as on_the_cpu:
        torch.empty(2**60, dtype=torch.uint8)
    kinds = [on_the_cpu.value, MemoryError(), OSError(errno.ENOMEM, "")]
    kinds += [
        RuntimeError("NPU out of memory. Tried"),
        torch.cuda.OutOfMemoryError("CUDA out of memory"),
    ]

    assert all(map(is_out_of_memory, kinds))
    assert not any(map(is_out_of_memory, [RuntimeError("reset"), OSError(errno.ENOSPC, "")]))


def test_a_console_falls_silent_when_its_log_is_full():
    with open("/dev/full", "wb", buffering=0) as full:
        console = Console(io.TextIOWrapper(full, write_through=True))
        console.say("one")
        console.say("two")

    assert console.is_broken


def test_a_full_disk_under_stdout_gives_one_line():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "nbkit", "info"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)

    assert done.returncode == 1
    assert (
        done.stderr == "The output cannot be written: No space left on device. Free some space.\n"
    )
