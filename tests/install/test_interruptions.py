"""Installs and undos that are killed, interrupted or out of disk space."""

import random
import signal
import subprocess
from pathlib import Path

import pytest

from support import environment, interruptible, wait_for
from support.environments import OLD, Environment, wheel
from support.processes import is_alive

STALL = """
import os, sys, time
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith("site-packages/torch/version.py"):
        if "w" in str(arguments[1]):
            with open(os.environ["STALLED"], "w") as file:
                file.write(str(os.getpid()))
            if os.environ.get("DISK_FULL"):
                raise OSError(28, "No space left on device")
            time.sleep(600)
sys.addaudithook(hook)
"""


@pytest.fixture
def env(ready):
    ready.has_warm_pip = False
    return ready


@pytest.fixture
def halfway(env, tmp_path):
    """Starts replacing torch, and returns when the old one is gone and the new one half there."""
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(STALL)
    stalled = tmp_path / "stalled"
    env.hooked = {"PYTHONPATH": tmp_path / "hook", "STALLED": stalled}

    def start():
        command = [env.bin / "python", "-m", "nbkit", "install", "--torch", OLD]
        variables = environment(**{**env.variables, **env.hooked})
        process = interruptible(command, env=variables, cwd=env.tools, stdout=subprocess.PIPE)
        wait_for(lambda: stalled.exists() and stalled.read_text())
        assert env.python("-c", "import torch").returncode != 0
        return process, int(stalled.read_text())

    return start


def test_an_install_killed_halfway_says_how_to_get_back(env, halfway):
    before = env.files
    process, pip = halfway()
    assert env.refusal("undo")["code"] == "install-running"
    assert env.refusal("install", "--dry-run")["remedy"] == "Wait for it to end."

    process.kill()

    assert b"nbkit undo" in process.communicate()[0]
    assert "nbkit undo" in env.refusal("install")["remedy"]
    assert env.nbkit("doctor")["findings"][0]["code"] == "install-interrupted"
    env.nbkit("undo")
    assert (env.files, is_alive(pip)) == (before, False)
    assert not list(env.tools.glob("nbkit-*")), "the downloads were left behind"


@pytest.mark.slow
def test_ctrl_c_halfway_puts_the_old_stack_back(env, halfway):
    before = env.files
    process, _ = halfway()

    process.send_signal(signal.SIGINT)

    process.communicate()
    assert process.returncode == 130
    assert env.files == before


@pytest.mark.slow
def test_a_full_disk_halfway_puts_the_old_stack_back_and_keeps_the_last_undo(env, halfway):
    finding = env.refusal("install", "--torch", OLD, DISK_FULL=1, **env.hooked)

    assert "No space left" in finding["evidence"]["pip"]
    assert "The disk is full" in finding["remedy"]
    env.nbkit("undo")
    assert env.versions == {}


class Faulty:
    """An environment with an old torch, and faulty_installer.py running in it."""

    def __init__(self, folder):
        self.env = env = Environment(folder / "env", "file:///nowhere")
        shared = {"torch/a/b.py": "b = 1", "space/__init__.py": ""}
        old = {**shared, "torch/old.py": "", "space/lib/one.so": "1", "torch/turns": "a file"}
        new = {**shared, "torch/turns/to_a_folder.py": "", "torch-2.0.data/data/share/t/t.1": ""}
        first = wheel(folder, "torch", "1.0", extra=old)
        other = wheel(folder, "other", "1.0", extra={"space/__init__.py": "", "space/other.py": ""})
        assert env.python("-m", "pip", "install", first, other).returncode == 0
        coming = wheel(folder, "torch", "2.0", extra=new), wheel(folder, "extra", "1.0")
        self.process = subprocess.Popen(
            [env.bin / "python", Path(__file__).with_name("faulty_installer.py"), *coming],
            env=environment(**env.variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        self.old = env.files
        self.writes = {"install": int(self.ask("install"))}
        self.new = self._sources()
        self.writes["undo"] = int(self.ask("undo"))

    def ask(self, action, fault="none", at=0):
        self.process.stdin.write(f"{action} {fault} {at}\n")
        return self.process.stdout.readline().strip()

    def _sources(self):
        return {path: text for path, text in self.env.files.items() if path.suffix != ".pyc"}

    def state(self):
        if (self.env.site / ".nbkit-undo/pending/record.json").exists():
            assert self.ask("install") == "install-interrupted"
            return "interrupted"
        if self.env.files == self.old:
            return "old"
        assert self._sources() == self.new
        return "new"


@pytest.mark.slow
def test_a_fault_at_any_write_leaves_a_whole_environment_or_a_refusal_and_undo_is_exact(tmp_path):
    faulty, chance, seen = Faulty(tmp_path), random.Random(0), set()
    with faulty.process:
        for at in chance.sample(range(faulty.writes["install"]), 24):
            fault = chance.choice(["kill", "kill", "full-disk"])
            answer = faulty.ask("install", fault, at)
            assert answer != "traceback"
            seen.add(state := faulty.state())
            if answer.isdigit():
                assert state == "new"
            for _ in range(2 if state != "old" else 0):
                where = chance.randrange(faulty.writes["undo"])
                assert (
                    faulty.ask("undo", chance.choice(["kill", "full-disk"]), where) != "traceback"
                )
                seen.add(faulty.state())
            answer = faulty.ask("undo")
            assert answer.isdigit() or answer == "nothing-to-undo"
            assert faulty.state() == "old", (fault, at)
    assert seen >= {"old", "interrupted"}
