"""Write a Slurm job script for a command or a notebook."""

from __future__ import annotations

import argparse
from pathlib import Path

from nbkit.commands.options import Result, add_arch, add_device
from nbkit.display.console import Console
from nbkit.display.message import command, message, option
from nbkit.display.report import Code, Report
from nbkit.errors import error
from nbkit.files import path_of
from nbkit.host import Host
from nbkit.launch import slurm
from nbkit.machine import Machine
from nbkit.survey import select, survey

_STDOUT = ("-", "/dev/stdout")


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    add_arch(parser)
    parser.add_argument("--partition", "-p", help="the queue")
    parser.add_argument("--account", "-A", help="the account to charge")
    parser.add_argument(
        "--module",
        action="append",
        default=[],
        metavar="NAME",
        help="begin the job with `module load NAME`; repeat it for several",
    )
    parser.add_argument("--gres", help="for each node, as in dcu:4 (default: one device a rank)")
    parser.add_argument("--nodes", "-N", type=int, default=1, help="the command runs once on each")
    parser.add_argument(
        "--nproc", type=int, help="ranks on each node: torchrun starts the command so many times"
    )
    parser.add_argument("--cpus", type=int, help="cores for each node")
    parser.add_argument("--time", help="the time limit, as in 2:00:00")
    parser.add_argument("--name", default="nbkit", help="the job's name")
    parser.add_argument(
        "--out", default="nbkit-job.sh", help="the script, or - to print it (default: %(default)s)"
    )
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
    selection = select(machine, options.device, device_needed=False, arch=options.arch)
    if any(n is not None and n < 1 for n in (options.nodes, options.nproc, options.cpus)):
        wrong = message(
            "{}, {} and {} must be 1 or more.", option("nodes"), option("nproc"), option("cpus")
        )
        raise error("bad-option", wrong, "Give a larger number.")
    nproc = _ranks_a_node(options)
    gres = selection.vendor.gres
    directives = {
        "job-name": options.name,
        "partition": options.partition,
        "account": options.account,
        "nodes": options.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": options.cpus or nproc,
        "gres": options.gres or (gres and f"{gres}:{nproc or 1}"),
        "time": options.time,
    }
    python = machine.python.executable
    words = _command(options, machine)
    modules = [name for names in options.module for name in names.split()]
    script = slurm.job_script(directives, selection, options.arch, python, words, nproc, modules)
    if options.out in _STDOUT:
        if options.submit:
            summary = message("{} needs the script in a file.", option("submit"))
            raise error("bad-option", summary, message("Leave out {}.", option("out")))
        fields = {"device": selection.kind, "path": None, "script": script, "job": None}
        return fields, Report(Code(script.rstrip()))
    path = path_of(options.out).absolute()
    edited = slurm.write(path, script)
    job = slurm.submit(host, path) if options.submit else None
    ending = (
        f"Submitted as job {job}."
        if job
        else message("Submit it with sbatch, or add {}.", option("submit"))
    )
    if selection.kind == "cpu" and options.device.kind == "auto":
        ending += message(" It sets up no accelerator; for one, add {}.", option("device"))
    script = edited or script
    where = f"{path} has your edits, and was left as it is." if edited else f"Written to {path}."
    fields = {"device": selection.kind, "path": str(path), "script": script, "job": job}
    return fields, Report(Code(script.rstrip()), message("{} {}", where, ending))


def _ranks_a_node(options: argparse.Namespace) -> int | None:
    nproc: int | None = options.nproc
    if not slurm.is_training(options.job):
        return nproc
    if any(word.partition("=")[0] == "--nproc" for word in options.job):
        summary = "In a job, the script starts the ranks and asks for their devices."
        raise error(
            "bad-option",
            summary,
            message("Move {} before the --; it counts for each node.", option("nproc")),
        )
    return nproc or (1 if options.nodes > 1 else None)


def _command(options: argparse.Namespace, machine: Machine) -> list[str]:
    first, *rest = options.job
    if not first.endswith(".ipynb"):
        return [first, *rest]
    first = str(path_of(first))
    if not Path(first).is_file():
        raise error("bad-option", f"There is no notebook {first}.", "Check the path.")
    if options.nodes != 1:
        raise error(
            "bad-option", "A notebook runs on one node.", message("Leave out {}.", option("nodes"))
        )
    if options.nproc:
        remedy = message(
            "Leave out {}, ask for devices with --gres, and give nproc to its `train`.",
            option("nproc"),
        )
        raise error("bad-option", "A notebook starts its own ranks.", remedy)
    if missing := [name for name in ("papermill", "ipykernel") if name not in machine.packages]:
        remedy = message("Run {}.", command(f"install {' '.join(missing)}", "pip"))
        raise error("not-installed", f"Running a notebook needs {' and '.join(missing)}.", remedy)
    return slurm.notebook_command(machine.python.executable, first, rest)
