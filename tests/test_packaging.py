"""nbkit installed outside its checkout compiles and trains."""

import json
import shutil
import site
import sys
import venv

import pytest

from support import ROOT, need, shell


def succeed(*argv, **options):
    done = shell(*argv, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in files}


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    shutil.copytree(ROOT / "nbkit", folder / "nbkit")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def from_wheel(checkout):
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"]
    succeed(*pip_wheel, "--wheel-dir", checkout / "dist", checkout)
    return next(checkout.glob("dist/nbkit_accel-*.whl"))


def from_git(checkout):
    git = [need("git"), "-c", "user.name=tests", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "-m", "The tree under test"]):
        succeed(*git, *words, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_copy_builds_its_kernels_and_trains(checkout, tmp_path, source):
    need("c++")
    env = tmp_path / "env"
    venv.create(env, symlinks=True)
    # It borrows pip, torch and the rest from this environment, whose own .pth files stay unread.
    (packages,) = env.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    pip = [env / "bin/python", "-m", "pip", "install", "--no-build-isolation", "--no-index"]
    succeed(*pip, "--no-deps", "--ignore-installed", source(checkout), cwd=tmp_path)
    shutil.rmtree(checkout)
    settings = {"cwd": tmp_path, "NBKIT_CACHE": tmp_path / "cache", "NBKIT_STRICT": 1}

    where = succeed(env / "bin/python", "-c", "import nbkit; print(nbkit.__file__)", **settings)
    words = ["train", "--epochs", 1, "--device", "cpu", "--json"]
    result = json.loads(succeed(env / "bin/nbkit", *words, **settings))

    assert where.startswith(str(packages))
    assert result["backend"] == "native-cpu"
    assert files_in(packages / "nbkit") == files_in(ROOT / "nbkit")  # every vendor's sources too
