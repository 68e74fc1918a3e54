"""`nbkit install` with real pip in real environments. Only the index and the card are stand-ins."""

import importlib
import json
import os
import shutil
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from nbkit.install import index
from support import nbkit_command, script, shell
from support.machines import smi_table
from support.web import dead_server, serving

# Just enough of torch for the device check, in plain Python.
TORCH = """
from torch.version import __version__, cuda as _cuda
float32 = None

class tensor:
    def __init__(self, rows, dtype=None, device=None):
        self.rows, self.device = rows, device
    def __add__(self, other):
        return tensor([[x + y for x, y in zip(*pair)] for pair in zip(self.rows, other.rows)])
    def __matmul__(self, other):
        columns = list(zip(*other.rows))
        return tensor([[sum(map(int.__mul__, r, c)) for c in columns] for r in self.rows])
    def tolist(self):
        return self.rows

class cuda:
    device_count = lambda: 1
    get_device_name = lambda place: "a card"
    def init():
        assert _cuda, "Torch not compiled with CUDA enabled"
"""
BORROWED = "nbkit pip filelock packaging platformdirs requests urllib3 idna certifi"


def wheel(folder, name, version, cuda=None, requires=()):
    folder = folder / name
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": TORCH if name == "torch" else "",
        f"{name}/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {other}\n" for other in requires),
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)


@pytest.fixture
def server(tmp_path):
    site = tmp_path / "site"
    for name in ("numpy", "scipy", "matplotlib"):
        wheel(site / "simple", name, "1.0")
    wheel(site / "simple", "numpy", "2.0")
    wheel(site / "simple", "scipy", "2.0", requires=["numpy>=2"])
    wheel(site / "simple", "torch", "2.13.0", cuda="13.0")
    wheel(site / "whl/cpu", "torch", "2.13.0+cpu")
    wheel(site / "whl/cpu", "torch", "2.12.1+cpu")
    wheel(site / "whl/cu126", "torch", "2.13.0+cu126", cuda="12.6")
    with serving(site) as running:
        running.site = site
        yield running


class Environment:
    """An environment with nbkit and pip, whose own sources are the local server's."""

    def __init__(self, folder, server):
        venv.create(folder, symlinks=True)
        self.bin, self.torch_index = folder / "bin", f"{server.url}/whl"
        (self.site,) = folder.glob("lib/*/site-packages")
        for name in BORROWED.split():
            (self.site / name).symlink_to(Path(importlib.import_module(name).__file__).parent)
        pip = self.site / f"pip-{metadata.version('pip')}.dist-info"
        pip.mkdir()
        (pip / "METADATA").write_text(f"Name: pip\nVersion: {metadata.version('pip')}\n")
        self.variables = {
            **{name: None for name in os.environ if name.startswith(("PIP_", "PYTHONPATH"))},
            "PATH": self.bin,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{server.url}/simple",
            "PIP_DISABLE_PIP_VERSION_CHECK": 1,
            "PIP_NO_CACHE_DIR": 1,
        }

    def add_card(self, card):
        script(self.bin / "nvidia-smi", f"echo '{smi_table([card], '580.82.07')}'")

    def python(self, *words, **changes):
        return shell(self.bin / "python", *words, **{**self.variables, **changes})

    def install(self, *words, index=None, **changes):
        changes["NBKIT_INDEX"] = index or self.torch_index
        done = self.python("-m", "nbkit", "install", "--json", *words, **changes)
        assert "Traceback" not in done.stderr
        result = json.loads(done.stdout)
        assert (done.returncode != 0) == ("error" in result)
        return result

    @property
    def versions(self):
        found = metadata.distributions(path=[str(self.site)])
        return {d.metadata["Name"]: d.version for d in found if d.metadata["Name"] != "pip"}


@pytest.fixture
def env(tmp_path, server):
    if not (3, 10) <= sys.version_info < (3, 15):
        pytest.skip("the stand-in index holds only the default torch, which this Python lacks")
    return Environment(tmp_path / "env", server)


def test_a_fresh_install_is_verified_and_a_second_does_nothing(env, server):
    first = env.install()
    server.requests.clear()
    second = env.install()

    assert env.versions == {
        "torch": "2.13.0+cpu",
        "numpy": "2.0",
        "scipy": "2.0",
        "matplotlib": "1.0",
    }
    assert first["check"]["torch"] == second["check"]["torch"] == "2.13.0+cpu"
    assert (second["steps"], second["restart_needed"], server.requests) == ([], False, [])


def test_a_dry_run_contacts_nothing(env, server):
    result = env.install("--dry-run")

    assert result["steps"][0]["requirements"] == ["torch==2.13.0"]
    assert (result["applied"], env.versions, server.requests) == (False, {}, [])


def test_what_the_notebook_has_does_not_move(env):
    env.python("-m", "pip", "install", "numpy==1.0")
    env.install()
    assert (env.versions["numpy"], env.versions["scipy"]) == ("1.0", "1.0")


@pytest.mark.parametrize(
    ("card", "source", "wanted"), [("P100", None, "+cu126"), ("H100", "pip", "")]
)
def test_a_cpu_torch_is_replaced_when_a_card_appears(env, card, source, wanted):
    env.install()
    env.add_card(card)
    failed = env.python("-m", "nbkit", "check")

    result = env.install(index=source)

    assert "not compiled with CUDA" in failed.stderr
    assert env.versions["torch"] == f"2.13.0{wanted}"
    assert result["check"]["devices"][0]["device"] == "cuda:0"


def test_a_torch_that_computes_is_kept_whatever_the_tables_say(env):
    env.install(index="pip")
    env.add_card("P100")
    assert env.install()["steps"] == []


def test_replacing_an_imported_torch_asks_for_a_restart(env):
    env.install()
    program = "import torch; from nbkit.__main__ import main; main()"

    done = env.python("-c", program, "install", "--torch", "2.12", "--index", env.torch_index)

    assert "Restart the kernel: it still holds the old torch" in done.stdout


def test_a_failed_install_keeps_the_old_torch_and_quotes_pip(env):
    env.install()

    finding = env.install("--torch", "2.10.0")["error"]

    assert "torch==2.10.0" in finding["evidence"]["pip"]
    assert env.versions["torch"] == "2.13.0+cpu"


def test_an_unreachable_index_gives_way_to_pips_sources_and_says_so(env):
    with dead_server(listening=False) as url:
        result = env.install(index=url.replace("//", "//me:s3cret@") + "/whl")

    assert env.versions["torch"] == "2.13.0"
    assert "pip's own sources" in result["warnings"][0]["summary"]
    assert "s3cret" not in json.dumps(result)


@pytest.mark.parametrize(
    ("card", "strict", "words"), [("P100", 0, "no kernels"), ("H100", 1, "STRICT")]
)
def test_it_does_not_give_way_if_the_result_would_not_fit_or_under_strict(env, card, strict, words):
    env.add_card(card)
    with dead_server(listening=False) as url:
        finding = env.install(index=f"{url}/whl", NBKIT_STRICT=strict)["error"]

    assert finding["code"] == "index-unreachable"
    assert words in json.dumps(finding)
    assert env.versions == {}


def test_an_index_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(index, "PROBE_SECONDS", 0.2)
    with dead_server(listening=True) as url:
        assert "no answer" in index.why_unreachable(url)


def test_a_folder_of_wheels_needs_no_network(env, server, tmp_path):
    folder = tmp_path / "my wheels"
    folder.mkdir()
    for file in server.site.glob("simple/*/*.whl"):
        shutil.copy(file, folder)

    env.install(index=folder)

    assert (len(env.versions), server.requests) == (4, [])


def test_an_environment_without_pip_is_told_how_to_get_it(env):
    shutil.rmtree(next(env.site.glob("pip-*")))
    assert "ensurepip" in env.install()["error"]["remedy"]


@pytest.mark.parametrize("command", ["check", "build", "train"])
def test_before_the_install_other_commands_point_to_it(env, command):
    done = env.python("-m", "nbkit", command, PATH=os.environ["PATH"], NBKIT_CACHE=env.site / "c")

    assert "is not installed" in done.stderr
    assert "nbkit install" in done.stderr


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("import os; os.abort()", "signal 6"),
        ("tensor.__add__ = tensor.__matmul__", "came out wrong"),
    ],
)
def test_the_check_survives_a_torch_that_crashes_or_miscounts(env, fault, words):
    env.install()
    (env.site / "torch/__init__.py").write_text(f"{TORCH}\n{fault}\n")
    assert words in env.install()["error"]["evidence"]["error"]


def test_the_real_torch_passes_the_check():
    assert "addition and matrix product are right" in nbkit_command("check").stdout
