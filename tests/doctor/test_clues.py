"""Failures that are really provoked, with small libraries and real imports, are traced to their
cause. Where the remedy is a line of shell, running it must fix the failure."""

import ctypes.util
import re
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit.doctor.explain import explain
from nbkit.host import Host, elf
from nbkit.machine import Toolkit
from support import need, script, shell
from support.machines import machine

CALLER = "int answer(void); int ask(void) { return answer(); }"
ANSWER = "int answer(void) { return 42; }"


def compiled(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{path.name}", "-o", path]
    done = shell(need("g++"), *options, "-x", "c", "-", "-x", "none", *flags, input=source)
    assert done.returncode == 0, done.stderr
    return path


class Scene:
    """A Python's site-packages, a folder to work in, and the programs that fail there."""

    def __init__(self, root):
        self.root, self.site, self.work = root, root / "site-packages", root / "work"
        self.site.mkdir()
        self.work.mkdir()
        self.library_path = ""

    def install(self, name, version, code="", requires=()):
        """After any compiled files, so that its record lists them."""
        (self.site / name).mkdir(exist_ok=True)
        (self.site / name / "__init__.py").write_text(code)
        info = self.site / f"{name}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("".join(f"Requires-Dist: {r}\n" for r in requires))
        files = [file.relative_to(self.site) for file in (self.site / name).rglob("*")]
        (info / "RECORD").write_text("".join(f"{file},,\n" for file in files))

    def extension(self, name, *flags, source=CALLER, version="1.0"):
        library = compiled(self.site / name / "_C.so", source, *flags)
        self.install(name, version, f"import ctypes; ctypes.CDLL({str(library)!r})")

    def run(self, program, before=":"):
        (self.work / "main.py").write_text(program)
        variables = {"PYTHONPATH": self.site, "LD_LIBRARY_PATH": self.library_path or None}
        return shell(
            "bash", "-c", f'{before}\n"$0" -S main.py', sys.executable, cwd=self.work, **variables
        )

    def explain(self, program, **facts):
        failed = self.run(program)
        assert failed.returncode == 1
        variables = {"LD_LIBRARY_PATH": self.library_path} if self.library_path else {}
        self.machine = replace(machine(), system=Host().system(), variables=variables, **facts)
        self.error = failed.stderr
        return explain(failed.stderr, self.machine, Host())

    def is_fixed_by(self, finding, program):
        return self.run(program, finding.remedy.splitlines()[-1]).returncode == 0


@pytest.fixture
def scene(tmp_path, monkeypatch):
    made = Scene(tmp_path)
    # Only its own packages, so that the search is quick and the same everywhere.
    monkeypatch.setattr(
        sys, "path", [str(made.site), *(p for p in sys.path if "-packages" not in p)]
    )
    monkeypatch.chdir(made.work)
    monkeypatch.setenv("HOME", str(tmp_path))
    return made


def test_a_library_in_another_package_is_found_with_its_owner(scene):
    library = compiled(scene.site / "runtime/lib/libanswer.so.1", ANSWER)
    scene.install("runtime", "3.1")
    scene.extension("solver", library)

    finding = scene.explain("import solver")

    assert finding.code == "library-not-on-path"
    assert finding.evidence["provided by"] == "runtime 3.1"
    assert finding.evidence["needed by"] == "solver 1.0"
    assert scene.is_fixed_by(finding, "import solver")
    assert explain(scene.error, scene.machine).code == "library-missing"  # by the description alone


def test_the_script_that_puts_a_toolkit_on_the_path_is_found_by_trying_it(scene):
    root = scene.root / "my kit/latest"
    compiled(root / "lib64/stub/libanswer.so", "")
    scene.extension("solver", compiled(root / "runtime/lib64/libanswer.so", ANSWER))
    (root / "python/site-packages").mkdir(parents=True)
    (root / "python/site-packages/tbe.py").touch()
    script(root / "runtime/env.sh", "export UNRELATED=1")
    exports = f"LD_LIBRARY_PATH='{root}/runtime/lib64' PYTHONPATH+=':{root}/python/site-packages'"
    setup = script(root.parent / "set_env.sh", f"echo Welcome; export {exports}")

    for program in ("import solver", "import tbe"):
        finding = scene.explain(
            program, toolkits=(Toolkit("npu", "CANN", "9.1.0", root=str(root)),)
        )

        assert finding.remedy.endswith(f"source '{setup}'")
        assert scene.is_fixed_by(finding, program)


def test_a_build_for_another_toolkit_is_told_which_one_is_here(scene):
    old = compiled(scene.root / "gone/libcudart.so.7.5", ANSWER)
    scene.extension("torch_scatter", old)
    old.unlink()
    here = compiled(scene.site / "nvidia/cuda_runtime/lib/libcudart.so.12", ANSWER)

    finding = scene.explain("import torch_scatter")

    assert finding.code == "library-version"
    assert str(here) in finding.evidence["found"]
    assert "`nbkit install --pyg" in finding.remedy


def test_a_library_that_is_nowhere_and_one_that_is_on_the_path_by_now(scene):
    library = compiled(scene.root / "private/libanswer.so", ANSWER)
    scene.extension("solver", library)
    assert "No copy of libanswer.so" in scene.explain("import solver").summary

    later = replace(scene.machine, variables={"LD_LIBRARY_PATH": str(library.parent)})
    assert "another environment" in explain(scene.error, later, Host()).summary


@pytest.mark.parametrize("is_versioned", [False, True])
@pytest.mark.parametrize("route", ["LD_LIBRARY_PATH", "rpath"])
def test_an_old_copy_that_shadows_the_right_one_is_named(scene, is_versioned, route):
    def copy(path, source, version):
        (scene.root / "map").write_text(f"{version} {{ global: *; }};")
        return compiled(path, source, *(["-Wl,--version-script=../map"] if is_versioned else []))

    old = copy(scene.root / "old/libanswer.so.1", "int other;", "ANSWER_1")
    new = copy(scene.site / "solver/lib/libanswer.so.1", ANSWER, "ANSWER_2")
    if route == "rpath":
        scene.extension("solver", new, f"-Wl,--disable-new-dtags,-rpath,{old.parent}")
    else:
        scene.extension("solver", new, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/lib")
        scene.library_path = str(old.parent)

    finding = scene.explain("import solver")

    assert finding.code == "library-shadowed"
    assert finding.evidence["loaded"] == str(old)
    assert finding.evidence["has it"] == f"{new}, from solver 1.0"
    assert scene.is_fixed_by(finding, "import solver")


def test_an_extension_says_which_torch_and_toolkit_it_was_built_for(scene):
    runtime = compiled(scene.root / "cuda/libcudart.so.11.0", ANSWER)
    scene.library_path = str(runtime.parent)
    source = f"{CALLER} void _ZN2at4goneEv(void); void old(void) {{ _ZN2at4goneEv(); }}"
    scene.extension("torch_sparse", runtime, source=source, version="0.6.17+pt113cu117")

    finding = scene.explain("import torch_sparse")

    assert finding.summary == "torch_sparse was built for another torch."
    assert finding.evidence["built for"] == "torch 1.13, CUDA 11.0"


@pytest.mark.parametrize(
    ("file", "program"),
    [
        ("solver.py", "import solver.linear"),
        ("solver.py", "import solver; solver.solve"),
        ("solver/__init__.py", "from solver import solve"),
        ("random.py", "from random import Random"),
    ],
)
def test_a_file_of_ones_own_that_hides_a_package_is_named(scene, file, program):
    scene.install("solver", "1.0", "solve = 1")
    (scene.work / file).parent.mkdir(exist_ok=True)
    (scene.work / file).touch()

    finding = scene.explain(program)

    assert finding.code == "module-shadowed"
    assert str(scene.work / file.partition("/")[0]) in finding.summary


def test_a_folder_of_that_name_is_not_blamed_when_the_installed_package_was_imported(scene):
    scene.install("solver", "1.0")
    error = scene.run("from solver import misspelt").stderr
    (scene.work / "solver.py").touch()

    assert explain(error, machine(), Host()) is None


@pytest.mark.parametrize("code", ["from base import gone", "import base.gone"])
def test_a_package_beside_the_wrong_release_of_another_gets_its_own_pin(scene, code):
    scene.install("base", "2.0")
    scene.install("solver", "1.0", code, ["base>=9; extra == 'next'", "base<2"])

    finding = scene.explain("import solver")

    assert finding.summary.startswith("solver 1.0 uses base.gone")
    assert "`pip install 'base<2'`" in finding.remedy


def test_a_package_for_an_older_python(scene):
    scene.install("solver", "1.0", "from os import stat_float_times")
    assert "which Python 3" in scene.explain("import solver").summary


def test_a_missing_module_is_traced_to_who_requires_it_and_who_has_it(scene):
    scene.install("solver", "1.0", "import base", ["base>=2"])
    other = scene.root / "miniconda3/envs/old/lib/python3.9/site-packages/base.py"
    other.parent.mkdir(parents=True)
    other.touch()

    finding = scene.explain("import solver")

    assert "`pip install 'base>=2'`" in finding.remedy
    assert finding.evidence["another Python has"] == str(other)
    assert "pip install" not in scene.explain("import cv22").remedy  # no name is guessed


@pytest.mark.slow
def test_a_conflict_in_pips_own_words(scene):
    for name, needs in (("base", ""), ("solver", "Requires-Dist: base<2\n")):
        scene.install(name, "2.0")
        header = f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.0\n"
        (scene.site / f"{name}-2.0.dist-info/METADATA").write_text(header + needs)
    said = shell(sys.executable, "-m", "pip", "check", PYTHONPATH=scene.site).stdout
    ours = "\n".join(line for line in said.splitlines() if line.startswith("solver"))

    finding = explain(ours, machine(), Host())

    assert finding.evidence == {"solver 2.0": "requires base<2", "base here": "2.0"}


def test_a_library_is_read_as_readelf_reads_it():
    name = ctypes.util.find_library("stdc++")
    path = shell(need("g++"), f"-print-file-name={name}").stdout.strip()
    listing = shell(need("readelf"), "--wide", "--dynamic", "--dyn-syms", path).stdout

    library = elf.read(path)

    assert list(library.needs) == re.findall(r"\(NEEDED\).*\[(.*)\]", listing)
    assert library.defined - {""} == set(re.findall(r"DEFAULT +(?:\d+|ABS) ([^@\s]+)", listing))


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("elf") / "liba.so", ANSWER).read_bytes()


@given(st.integers(0, 2000), st.binary(min_size=1, max_size=8), st.booleans())
def test_a_damaged_library_raises_nothing(tmp_path, sound, offset, noise, from_the_end):
    start = len(sound) - offset if from_the_end else offset % 64
    (tmp_path / "a.so").write_bytes(sound[:start] + noise + sound[start + len(noise) :])

    library = elf.read(str(tmp_path / "a.so"))

    assert library is None or isinstance(library.defined, frozenset)
