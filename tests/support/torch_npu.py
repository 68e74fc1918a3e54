"""Huawei's real torch_npu on a machine with no NPU. tests/mock_cann stands in for CANN."""

import hashlib
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache

from filelock import FileLock

from support import ROOT, need, unavailable
from support.build_cache import CACHE
from support.cann import MODEL, Cann, acl_headers

MOCK = ROOT / "tests/mock_cann"
LOADED = "hccl acl_op_compiler acl_tdt_channel ge_runner graph nnopbase opapi"
# torch_npu looks these up, and does without them.
LEFT_OUT = "aclrt(Malloc(Host)?WithCfg|HostRegister|MemcpyBatch|PointerGet|GetResIn|UseStreamRes)"
# What stands in for each function that runtime.cpp does not define: the first that matches.
ALIASES = (
    (r"aclnn\w+GetWorkspaceSize", "succeed"),
    (r"aclnn\w+", "launch"),
    (r"aclopCompileAndExecute\w*", "compile_and_launch"),
    (r"acl(op)?Create\w+", "handle"),
    (r"\w+", "succeed"),
)
ALIASED = """
int mock_launch(void), mock_compile_and_launch(void);
static int succeed(void) { return 0; }
static int launch(void) { return mock_launch(); }
static int compile_and_launch(void) { return mock_compile_and_launch(); }
static void* handle(void) { static char nothing; return &nothing; }
#define ALIAS(name, to) __typeof__(to) name __attribute__((weak, alias(#to)));
"""


def on_torch_npu(**changes):
    """Changes to the environment that give a subprocess an Ascend 910B4 with CANN 9.1.0."""
    wheel = acl_headers().parents[4]
    root = _cann_for(wheel)
    return {
        "ASCEND_HOME_PATH": root,
        "ASCEND_OPP_PATH": root / "opp",
        "LD_LIBRARY_PATH": root / "lib64",
        "PATH": f"{root / 'driver'}:{os.environ['PATH']}",
        "PYTHONPATH": f"{MOCK}:{wheel}:{ROOT / 'tests'}",
        "TASK_QUEUE_ENABLE": 0,  # or another thread would launch each operator, some time later
        "NBKIT_ASCEND": os.environ.get("NBKIT_ASCEND", "vendor"),  # the model of Ascend C is slow
        **changes,
    }


@cache
def _cann_for(wheel):
    (record,) = wheel.glob("torch_npu-*.dist-info")
    wanted = importlib.metadata.Distribution.at(record).version + "+cpu"
    if importlib.metadata.version("torch") != wanted:
        unavailable(f"the unpacked torch_npu needs torch {wanted}")
    digest = hashlib.sha256(f"{wheel} {wanted} {sys.executable}".encode())
    for file in (MOCK / "runtime.cpp", MODEL / "acl.cpp", ROOT / "tests/support/cann.py", __file__):
        with open(file, "rb") as source:
            digest.update(source.read())
    root = CACHE / "test-builds" / f"cann-{digest.hexdigest()[:20]}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{root}.lock"):
        if not (root / "whole").exists():
            shutil.rmtree(root, ignore_errors=True)
            _build(Cann(root), wheel)
            (root / "whole").touch()
    return root


def _build(cann, wheel):
    for folder in ("opp", "runtime", "compiler"):
        (cann.root / folder).mkdir()
    (cann.root / "set_env.sh").write_text(f"export LD_LIBRARY_PATH={shlex.quote(str(cann.lib))}\n")
    others = cann.root / "others.c"
    others.write_text(ALIASED + "".join(map(_alias, _functions_named_in(wheel))))
    link = [need("g++"), "-shared", "-fPIC", "-Wl,--no-as-needed,-rpath,$ORIGIN", f"-L{cann.lib}"]
    sources = ["-isystem", cann.root / "include", MOCK / "runtime.cpp", "-xc", others, "-xnone"]
    (cann.lib / "libascendcl.so").rename(cann.lib / "libmodel.so")
    subprocess.run([*link, *sources, "-lmodel", "-o", cann.lib / "libascendcl.so"], check=True)
    for name in LOADED.split():
        subprocess.run([*link, "-lascendcl", "-o", cann.lib / f"lib{name}.so"], check=True)


def _functions_named_in(wheel):
    """torch_npu finds most of CANN's functions by name, and composes some of the names."""
    contents = (wheel / "torch_npu/lib/libtorch_npu.so").read_bytes()
    names = set(re.findall(rb"\0((?:acl|Hccl|Msprof|rt[A-Z])\w{3,})(?=\0)", contents))
    for operator in re.findall(rb"aclnn[A-Z]\w+", contents):
        operator = operator.removesuffix(b"GetWorkspaceSize")
        names.update([operator, operator + b"GetWorkspaceSize"])
    of_the_model = re.findall(r"(acl\w+)\(", (MODEL / "acl.cpp").read_text())
    found = {name.decode() for name in names} - set(of_the_model)
    return sorted(name for name in found if not re.match(LEFT_OUT, name))


def _alias(name):
    target = next(target for pattern, target in ALIASES if re.fullmatch(pattern, name))
    return f"ALIAS({name}, {target})\n"
