"""Nothing that Host starts outlives the command, however that ends."""

import os
import signal
import sys

import pytest

from nbkit.host import Host
from support import interruptible, wait_for
from support.processes import children_of, is_alive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

# A child, and grandchildren as make, ninja and torchrun start them. All ignore polite signals.
FAMILY = """
import os, signal, sys, time
for polite in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(polite, signal.SIG_IGN)
for leave in (os.getpid, os.setpgrp, os.setsid):
    if os.fork() == 0:
        leave()
        break
open(os.path.join(sys.argv[1], str(os.getpid())), "w").close()
time.sleep(600)
"""
COMMAND = """
import os, sys, time
from nbkit.host import Host, processes
argv = [sys.executable, "-S", "-c", *sys.argv[1:]]
"""


@pytest.mark.parametrize(
    ("call", "ending"),
    [
        ("Host().run(argv, 600)", signal.SIGKILL),
        ("Host().run(argv, 600)", signal.SIGINT),
        ("Host().stream(argv, print, activation='true')", signal.SIGKILL),
        ("Host().stream(argv, print)", signal.SIGTERM),
        ("processes._tell = lambda *_: time.sleep(600); Host().run(argv, 600)", signal.SIGKILL),
    ],
)
def test_a_killed_command_takes_its_children_and_theirs_along(tmp_path, call, ending):
    argv = [sys.executable, "-c", COMMAND + call, FAMILY, tmp_path]
    with interruptible(argv, start_new_session=True) as command:
        wait_for(lambda: len(os.listdir(tmp_path)) == 4)
        family = [*map(int, os.listdir(tmp_path)), *children_of(command.pid)]

        os.killpg(command.pid, ending)

    wait_for(lambda: not any(map(is_alive, family)))


def test_an_interrupt_lets_a_streamed_program_clean_up(tmp_path):
    program = "import signal, sys, time\nsignal.signal(2, signal.default_int_handler)\n"
    program += "try: print(); time.sleep(600)\nfinally: open(sys.argv[1], 'w')"

    def interrupt(line):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Host().stream([sys.executable, "-S", "-c", program, str(tmp_path / "clean")], interrupt)

    assert (tmp_path / "clean").exists()


def test_a_finished_program_leaves_no_process_or_open_file():
    before = set(children_of(os.getpid())), os.listdir("/proc/self/fd")
    lines = []

    streamed = Host().stream(["sh", "-c", "echo $A; exit 3"], lines.append, activation="export A=1")
    missing = Host().run(["no-such-program"], 600)

    assert (streamed.status, lines, missing.status) == (3, ["1\n"], 127)
    assert (set(children_of(os.getpid())), os.listdir("/proc/self/fd")) == before


def test_a_probe_has_no_watchdog_and_is_still_cut_short(monkeypatch):
    monkeypatch.delattr("nbkit.host.processes._watchdog")

    assert Host().run(["echo", "T4"], 30, is_probe=True).output == "T4\n"
    assert Host().run(["sleep", "600"], 0.05, is_probe=True).status is None
