"""Start the ranks on this machine, or join those that torchrun started.

The caller's own process is the first rank, so a notebook keeps its data, output and interrupts.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import torch
import torch.distributed as dist

import nbkit
from nbkit.backends.devices import choose_device, vendor_of
from nbkit.display.console import SILENT, Console
from nbkit.display.message import message, option
from nbkit.display.report import plural
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host, Outcome, call_command
from nbkit.recsys.process_group import ALONE, Group, Ranks, lost, translating_lost_ranks
from nbkit.recsys.train.config import Run
from nbkit.recsys.train.worker import Worker

if TYPE_CHECKING:  # a torch without torch.distributed lacks it
    from torch._C._distributed_c10d import Store

# A process that dies closes its sockets and is missed at once. These are for one that hangs.
# The others wait longer, because meanwhile the first rank reads, saves and scores the baselines.
FIRST_WAITS, OTHERS_WAIT = timedelta(minutes=10), timedelta(hours=6)
_NPROC = option("nproc")
_IN_ONE_PROCESS = message("Train in one process: leave out {}.", _NPROC)


def world_size(run: Run, device: torch.device) -> int:
    """How many ranks the run has. Refuses a number that is unavailable."""
    size = int(os.environ["WORLD_SIZE"]) if run.torchrun else run.nproc or 1
    if run.nproc not in (None, size):
        summary = f"nproc is {run.nproc}, and torchrun has started {plural(size, 'rank')}."
        raise error("bad-option", summary, message("Leave out {}.", _NPROC))
    if size > 1:
        _check(device, 1 if run.torchrun else size)
    return size


@contextmanager
def launch(run: Run, device: torch.device, console: Console = SILENT) -> Iterator[Ranks]:
    """Be rank 0 of the run's ranks, which take the devices from `device` on."""
    size, torchrun = world_size(run, device), run.torchrun
    if size == 1:
        yield ALONE
        return
    console.say(f"ranks: {size}, through {_collectives(device)}")
    with ExitStack() as stack:
        store = None if torchrun else stack.enter_context(_children(size))
        group = stack.enter_context(_joined(store, 0, size))
        if torchrun and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, partial(_end_unless_broken, group))
        if not torchrun and device.type == "cpu":
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(max(torch.get_num_threads() // size, 1))
        threads = None if torchrun else torch.get_num_threads()
        payload = {"kind": device.type, "first": device.index, "threads": threads}
        with group.collective("start", version=nbkit.__version__, **payload):
            stack.enter_context(_on_devices(group, device))
        yield group
        with suppress(NbkitError):  # the work is done, so a rank lost now costs nothing
            group.send("continue")


def serve_torchrun() -> NoReturn:
    """Be one of torchrun's later ranks, which print nothing but their own failures."""
    rank, size, local = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    try:
        _serve(None, rank, size, local)
    except NbkitError as failure:
        sys.exit(f"Rank {rank}: {failure}")
    sys.exit(0)


def serve_parent(folder: str, rank: int, size: int) -> NoReturn:
    """Be one of `_children`, for no longer than the parent holds our standard input open."""

    def leave_with_parent() -> None:
        os.read(0, 1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    watcher = threading.Thread(target=leave_with_parent, daemon=True)
    watcher.start()
    try:
        Path(folder, f"{rank}.ready").touch()
        _serve(_store(folder, size), rank, size, rank)
    except NbkitError as failure:
        if failure.finding.code == "rank-lost":
            watcher.join()  # so that only a rank that is to blame is found dead
        Path(folder, f"{rank}.json").write_text(json.dumps(failure.finding.pack()))
        os._exit(1)
    watcher.join()
    os._exit(0)


def _serve(store: Store | None, rank: int, size: int, local_rank: int) -> None:
    with ExitStack() as stack:
        group = stack.enter_context(_joined(store, rank, size))
        # Slurm and torchrun signal every rank. The first needs the others alive to save the run.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        _, payload = group.receive()
        with group.collective("start"):
            if payload["version"] != nbkit.__version__:
                summary = f"This is nbkit {nbkit.__version__}, and rank 0 has {payload['version']}."
                raise error("other-version", summary, "Install one release on every machine.")
            if payload["threads"]:
                torch.set_num_threads(payload["threads"])
            index = "" if payload["kind"] == "cpu" else f":{payload['first'] + local_rank}"
            device = choose_device(payload["kind"] + index)
            stack.enter_context(_on_devices(group, device))
        Worker(group, device).serve()


def _end_unless_broken(group: Group, number: int, frame: object) -> None:
    """When a rank dies, torchrun sends the rest SIGTERM. The first must live to say why."""
    if not group.broken:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _collectives(device: torch.device) -> str | None:
    vendor = vendor_of(device)
    return vendor.collectives if vendor else None


def _check(device: torch.device, here: int) -> None:
    if not dist.is_available() or not _collectives(device) or os.name != "posix":
        summary = f"Several ranks cannot train on {device.type} with this system and torch."
        raise error("no-ranks", summary, _IN_ONE_PROCESS)
    if dist.is_initialized():
        summary = "This process already belongs to a torch.distributed group."
        remedy = message("Leave out {}, or call destroy_process_group() first.", _NPROC)
        raise error("no-ranks", summary, remedy)
    if device.type != "cpu":
        count = getattr(torch, device.type).device_count() - device.index
        if count < here:
            summary = f"{here} ranks need a device each, and torch sees {count} from {device} on."
            remedy = message("Lower {}, or choose {}.", _NPROC, option("device", "cpu"))
            raise error("no-device", summary, remedy)
    if not dist.is_backend_available(library := str(_collectives(device))):
        summary = f"This build of torch lacks {library}, which ranks on {device.type} need."
        raise error("no-ranks", summary, _IN_ONE_PROCESS)


@contextmanager
def _children(size: int) -> Iterator[Store]:
    """Start ranks 1 and up, and yield the store at which they wait: a file, so no port."""
    with ExitStack() as stack:
        folder = tempfile.mkdtemp(prefix="nbkit-ranks-")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        children = {}
        for rank in range(1, size):
            child = subprocess.Popen(
                call_command(serve_parent, folder=folder, rank=rank, size=size),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
            children[rank] = stack.enter_context(child)
            stack.callback(child.kill)
        while not all(Path(folder, f"{rank}.ready").exists() for rank in children):
            if failure := _first_failure(children, folder, seconds=0.02):
                raise failure
        try:
            yield _store(folder, size)
        except NbkitError as failure:
            if failure.finding.code != "rank-lost":
                raise
            raise _first_failure(children, folder, seconds=5) or failure from None


def _store(folder: str, size: int) -> Store:
    return dist.FileStore(f"{folder}/store", size)  # type: ignore[attr-defined, unused-ignore]


def _first_failure(
    children: Mapping[int, subprocess.Popen[bytes]], folder: str, seconds: float
) -> NbkitError | None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for rank, child in children.items():
            if child.poll() is None:
                continue
            with suppress(OSError):
                finding = Finding.unpack(json.loads(Path(folder, f"{rank}.json").read_text()))
                return NbkitError(replace(finding, summary=f"Rank {rank}: " + finding.summary))
            summary = f"Rank {rank} has died: {Outcome(child.returncode, '').last_error_line}."
            if child.returncode == -signal.SIGKILL:
                summary += " That often means too little memory."
            return lost(summary)
        time.sleep(0.01)
    return None


@contextmanager
def _joined(store: Store | None, rank: int, size: int) -> Iterator[Group]:
    """With no store, torchrun's variables say where to meet."""
    loopback = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    private = {"GLOO_SOCKET_IFNAME": loopback[0]} if store is not None and loopback else {}
    wait, hook = OTHERS_WAIT if rank else FIRST_WAITS, sys.excepthook
    with _variables(private), translating_lost_ranks():
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=wait)
    sys.excepthook = hook  # torch's would label this process's tracebacks for ever
    group = Group()
    try:
        yield group
    finally:
        dist.destroy_process_group()


@contextmanager
def _on_devices(group: Group, device: torch.device) -> Iterator[None]:
    if device.type == "cpu":
        yield
        return
    vendor = vendor_of(device)
    variables = vendor.collective_variables(Host().packages()) if vendor else {}
    # HCCL reads its variables when it is first used, so they stay set for the whole run.
    with getattr(torch, device.type).device(device), _variables(variables):
        with translating_lost_ranks():
            group.device_group = dist.new_group(backend=_collectives(device), timeout=FIRST_WAITS)
        yield


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
