"""A Slurm job script. Whatever the user typed stays one word of one command."""

from __future__ import annotations

import os
import re
import shlex
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbkit.display.message import message, option
from nbkit.errors import NbkitError, error
from nbkit.host import Host
from nbkit.launch.writing import write_own
from nbkit.survey import Selection

MARK = "# Written by `nbkit slurm`."
_STAMP = re.compile(rf"(?m)^{re.escape(MARK)} Checksum (\w+)\.$")  # of the script before any edit

# The script itself runs on the job's first node, so that is where the ranks meet. Left alone,
# torchrun would give each rank one thread. Only srun's tasks know which node they are.
_MEETING = """\
export MASTER_ADDR="${{MASTER_ADDR:-$(hostname)}}"
export MASTER_PORT="${{MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}}"
cores=${{SLURM_CPUS_PER_TASK:-1}}
export OMP_NUM_THREADS=$((cores > {nproc} ? cores / {nproc} : 1))"""
_TORCHRUN = (
    'exec "$0" -m torch.distributed.run --nnodes="$SLURM_JOB_NUM_NODES" --node-rank="$SLURM_NODEID"'
    ' --master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT" "$@"'
)


def job_script(
    directives: Mapping[str, object],
    selection: Selection,
    arch: str | None,
    python: str,
    command: Sequence[str],
    nproc: int | None = None,
    modules: Sequence[str] = (),
) -> str:
    """`directives` are sbatch's long options; one whose value is None is left out.

    With `nproc`, torchrun starts the command so many times on each node, as the ranks of one job.
    """
    lines = ["#!/bin/bash"]
    for directive, value in directives.items():
        if value is None:
            continue
        if not re.fullmatch(r"[\w.,:=+@-]+", str(value)):  # sbatch has quoting rules of its own
            summary = f"{value!r} cannot be a job's {directive}."
            raise error("bad-option", summary, "Use letters, digits and . , : = + @ - _ only.")
        lines.append(f"#SBATCH --{directive}={value}")
    lines += [MARK, ""]
    lines += (f"module load {shlex.quote(module)} || exit" for module in modules)
    if selection.activation:
        lines.append(selection.activation)
    lines += selection.vendor.job_setup(arch or selection.arch)
    compiler = selection.toolkit.compiler if selection.toolkit else None
    folders = [os.path.dirname(program) for program in (python, compiler) if program]
    lines.append(f'export PATH={shlex.quote(":".join(folders))}:"$PATH"')
    # From Slurm 22.05 to 23.11, srun does not inherit the job's cores for a task.
    cores = directives.get("cpus-per-task")
    per_task = [f"--cpus-per-task={cores}"] if cores else []
    launcher = ["srun", *per_task, "--"] if directives.get("nodes") != 1 else ["exec", "--"]
    if nproc:
        lines.append(_MEETING.format(nproc=nproc))
        launcher = ["srun", "--kill-on-bad-exit", *per_task, "--"]
        launcher += ["bash", "-c", _TORCHRUN, python, f"--nproc-per-node={nproc}", "--no-python"]
    return "\n".join([*lines, "", shlex.join([*launcher, *command]), ""])


def is_training(command: Sequence[str]) -> bool:
    """Whether this is `nbkit train`, of which a copy on each node would only repeat the work."""
    words = [os.path.basename(command[0]), *command[1:]]
    return words[:2] == ["nbkit", "train"] or words[1:4] == ["-m", "nbkit", "train"]


def notebook_command(python: str, notebook: str, parameters: Sequence[str]) -> list[str]:
    """papermill, on this Python's own kernel: the job has the vendor's environment already."""
    source = os.path.abspath(notebook)
    result = f"{source.removesuffix('.ipynb')}.out.ipynb"
    options = ["--kernel", "python3", "--cwd", os.path.dirname(source), "--log-output"]
    return [python, "-m", "papermill", source, result, *options, *parameters]


def write(path: Path, script: str) -> str | None:
    """Write `script`, unless the user has edited that very script. Returns theirs in that case."""
    present = _read(path)
    stamp, unstamped = _STAMP.search(present), _STAMP.sub(MARK, present, 1)
    made_from = stamp[1] if stamp else None
    if present and unstamped != script and _checksum(unstamped) != made_from:
        if made_from == _checksum(script):
            return present
        raise _refusal(path, is_ours=MARK in present)
    stamped = script.replace(MARK, f"{MARK} Checksum {_checksum(script)}.", 1)
    write_own(path, stamped, message("Choose another {}.", option("out")))
    return None


def _read(path: Path) -> str:
    try:  # reading a pipe would wait for ever
        return os.fsdecode(path.read_bytes()) if os.path.isfile(path) else ""
    except OSError:
        raise _refusal(path, is_ours=False) from None


def _checksum(script: str) -> str:
    return f"{zlib.crc32(os.fsencode(script)):08x}"


def _refusal(path: Path, is_ours: bool) -> NbkitError:
    remedy = message("Nothing was changed. Choose another {}", option("out"))
    if not is_ours:
        return error("file-exists", f"{path} exists, and nbkit did not write it.", remedy + ".")
    return error(
        "file-exists",
        f"{path} is a script for another job, and replacing it could lose your edits.",
        remedy
        + message(
            ", or delete that file. {} and {} add what most clusters ask for.",
            option("account"),
            option("module"),
        ),
    )


def submit(host: Host, path: Path) -> str:
    outcome = host.run(["sbatch", str(path)], 120)
    submitted = re.search(r"Submitted batch job ([0-9]+)", outcome.output)
    if not submitted:
        raise error(
            "submit-failed",
            "sbatch did not take the job.",
            f"The script is in {path}. `sinfo -o '%P %G'` lists the partitions and their devices.",
            said=" ".join(outcome.output.split())[:300] or outcome.last_error_line,
        )
    return submitted[1]
