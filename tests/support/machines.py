"""Simulated machines, as a Host would see them."""

import fnmatch
import os
import posixpath
from pathlib import Path

from nbkit.host import Host, Outcome
from nbkit.machine import Python, System
from nbkit.survey import survey
from support import need, script, shell

NUMERIC = {"numpy": "2.1.3", "scipy": "1.16.3", "matplotlib": "3.10.0"}
GPUS = {
    "P100": ("Tesla P100-PCIE-16GB", "6.0"),
    "V100": ("Tesla V100-SXM2-16GB", "7.0"),
    "T4": ("Tesla T4", "7.5"),
    "A100": ("NVIDIA A100-SXM4-40GB", "8.0"),
    "4090": ("NVIDIA GeForce RTX 4090", "8.9"),
    "H100": ("NVIDIA H100 80GB HBM3", "9.0"),
    "5090": ("NVIDIA GeForce RTX 5090", "12.0"),
}

NPU_SMI = """\
| npu-smi 25.2.0        Version: 25.2.0                                          |
| NPU   Name     | Health        | Power(W)    Temp(C)      Hugepages-Usage(page)|
| Chip           | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)   |
| 32800 910B4    | OK            | 88.1        41           0    / 0             |
| 0              | 0000:42:00.0  | 97          0    / 0          31183/ 32768    |
| NPU     Chip   | Process id    | Process name             | Process memory(MB) |
| 32800   0      | 4711          | python                   | 28000              |
"""
EFSMI = """\
|EFSMI    V1.2.0.301       Driver Ver: 1.2.0.301                           |
| 0      S60                 | 33.6.2          | 00:01:00.0  Disable       |
| 39 C   Sleep    105W  300W | 49120MiB Disable|   0.0%      Z999888777666 |
"""


def smi_table(gpus, driver):
    rows = [f"{GPUS[gpu][0]}, {driver}, {GPUS[gpu][1]}, 15360 MiB" for gpu in gpus]
    return "\n".join(["name, driver_version, compute_cap, memory.total [MiB]", *rows, ""])


def rocminfo(module, *archs):
    vendor = "AMD" if module == "ROCk" else "HYGON"
    agents = [
        f"Agent {n}\n  Marketing Name: GPU {n}\n  Vendor Name: {vendor}\n  Device Type: GPU\n"
        f"      Name: amdgcn-amd-amdhsa--{arch}:xnack-\n"
        for n, arch in enumerate(archs, 2)
    ]
    return f"{module} module is loaded\nAgent 1\n  Device Type: CPU\n{''.join(agents)}"


def mock_rocminfo(folder, monkeypatch, module, *archs):
    script(folder / "rocminfo", f"echo '{rocminfo(module, *archs)}'")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def mock_dtk(root, monkeypatch):
    """DTK's layout around the hipcc that is here. Like DTK's, it works only after env.sh."""
    hipcc = need("hipcc")
    guard = '[ "$DTK_IS_SET_UP" ] || exit 9'
    script(root / "hip/bin/hipcc", f'{guard}; unset ROCM_PATH; exec {hipcc} "$@"')
    script(root / "env.sh", "export DTK_IS_SET_UP=1")
    script(root / ".info/rocm_version", "\n25.04.2")
    (root / "hip/lib").mkdir()
    runtime = Path(shell(need("g++"), "-print-file-name=libamdhip64.so").stdout.strip())
    for file in runtime.parent.glob("libamdhip64.so*"):
        (root / "hip/lib" / file.name).symlink_to(file)
    monkeypatch.setenv("ROCM_PATH", str(root))
    return root


RADEON = "0x1002 0x73bf 0x030000"


def on_the_bus(ids):
    """The files of one PCI function, from its vendor, device and class."""
    names = (f"/sys/bus/pci/devices/0000:01:00.0/{name}" for name in ("vendor", "device", "class"))
    return dict(zip(names, ids.split()))


class SimulatedHost(Host):
    def __init__(
        self,
        gpus=(),
        driver="580.82.07",
        *,
        programs=(),
        variables=(),
        files=(),
        packages=(),
        cuda=None,
        hip=None,
        python="3.12.1",
        glibc="2.35",
        arch="x86_64",
    ):
        """`programs` maps a name to its output, its Outcome, or a function of the arguments."""
        self.programs = dict(programs)
        if gpus:
            self.programs["nvidia-smi"] = smi_table(gpus, driver)
        self.variables, self.files = dict(variables), dict(files)
        self.installed = {"pip": "24.1.2", **dict(packages)}
        self.torch_version_file = f"cuda: Optional[str] = {cuda!r}\nhip: Optional[str] = {hip!r}\n"
        self.facts = System("Linux", arch, glibc, "Some CPU", 2), Python(python, "python3", False)
        self.paths = set()
        for path in [*self.files, *self.programs]:
            while path.strip("/"):
                self.paths.add(path)
                path = posixpath.dirname(path)

    @property
    def env(self):
        return self.variables

    def which(self, program):
        return program if program in self.programs else None

    def glob(self, pattern, under=""):
        pattern = posixpath.join(under, pattern)
        return sorted(
            p for p in fnmatch.filter(self.paths, pattern) if p.count("/") == pattern.count("/")
        )

    def exists(self, path):
        return path in self.paths

    def resolve(self, path):
        return path

    def read(self, path):
        return self.files.get(path)

    def run(self, argv, timeout, env=None, activation="", is_probe=False):
        answer = self.programs[argv[0]]
        answer = answer(argv) if callable(answer) else answer
        return Outcome(0, answer) if isinstance(answer, str) else answer

    def system(self):
        return self.facts[0]

    def python(self):
        return self.facts[1]

    def packages(self):
        return self.installed

    def package_file(self, name, path):
        return self.torch_version_file if name in self.installed else None


def machine(*args, **facts):
    return survey(SimulatedHost(*args, **facts))


def colab(gpu="T4", **changes):
    """As of August 2026."""
    packages = {
        **NUMERIC,
        **{"torch": "2.11.0+cu128", "torchvision": "0.26.0+cu128", "torchaudio": "2.11.0+cu128"},
        **{"ipython": "7.34.0", "ipykernel": "6.17.1", "ipywidgets": "7.7.1"},
    }
    facts = {
        "packages": packages,
        "cuda": "12.8",
        "python": "3.13.15",
        "programs": {"nvcc": "release 12.8, V12.8.93\n", "g++": "g++ (Ubuntu) 11.4.0\n"},
        "variables": {"COLAB_RELEASE_TAG": "release"},
    }
    return machine([gpu], **{**facts, **changes})


def kaggle():
    variables = {
        "COLAB_RELEASE_TAG": "release",
        "KAGGLE_KERNEL_RUN_TYPE": "Interactive",
        "KAGGLE_USER_SECRETS_TOKEN": "s3cret",
    }
    return colab("P100", python="3.12.12", variables=variables)


def ascend(cann="9.1.0", files=(), **facts):
    """By default Huawei's CANN 9.1.0 image on an Atlas 900 A2."""
    facts = {"python": "3.10.12", "arch": "aarch64", "programs": {"npu-smi": NPU_SMI}, **facts}
    home = "/usr/local/Ascend/ascend-toolkit"
    toolkit = {
        f"{home}/set_env.sh": "",
        f"{home}/latest/aarch64-linux/ascend_toolkit_install.info": (
            f"innerversion=V100R001\nversion={cann}\n"
        ),
    }
    return machine(files={**(toolkit if cann else {}), **dict(files)}, **facts)


def old_modelarts(**packages):
    stack = {**NUMERIC, "numpy": "1.22.4", "torch": "2.1.0", **packages}
    files = {"/home/ma-user/work": ""}
    return ascend("8.0.RC2", files, python="3.9.10", glibc="2.28", packages=stack)


CLUSTER = "/public/software/compiler/rocm"


def dcu(login=False, arch="gfx906", **facts):
    """A cluster with three DTKs and no env.sh, from a job or from its login node."""
    programs = {f"{CLUSTER}/dtk-{v}/hip/bin/hipcc": "" for v in ("24.04.1", "25.04.4", "22.10.1")}
    programs["sbatch"] = ""
    files, variables = {}, dict(facts.pop("variables", {}))
    if not login:
        programs[f"{CLUSTER}/dtk-25.04.4/bin/rocminfo"] = rocminfo("hygon", arch)
        files, variables = {"/dev/kfd": ""}, {"SLURM_JOB_ID": "7", **variables}
    facts = {"python": "3.11.7", **facts}
    return machine(programs=programs, files=files, variables=variables, **facts)


def gcu(**facts):
    return machine(programs={"efsmi": EFSMI}, files={"/opt/tops/lib": ""}, python="3.10.4", **facts)


def radeon(*archs, programs=(), **facts):
    return machine(programs={"rocminfo": rocminfo("ROCk", *archs), **dict(programs)}, **facts)
