"""The wheels that make the stand-ins visible."""

import site
import sys
import venv
import zipfile

import pytest
from packaging.requirements import Requirement

from nbkit.install.standins import VERSIONS, make_wheel
from nbkit.install.wheels import Wheel
from support import ROOT, shell


@pytest.mark.parametrize(
    "line",
    ["pyg-lib>=0.6.0", "torch-cluster==1.6.3", "torch-scatter==2.1.2", "torch_sparse>=0.6.12"],
)
def test_a_wheel_satisfies_what_projects_require(tmp_path, line):
    wanted = Requirement(line)

    wheel = Wheel.find(str(make_wheel(wanted.name.replace("-", "_"), tmp_path)))

    assert wheel.version.endswith("+nbkit")
    assert wheel.version in wanted.specifier


def test_making_the_wheels_imports_neither_torch_nor_numpy(tmp_path):
    code = """if True:
        import pathlib, sys
        from nbkit.install.standins import VERSIONS, make_wheel
        print(len([make_wheel(name, pathlib.Path()) for name in VERSIONS]))
        print({"torch", "numpy"} & set(sys.modules))
    """
    assert shell(sys.executable, "-c", code, cwd=tmp_path).stdout.split() == ["5", "set()"]


def test_a_wheel_holds_only_the_call_that_every_release_honors(tmp_path):
    with zipfile.ZipFile(make_wheel("torch_cluster", tmp_path)) as wheel:
        (module,) = [name for name in wheel.namelist() if ".dist-info/" not in name]
        _, *code = filter(None, wheel.read(module).decode().splitlines())

    assert code == ["from nbkit.pyg_bridge.standins import load", "load(__name__, format=1)"]


@pytest.mark.slow
def test_pip_installs_sees_and_removes_them(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join([str(ROOT), *site.getsitepackages()]))
    python = tmp_path / "env/bin/python"

    def pip(*words):
        done = shell(python, "-m", "pip", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip("install", "--no-index", *(make_wheel(name, tmp_path) for name in VERSIONS))
    again = pip("install", "--no-index", "torch-scatter==2.1.2", "pyg-lib", "torch-spline-conv")
    pip("uninstall", "--yes", *VERSIONS)

    assert again.count("already satisfied") == again.count("+nbkit)") == 3
    assert [path.name for path in packages.iterdir()] == ["borrowed.pth"]
