"""Let PyPI's torch import without NVIDIA's maths libraries, a download of about 2 GB.

That torch is linked to them, and never calls them on a CPU. Run by an environment's own Python,
this writes a library in place of each one that is missing. Its functions abort.
"""

import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path

SITE = Path(sysconfig.get_path("platlib"))
FOLDER = SITE / "nvidia/cu13/lib"  # torch's libraries search it
DRIVER = "libcuda.so.1"


def readelf(*options):
    command = ["readelf", "--wide", *options, *SITE.glob("torch/lib/*.so")]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write_library(name, version, functions):
    with tempfile.TemporaryDirectory() as folder:
        source, versions = Path(folder, "empty.c"), Path(folder, "versions")
        source.write_text("".join(f"void {f}() {{ __builtin_abort(); }}\n" for f in functions))
        versions.write_text(f"{version} {{ global: *; }};")
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{name},--version-script,{versions}"]
        subprocess.run(["gcc", *flags, source, "-o", FOLDER / name], check=True)


def main():
    version_of = dict(re.findall(r"File: (\S+) +Cnt.*\n.*Name: (\S+)", readelf("--version-info")))
    wanted = set(re.findall(r"UND (\w+)@?(\S*)", readelf("--dyn-syms")))
    needed = set(re.findall(r"NEEDED.*\[(lib(?:cu|nccl|nv)\S+)\]", readelf("--dynamic")))
    for library in needed - {DRIVER, *(path.name for path in FOLDER.iterdir())}:
        version, prefix = version_of.get(library, library), library[3:].split(".")[0].lower()
        functions = [
            name
            for name, tag in wanted
            if (tag == version if tag else name.lower().startswith(prefix))
        ]
        write_library(library, version, functions)


if __name__ == "__main__":
    main()
