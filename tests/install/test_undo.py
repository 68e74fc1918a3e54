"""Whatever has happened since an install, `nbkit undo` restores exactly or refuses and says why."""

import json
import os
import re
import shutil

import pytest

from support import ROOT
from support.environments import NEW, Environment, fill_indexes, wheel
from support.web import serving


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """torch 2.1.0, which needs an old helper, was replaced, and numpy and others were added."""
    folder = tmp_path_factory.mktemp("upgraded")
    with serving(fill_indexes(folder / "site")) as server:
        env = Environment(folder / "env", server.url)
        old = wheel(folder, "torch", "2.1.0", requires=["helper<2"], extra={"torch/old.py": "1"})
        env.unpack(old, wheel(folder, "helper", "1.0"))
        (env.site / "~orch").mkdir()  # from a pip that was killed long ago
        (env.site / "~orch/old.py").touch()
        env.before = env.files
        env.install("--torch", NEW)
    return env


@pytest.fixture
def env(upgraded, tmp_path):
    return upgraded.copy(tmp_path / "env")


def cut_short(env):
    (env.site / ".nbkit-undo/latest").rename(env.site / ".nbkit-undo/pending")


def as_format_1(env, root):
    """The record that the first release would have written in an environment at `root`."""
    file = env.site / ".nbkit-undo/latest/record.json"
    changes = json.loads(file.read_text())["changes"]
    for change in changes:
        del change["fingerprint"]
        change["saved"] = {f"{root}/{path}": copy[0] for path, copy in change["saved"].items()}
        change["created"] = [f"{root}/{path}" for path in change["created"]]
    file.write_text(json.dumps({"format": 1, "finished": True, "changes": changes}))
    shutil.rmtree(env.site / "~orch")  # that format did not know which of these were there before


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize("moved", [False, True])
def test_a_copied_or_moved_environment_undoes_itself_alone(env, tmp_path, old_format, moved):
    if old_format:
        as_format_1(env, env.folder)
    twin, untouched = env.copy(tmp_path / "twin"), env.files
    if moved:
        shutil.rmtree(env.folder)

    assert twin.nbkit("undo")["restored"]["torch"] == "2.1.0"

    assert twin.files == {
        p: t for p, t in env.before.items() if not old_format or "~orch" not in p.parts
    }
    assert env.files == ({} if moved else untouched)


def replace_torch(version, **options):
    def happen(env, folder):
        env.remove("torch")
        env.unpack(wheel(folder, "torch", version, **options))

    return happen


def add(name, version, **options):
    return lambda env, folder: env.unpack(wheel(folder, name, version, **options))


# What happened, the package that the refusal says to uninstall, and words of its reason.
SINCE = {
    "a third version": (replace_torch("2.5.0", extra={"torch/third.py": ""}), "torch", "mix"),
    "one on top of ours": (add("torch", "2.99", extra={"torch/third.py": ""}), "torch", "mix"),
    "a fork with the same files": (
        add("fork", "1", extra={"torch/version.py": ""}),
        "fork",
        "file",
    ),
    "one that needs the new torch": (add("pyg", "1", requires=["Torch>=2.2"]), "pyg", "Torch>=2.2"),
    "one that needs an added package": (add("pyg", "1", requires=["numpy"]), "pyg", "needs numpy"),
}


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("case", SINCE)
def test_a_later_install_that_is_in_the_way_is_named_and_then_undo_is_exact(
    env, tmp_path, case, finished
):
    happen, culprit, words = SINCE[case]
    if not finished:
        cut_short(env)
    happen(env, tmp_path)

    finding = env.refusal("undo")

    assert (finding["code"], words in finding["summary"]) == ("changed-since", True)
    assert f"`pip uninstall {culprit}`" in finding["remedy"]
    env.remove(culprit)
    env.nbkit("undo")
    assert env.files == env.before


def test_another_build_of_the_same_version_is_not_thrown_away(env, tmp_path):
    replace_torch(f"{NEW}+cpu", extra={"torch/from_the_vendor.py": ""})(env, tmp_path)
    assert env.refusal("undo")["code"] == "changed-since"


def test_undo_will_not_mix_two_versions_after_a_real_pip(ready):
    ready.python("-m", "pip", "install", "numpy==1.0")
    assert ready.refusal("undo")["code"] == "changed-since"


def test_what_another_killed_pip_left_is_not_mixed_in(env):
    env.remove("torch")
    (env.site / "torch").mkdir()
    (env.site / "torch/third.py").touch()

    assert "torch/third.py" in env.refusal("undo")["summary"]
    (env.site / "torch/third.py").unlink()
    env.nbkit("undo")
    assert env.files == env.before


def test_a_dependency_that_moved_beyond_the_old_version_is_named(env, tmp_path):
    env.remove("helper")
    env.unpack(wheel(tmp_path, "helper", "2.0"))
    assert "`pip install helper==1.0`" in env.refusal("undo")["remedy"]


def test_packages_and_files_that_are_not_in_the_way_stay(env, tmp_path):
    env.unpack(wheel(tmp_path, "later", "1.0", requires=["torch>=2", 'numpy; extra == "all"']))
    (env.site / "torch/notes.txt").write_text("mine")

    env.nbkit("undo")

    assert env.versions == {"torch": "2.1.0", "helper": "1.0", "later": "1.0"}
    assert (env.site / "torch/notes.txt").read_text() == "mine"


def test_a_checkout_linked_in_place_of_a_package_is_not_overwritten(env, tmp_path):
    checkout = (env.site / "torch").rename(tmp_path / "checkout")
    (env.site / "torch").symlink_to(checkout)
    files = sorted(checkout.rglob("*"))

    assert str(checkout) in env.refusal("undo")["summary"]
    assert sorted(checkout.rglob("*")) == files


@pytest.mark.parametrize(
    ("file", "text", "code"),
    [
        ("torch-1", None, "damaged-record"),
        ("torch-1", "changed in place", "damaged-record"),
        ("record.json", '{"format": 2, "changes": [1]}', "damaged-record"),
        ("record.json", '{"format": 3}', "newer-format"),
    ],
)
def test_a_damaged_journal_changes_nothing(env, file, text, code):
    path = env.site / ".nbkit-undo/latest" / file
    path.write_text(text) if text else path.unlink()
    assert env.refusal("undo")["code"] == code


def test_with_no_room_to_write_install_gives_a_message_and_undo_works(env):
    limit = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (20, 20))"
    program = ["-c", f"{limit}; from nbkit.__main__ import main; main()"]

    refused = env.python(*program, "install", "--index", "pip", "--torch", "2.6.0")
    env.python(*program, "undo")

    assert ("Free some space" in refused.stderr, "Traceback" in refused.stderr) == (True, False)
    assert env.files == env.before


def test_undo_waits_for_a_pip_that_is_still_running(env):
    program = """
import fcntl, sys
from nbkit.install import journal
from nbkit.__main__ import main
journal.PIP_EXIT_SECONDS = 0.1
held = open(sys.argv.pop())
fcntl.flock(held, fcntl.LOCK_EX)
main()
"""
    before = env.files
    done = env.python("-c", program, "undo", env.site / ".nbkit-undo/pip-lock")
    assert ("Another install" in done.stderr, env.files) == (True, before)


@pytest.mark.parametrize("number", [1, 2])
def test_a_stored_record_of_each_format_is_undone(tmp_path, number):
    env = Environment(tmp_path / "env", "file:///nowhere")
    env.unpack(wheel(tmp_path, "torch", "2.0"))
    listing = env.site / "torch-2.0.dist-info/RECORD"  # the stored fingerprint is of bare names
    listing.write_text(re.sub(r"sha256=[^,]*", "", listing.read_text()))
    site = env.site if number == 1 else os.path.relpath(env.site, env.folder)
    record = (ROOT / f"tests/formats/install-record-{number}.json").read_text()
    latest = env.site / ".nbkit-undo/latest"
    latest.mkdir(parents=True)
    (latest / "record.json").write_text(record.replace("SITE", str(site)))
    (latest / "torch-0").write_text("the old one")

    assert env.nbkit("undo")["restored"] == {"torch": "1.0"}
    assert (env.site / "torch/__init__.py").read_text() == "the old one"
    assert not (env.site / "torch/version.py").exists()


def test_an_edit_to_an_installed_file_is_not_discarded(env, tmp_path):
    edited = env.site / "scipy/version.py"
    os.utime(env.site / "numpy/version.py")  # newer, but the same
    edited.write_text("a week's work")

    assert f"1 file: {edited}." in env.refusal("undo")["summary"]
    edited.rename(tmp_path / "kept.py")
    env.nbkit("undo")
    assert env.files == env.before
