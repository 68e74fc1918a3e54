"""The subprocess that compiles a library and tries it out.

The device compiler is called directly, and cpp_extension.load compiles the host code and links.
load() cannot take .cu files beside a CPU-only torch, so this way a login node and CI build
exactly what a machine with a GPU does.
"""

from __future__ import annotations

import importlib
import os
import shlex
from pathlib import Path
from typing import Any

from nbkit.ext.cache import LIBRARY
from nbkit.ext.sources import Variant
from nbkit.ext.toolchains import toolchain_for
from nbkit.ext.toolchains.contract import Recipe, log
from nbkit.machine import Target

COMPILED = "nbkit: compiled"  # in the log, divides the build from the self-check
UNLOADABLE = "nbkit: the loader says: "
# cpp_extension links torch's libraries. The kernels use none, so those links are dropped.
LINK_FLAGS = ["-Wl,--as-needed"]
# cpp_extension asks for the C++ standard of torch's headers, which g++ 8 and 9 refuse even where a
# later flag overrides it. The kernels include none of those headers, so this script is its CXX.
_AS_CXX_17 = """\
#!/bin/sh
for word; do
  shift
  case $word in -std=c++2*) word=-std=c++17 ;; esac
  set -- "$@" "$word"
done
exec {compiler} "$@"
"""


def work(
    library: str, recipe: dict[str, Any], compile_: bool, check: tuple[str, str, int | None] | None
) -> dict[str, str | None]:
    """Build `library` from the sources beside it, then run the `check`, each if asked to."""
    target, variant = Target(**recipe["target"]), Variant(**recipe["variant"])
    if compile_:
        _compile(Path(library).parent, Recipe(**{**recipe, "target": target, "variant": variant}))
    log(COMPILED)
    if not check:
        return {"postponed": None}
    module, name, index = check
    function = getattr(importlib.import_module(module), name)
    return {"postponed": function(library, target, variant, index)}


def _compile(folder: Path, recipe: Recipe) -> None:
    import ninja
    from torch.utils import cpp_extension

    os.chdir(folder)
    # torch runs `ninja` from PATH, which lacks it when the environment was never activated.
    os.environ["PATH"] = os.pathsep.join([ninja.BIN_DIR, os.environ.get("PATH", os.defpath)])
    os.environ["CXX"] = recipe.host_compiler  # a toolkit's script may have named another
    objects = toolchain_for(recipe.target.kind).compile_device(recipe)
    os.environ["CXX"] = _as_cxx_17(recipe.host_compiler)
    try:
        cpp_extension.load(
            Path(LIBRARY).stem,
            sorted(map(str, folder.glob("csrc/*/*.cpp"))),
            extra_cflags=_for_ninja(recipe.host_flags),
            extra_ldflags=_for_ninja([*LINK_FLAGS, *objects, *recipe.link_flags]),
            build_directory=str(folder),
            is_python_module=False,
            verbose=True,
        )
    except OSError as failure:
        if (folder / LIBRARY).exists():  # torch hides the loader's error behind one of its own
            log(f"{UNLOADABLE}{failure.__cause__ or failure}")
        raise


def _as_cxx_17(compiler: str) -> str:
    script = Path("c++")
    script.write_bytes(os.fsencode(_AS_CXX_17.format(compiler=shlex.quote(compiler))))
    script.chmod(0o755)
    return f"./{script}"  # ninja runs in this folder, and torch does not always quote CXX


def _for_ninja(words: list[str]) -> list[str]:
    """cpp_extension pastes them into a ninja file, and ninja into a shell's command."""
    return [shlex.quote(word).replace("$", "$$") for word in words]
