"""Write a Slurm job script for a command or a notebook."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from nbkit.commands.options import Result, add_arch, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report
from nbkit.errors import error
from nbkit.host import Host
from nbkit.launch.slurm import MARK, is_training, job_script, notebook_command
from nbkit.machine import Machine
from nbkit.survey import select, survey
from nbkit.vendors import VENDORS


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    add_arch(parser)
    parser.add_argument("--partition", "-p", help="the queue")
    parser.add_argument("--gres", help="for each node, as in dcu:4 (default: a card a rank)")
    parser.add_argument("--nodes", "-N", type=int, default=1, help="the command runs once on each")
    parser.add_argument(
        "--nproc", type=int, help="ranks on each node: torchrun starts the command so many times"
    )
    parser.add_argument("--cpus", type=int, help="cores for each node")
    parser.add_argument("--time", help="the time limit, as in 2:00:00")
    parser.add_argument("--name", default="nbkit", help="the job's name")
    parser.add_argument("--out", default="nbkit-job.sh", help="the script (default: nbkit-job.sh)")
    parser.add_argument("--submit", action="store_true", help="hand it to sbatch")
    parser.add_argument(
        "job",
        nargs="+",
        metavar="COMMAND",
        help="after --, a command; or a notebook, and then any options for papermill",
    )


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    machine = survey(host)
    selection = select(machine, options.device, card_needed=False, arch=options.arch)
    if any(n is not None and n < 1 for n in (options.nodes, options.nproc, options.cpus)):
        wrong = "--nodes, --nproc and --cpus must be 1 or more."
        raise error("bad-option", wrong, "Give a larger number.")
    nproc = _ranks_a_node(options)
    gres = VENDORS[selection.kind].gres
    directives = {
        "job-name": options.name,
        "partition": options.partition,
        "nodes": options.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": options.cpus or nproc,
        "gres": options.gres or (gres and f"{gres}:{nproc or 1}"),
        "time": options.time,
    }
    python = machine.python.executable
    command = _command(options, machine)
    script = job_script(directives, selection, options.arch, python, command, nproc)
    path = Path(options.out).absolute()
    _write(host, path, script)
    job = _submit(host, path) if options.submit else None
    ending = f"Submitted as job {job}." if job else "Submit it with sbatch, or add --submit."
    if selection.kind == "cpu" and options.device.kind == "auto":
        ending += " It sets up no card; for one, add --device."
    summary = {"device": selection.kind, "path": str(path), "script": script, "job": job}
    return summary, Report(script.rstrip(), f"Written to {path}. {ending}")


def _ranks_a_node(options: argparse.Namespace) -> int | None:
    nproc: int | None = options.nproc
    if not is_training(options.job):
        return nproc
    if any(word.partition("=")[0] == "--nproc" for word in options.job):
        summary = "In a job, the script starts the ranks and asks for their cards."
        raise error("bad-option", summary, "Move --nproc before the --; it counts for each node.")
    return nproc or (1 if options.nodes > 1 else None)


def _command(options: argparse.Namespace, machine: Machine) -> list[str]:
    first, *rest = options.job
    if not first.endswith(".ipynb"):
        return [first, *rest]
    if not Path(first).is_file():
        raise error("bad-option", f"There is no notebook {first}.", "Check the path.")
    if options.nodes != 1:
        raise error("bad-option", "A notebook runs on one node.", "Leave out --nodes.")
    if options.nproc:
        remedy = "Leave out --nproc, ask for cards with --gres, and give nproc to its `train`."
        raise error("bad-option", "A notebook starts its own ranks.", remedy)
    if missing := [name for name in ("papermill", "ipykernel") if name not in machine.packages]:
        remedy = f"Run `pip install {' '.join(missing)}`."
        raise error("not-installed", f"Running a notebook needs {' and '.join(missing)}.", remedy)
    return notebook_command(machine.python.executable, first, rest)


def _write(host: Host, path: Path, script: str) -> None:
    present = host.read(str(path))
    if present and MARK not in present:
        summary = f"{path} exists, and nbkit did not write it."
        raise error("exists", summary, "Nothing was changed. Choose another --out.")
    try:
        path.write_text(script, encoding="utf-8", errors="surrogateescape")
    except OSError as failure:
        summary = f"{path} cannot be written: {failure.strerror}."
        raise error("read-only", summary, "Choose another --out.") from None


def _submit(host: Host, path: Path) -> str:
    outcome = host.run(["sbatch", str(path)], 120)
    submitted = re.search(r"Submitted batch job ([0-9]+)", outcome.output)
    if not submitted:
        raise error(
            "submit-failed",
            "sbatch did not take the job.",
            f"The script is in {path}. `sinfo -o '%P %G'` lists the partitions and their cards.",
            said=" ".join(outcome.output.split())[:300] or outcome.last_error_line,
        )
    return submitted[1]
