"""The float32 kernels under NVIDIA's compute-sanitizer: memory errors, races and barriers."""

from __future__ import annotations

import os
import sys

import torch

from nbkit.backends import cases, chooser
from nbkit.backends.families import FAMILIES
from nbkit.display.report import Table
from nbkit.host import Host
from nbkit.validate.stage import FAILED, PASSED, SKIPPED, Job, Verdict

TOOLS = ("memcheck", "racecheck", "synccheck")
SECONDS = 3600  # the runner's limit comes first


def under_the_sanitizer(device: torch.device, job: Job) -> Verdict:
    if device.type != "cuda" or torch.version.hip:
        return Verdict(SKIPPED, "compute-sanitizer is for NVIDIA GPUs")
    host = Host()
    beside_nvcc = f"{host.env.get('CUDA_HOME') or '/usr/local/cuda'}/bin/compute-sanitizer"
    program = host.which("compute-sanitizer") or host.which(beside_nvcc)
    if not program:
        return Verdict(SKIPPED, "compute-sanitizer is not installed; the CUDA toolkit has it")
    # torch's own kernels draw reports too. Ours are in the namespace nb, which mangles to 2nb.
    can_filter = "--kernel-name" in host.run([program, "--help"], SECONDS).output
    words = ["--error-exitcode", "1", *(["--kernel-name", "kns=2nb"] if can_filter else [])]
    # With its caching allocator, torch's tensors lie inside large blocks, and no overrun is seen.
    variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    failed = {}
    for tool in TOOLS:
        command = [program, "--tool", tool, *words, sys.executable, "-m", __name__, str(device)]
        if (outcome := host.run(command, SECONDS, variables)).status != 0:
            failed[tool] = Table(tool, [[line] for line in outcome.output.splitlines()[:30]], [""])
    detail = f"reports from {', '.join(failed)}" if failed else ", ".join(TOOLS)
    return Verdict(FAILED if failed else PASSED, detail, list(failed.values()))


if __name__ == "__main__":
    for family in FAMILIES.values():
        cases.compare(chooser.backend_for(torch.device(sys.argv[1]), family))
