"""Stands in for `bisheng -c FILE.asc`: g++ compiles the same source against the CPU model."""

import re
import subprocess
import sys
from pathlib import Path

MODEL = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-Werror", "-Wno-maybe-uninitialized", "-ffp-contract=off"]


def main(words):
    (arch,) = (word for word in words if word.startswith("--npu-arch="))
    if arch.removeprefix("--npu-arch=") not in ("dav-2201", "dav-3510"):
        sys.exit(f"bisheng: error: unsupported {arch}")
    if "--cce-auto-sync" not in words:
        sys.exit("bisheng: error: the model orders instructions as --cce-auto-sync does")
    words.remove("--cce-auto-sync")
    (source,) = (Path(word) for word in words if word.endswith(".asc"))
    text = re.sub(r"(\w+)<<<(.*?)>>>", r"model::launch(\1, \2)", source.read_text())
    rest = ["-O1" if word == "-O3" else word for word in words if word not in (arch, str(source))]
    command = ["g++", *rest, *STRICT, f"-I{MODEL}", f"-I{source.parent}", "-x", "c++", "-"]
    return subprocess.run(command, input=f'#line 1 "{source}"\n{text}', text=True).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
