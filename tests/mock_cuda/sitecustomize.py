"""With this folder on PYTHONPATH, a CPU build of torch has two mock GPUs named "cuda".

Child processes get them too, as on a real machine. nbkit's .cu sources run behind them, on the
lane emulator. Nothing is imported before the program asks for it.

MOCK_CUDA_KERNELS=cpu      the CPU's kernels run instead, which is far quicker
MOCK_CUDA_DEFAULT=1        all code but the tests' own runs as under set_default_device("cuda")
"""

import ctypes
import importlib.util
import os
import runpy
import sys
from pathlib import Path

HERE = Path(__file__).parent


def load_shim(torch_folder):
    compiled = runpy.run_path(str(HERE.parent / "support/build_cache.py"))["compiled"]
    lib = torch_folder / "lib"
    if (lib / "libc10_cuda.so").exists() or (lib / "libc10_hip.so").exists():
        raise RuntimeError("the mock cuda device needs a CPU build of torch")
    command = ["g++", "-std=c++20", "-shared", "-fPIC", HERE / "shim.cpp"]
    command += [
        f"-I{torch_folder}/include",
        f"-L{lib}",
        f"-Wl,-rpath,{lib}",
        "-lc10",
        "-ltorch_cpu",
    ]
    path = compiled(command, [HERE / "shim.cpp", torch_folder / "version.py"])
    return ctypes.CDLL(str(path), os.RTLD_GLOBAL)


def around_torch(module, run):
    shim = load_shim(Path(module.__file__).parent)
    run(module)
    importlib.import_module("mock_torch_cuda").install(shim)


def around_loader(module, run):
    run(module)
    importlib.import_module("mock_kernels").install(module)


class Finder:
    def __init__(self):
        self.waiting = {"torch": around_torch, "nbkit.backends.loader": around_loader}

    def find_spec(self, name, path=None, target=None):
        if name not in self.waiting:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self.waiting[name](module, run)
        return spec


sys.meta_path.insert(0, Finder())
sys.path.append(str(HERE.parent))
os.environ["PATH"] = f"{HERE / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
