"""A stand-in CANN toolkit: Huawei's real ACL headers, and tests/ascend_model for the rest."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nbkit.backends.ascend.launcher import Launcher
from nbkit.ext.sources import SOURCES
from nbkit.ext.toolchains.ascend import LIBRARIES
from support import ROOT, need, script
from support.ascend_state import ModelState
from support.libraries import CPU, STRICT
from support.machines import NPU_SMI

MODEL = ROOT / "tests/ascend_model"


def acl_headers():
    """NBKIT_TEST_TORCH_NPU names a folder where a torch-npu wheel has been unpacked."""
    wheel = Path(os.environ.get("NBKIT_TEST_TORCH_NPU") or ROOT / ".venv/torch-npu")
    headers = wheel / "torch_npu/include/third_party/acl/inc"
    if not (headers / "acl/acl_rt.h").exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"no torch-npu wheel is unpacked in {wheel}; docs/internals/ascend.md says how")
    return headers.resolve()


class Cann:
    def __init__(self, root, version="9.1.0"):
        self.root, self.lib = root, root / "lib64"
        self.lib.mkdir(parents=True)
        (root / "include").symlink_to(acl_headers())
        (root / "any-linux").mkdir()
        (root / "any-linux/ascend_toolkit_install.info").write_text(f"version={version}\n")
        (root / "set_env.sh").write_text("")
        command = shlex.join([sys.executable, "-S", str(MODEL / "bisheng.py")])
        self.bisheng = script(root / "bin/bisheng", f'exec {command} "$@"')
        script(root / "driver/npu-smi", f"cat <<'END'\n{NPU_SMI}\nEND")
        record = root / "python/torch_npu-2.13.0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(
            "Metadata-Version: 2.1\nName: torch-npu\nVersion: 2.13.0\n"
        )
        (root / "python/torch_npu.py").write_text("import support.mock_npu\n")
        self._compile("-shared", MODEL / "acl.cpp", "-o", self.lib / "libascendcl.so")
        for name in set(LIBRARIES) - {"dl", "pthread"}:
            (self.lib / f"lib{name}.a").write_text("!<arch>\n")
        self._compile("-c", SOURCES / "ascend/host.cpp", "-o", root / "host.o")

    def _compile(self, *words):
        include = ["-isystem", self.root / "include"]
        subprocess.run([need("g++"), *STRICT, "-fPIC", *include, *words], check=True)

    def state(self):
        return ModelState.of(self.lib / "libascendcl.so")

    def environment(self):
        """For a subprocess in which `import torch_npu` gives the mock device."""
        return {
            "ASCEND_HOME_PATH": self.root,
            "PATH": f"{self.root / 'driver'}:{os.environ['PATH']}",
            "PYTHONPATH": f"{self.root / 'python'}:{ROOT / 'tests'}",
        }

    def launcher(self, kernel, folder, edits=(), level="-O1"):
        """The kernel in the model, on CPU tensors, after each (file, old, new) of `edits`."""
        shutil.copytree(SOURCES / "ascend", folder)
        for name, old, new in edits:
            text = (folder / name).read_text()
            assert old in text
            (folder / name).write_text(text.replace(old, new))
        library = folder / "kernels.so"
        command = [
            self.bisheng,
            "--npu-arch=dav-2201",
            "--cce-auto-sync",
            "-std=c++17",
            level,
            "-fPIC",
            "-shared",
        ]
        command += [folder / f"{kernel}.asc", self.root / "host.o", "-o", library]
        # An absolute path, so that no other test's stand-in of the same name is taken for it.
        subprocess.run([*command, "-Wl,--no-as-needed", self.lib / "libascendcl.so"], check=True)
        return Launcher(library, "npu", CPU)
