"""Real virtual environments, and small stand-in wheels for them."""

import copy
import importlib
import json
import os
import re
import shutil
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path

from nbkit.install.layout import record_hash
from nbkit.install.wheels import requirements_in
from nbkit.vendors.ascend.torch_npu import CANN_NEEDS
from support import script, shell
from support.machines import EFSMI, NPU_SMI, smi_table

# Just enough of torch, and of Paddle, for the device check, in plain Python.
TENSOR = """
class tensor:
    def __init__(self, rows, dtype=None, device=None):
        self.rows = rows
    def __add__(self, other):
        return tensor([[x + y for x, y in zip(*pair)] for pair in zip(self.rows, other.rows)])
    def __matmul__(self, other):
        columns = list(zip(*other.rows))
        return tensor([[sum(map(int.__mul__, r, c)) for c in columns] for r in self.rows])
    def tolist(self):
        return self.rows
    def flatten(self):
        return tensor(sum(self.rows, []))
    def __getitem__(self, rows):
        return tensor(self.rows[rows])
"""
TORCH = f"""{TENSOR}
from torch.version import __version__, cuda as _cuda, hip as _hip
float32 = None
class cuda:
    device_count = lambda: 1
    def init():
        assert _cuda or _hip, "Torch not compiled with CUDA enabled"
npu = gcu = cuda
"""
PADDLE = f"""{TENSOR}
from importlib.util import find_spec
from paddle.version import __version__
to_tensor, set_device = tensor, print
class device:
    get_all_custom_device_type = lambda: find_spec("paddle_custom_device") and ["gcu"]
    get_available_custom_device = lambda: ["gcu:0"]
class utils:
    run_check = print
"""
MODULES = {
    "torch": ("torch", TORCH),
    "torch_npu": ("torch_npu", "import ctypes; ctypes.CDLL('libhccl.so')"),
    "dgl_ascend": ("dgl", ""),
    "paddlepaddle": ("paddle", PADDLE),
    "paddle_custom_gcu": ("paddle_custom_device", "class gcu: version = print"),
}
WARM_PIP = Path(__file__).with_name("warm_pip.py").read_text()
BORROWED = "nbkit filelock packaging platformdirs requests urllib3 idna certifi"
# What an install adds if it can. Most tests are about something else, and claim to have it.
EXTRAS = {"dgl": "2.1.0", "pyarrow": "21.0", "python_calamine": "0.4"}
EXTRAS.update(pandas="2.2", psutil="7.0", networkx="3.2")

# The default torch for this Python, and the release before it.
NEW, OLD = ("2.13.0", "2.12.1") if sys.version_info >= (3, 10) else ("2.8.0", "2.7.1")
PYPI_CUDA = "13.0" if sys.version_info >= (3, 10) else "12.8"
NPU = "2.9.0.post2" if sys.version_info >= (3, 10) else "2.7.1.post8"


def wheel(index, name, version, cuda=None, hip=None, requires=(), extra=(), tag="py3-none-any"):
    """Write a wheel where a package index would have it."""
    folder, name = index / name.replace("_", "-"), name.replace("-", "_")
    folder.mkdir(parents=True, exist_ok=True)
    info, (module, code) = f"{name}-{version}.dist-info", MODULES.get(name, (name, ""))
    files = {
        f"{module}/__init__.py": code,
        **dict(extra),
        f"{module}/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = {hip!r}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name}-tool = {module}:main\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {other}\n" for other in requires)
        + "".join(
            f"Provides-Extra: {name}\n" for name in re.findall(r"== '(\w+)'", " ".join(requires))
        ),
    }
    record = [f"{file},{record_hash(text.encode())},\n" for file, text in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"])
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            entry = zipfile.ZipInfo(file)
            entry.external_attr = (0o100755 if text.startswith("#!") else 0o100644) << 16
            archive.writestr(entry, text)
    return path


BACKEND = """
import glob, os, shutil, subprocess
def build_wheel(folder, *_, **__):
    if os.path.exists("native.c"):
        subprocess.run([os.environ.get("CC", "/bin/true")], check=True)
    return os.path.basename(shutil.copy(glob.glob("*/*.whl")[0], folder))
"""


def source(folder, name, version, compiled=False, built_with=(), **options):
    """A project whose build copies a wheel, and runs $CC if it is `compiled`."""
    root = folder / f"{name}-{version}"
    wheel(root, name, version, **options)
    (root / "backend.py").write_text(BACKEND)
    system = f'requires = {list(built_with)}\nbuild-backend = "backend"\nbackend-path = ["."]'
    (root / "pyproject.toml").write_text(f"[build-system]\n{system}\n")
    if compiled:
        (root / "native.c").touch()
    return root


def sdist(index, name, version, **options):
    root = source(index.parent / "sources", name, version, **options)
    shutil.make_archive(index / name / root.name, "gztar", root.parent, root.name)


def fill_indexes(site):
    """Stand-ins for PyPI, in `simple`, and for PyTorch's index, in `whl`."""
    for name in {"numpy", "matplotlib", "helper", *CANN_NEEDS}:
        wheel(site / "simple", name, "1.0")
    wheel(site / "simple", "numpy", "2.0")
    wheel(site / "simple", "scipy", "2.0", requires=["numpy>=2"])
    wheel(site / "simple", "torch", NEW, cuda=PYPI_CUDA)
    wheel(site / "simple", "torch_npu", NPU, requires=[f"torch=={NPU[:5]}+cpu"])
    for version in (NEW, OLD, NPU[:5]):
        wheel(site / "whl/cpu", "torch", f"{version}+cpu", extra={f"torch/only_{version}.py": ""})
    wheel(site / "whl/cu126", "torch", f"{NEW}+cu126", cuda="12.6", requires=["cuda-libs"])
    wheel(site / "whl/cu126", "cuda-libs", "1.0")
    return site


def stand_in_cann(home, compiler, version="9.1.0"):
    """A CANN whose one library can be loaded only after its script has been sourced."""
    (home / "lib64").mkdir(parents=True)
    (home / "x86_64-linux").mkdir()
    (home / "x86_64-linux/ascend_toolkit_install.info").write_text(f"version={version}\n")
    (home / "hccl.c").write_text("int answer(void) { return 42; }")
    shell(compiler, "-x", "c", "-shared", "-fPIC", home / "hccl.c", "-o", home / "lib64/libhccl.so")
    (home / "set_env.sh").write_text(
        '[ $# = 0 ] || exit 9\nexport LD_LIBRARY_PATH="$(dirname "${BASH_SOURCE[0]}")/lib64"\n'
    )
    return home


class Environment:
    """It has nbkit and pip, and pip's own sources are the local server's."""

    has_warm_pip = True  # tests of how pip itself is started or ended turn this off

    def __init__(self, folder, url, with_pip=True, with_extras=True):
        venv.create(folder, symlinks=True)
        self._settle(folder, url)
        # The links lie outside site-packages, so that no install can write through them.
        borrowed = folder / "borrowed"
        for name, version in {"requests": "2.32.0", **(EXTRAS if with_extras else {})}.items():
            info = borrowed / f"{name}-{version}.dist-info"
            info.mkdir(parents=True)
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        for name in [*BORROWED.split(), *["pip"] * with_pip]:
            (borrowed / name).symlink_to(Path(importlib.import_module(name).__file__).parent)
        (self.site / "borrowed.pth").write_text(os.path.relpath(borrowed, self.site))

    def copy(self, folder, url="file:///nowhere"):
        """Far quicker than installing the same again."""
        shutil.copytree(self.folder, folder, symlinks=True)
        twin = copy.copy(self)
        twin._settle(folder, url)
        twin.has_warm_pip = True
        return twin

    def _settle(self, folder, url):
        self.folder, self.bin, self.torch_index = folder, folder / "bin", f"{url}/whl"
        (self.site,) = folder.glob("lib/*/site-packages")
        self.tools = folder.with_name(f"{folder.name}-tools")
        self.tools.mkdir()
        self.add_tools("bash", "dirname")
        self.variables = {
            **{name: None for name in os.environ if name.startswith(("PIP_", "PYTHONPATH"))},
            "PATH": self.tools,
            "TMPDIR": self.tools,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{url}/simple",
            "PIP_DISABLE_PIP_VERSION_CHECK": 1,
            "PIP_NO_CACHE_DIR": 1,
            "PYTHONDONTWRITEBYTECODE": 1,
            "NBKIT_INDEX": self.torch_index,
        }

    def borrow(self, *names):
        """Link these packages of the tests' own environment, and all that they require."""
        for package in map(metadata.distribution, names):
            tops = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
            links = [self.folder / "borrowed" / top for top in tops]
            if new := [link for link in links if not link.exists()]:
                for link in new:
                    link.symlink_to(package.locate_file(link.name))
                self.borrow(*requirements_in(package.read_text("METADATA")))

    def kernel_command(self):
        self.borrow("ipykernel", "ipywidgets")
        unset = [f"--unset={name}" for name, value in self.variables.items() if value is None]
        given = [f"{name}={value}" for name, value in self.variables.items() if value is not None]
        start = [str(self.bin / "python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return [shutil.which("env"), *unset, *given, *start]

    def add_tools(self, *names):
        for name in names:
            (self.tools / name).symlink_to(shutil.which(name))

    def unpack(self, *wheels):
        """Install them without the cost of starting pip."""
        for file in wheels:
            shutil.unpack_archive(file, self.site, "zip")

    def remove(self, name):
        """Uninstall it likewise."""
        packages = metadata.distributions(name=name, path=[str(self.site)])
        for file in [file.locate() for package in packages for file in package.files]:
            file.unlink(missing_ok=True)
        for folder, _, _ in os.walk(self.site, topdown=False):
            if not os.listdir(folder):
                os.rmdir(folder)

    def add_device(self, model):
        known = {"npu": ("npu-smi", NPU_SMI), "gcu": ("efsmi", EFSMI)}
        tool, output = known.get(model) or ("nvidia-smi", smi_table([model], "580.82.07"))
        script(self.tools / tool, f"echo '{output}'")

    def python(self, *words, **changes):
        return shell(self.bin / "python", *words, cwd=self.tools, **{**self.variables, **changes})

    def nbkit(self, *words, **changes):
        start = ("-c", WARM_PIP) if self.has_warm_pip else ("-m", "nbkit")
        done = self.python(*start, *words, "--json", **changes)
        assert "Traceback" not in done.stderr, done.stderr
        result = json.loads(done.stdout)
        assert (done.returncode != 0) == ("error" in result)
        return result

    def install(self, *words, **changes):
        result = self.nbkit("install", *words, **changes)
        assert "error" not in result, result
        return result

    def refusal(self, *words, **changes):
        before = self.files
        finding = self.nbkit(*words, **changes)["error"]
        assert self.files == before
        return finding

    @property
    def versions(self):
        found = metadata.distributions(path=[str(self.site)])
        return {d.metadata["Name"].replace("_", "-"): d.version for d in found}

    @property
    def files(self):
        """Every file and folder, but for nbkit's record."""
        return {
            path.relative_to(self.folder): path.is_file()
            and not path.is_symlink()
            and path.read_bytes()
            for top, folders, files in os.walk(self.folder)
            for path in (Path(top, name) for name in [*folders, *files])
            if ".nbkit-undo" not in path.parts
        }
