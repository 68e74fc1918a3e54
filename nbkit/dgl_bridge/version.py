"""Which DGL this Python imports, and which one the program was written for."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from nbkit.display.message import command, message
from nbkit.errors import NbkitError, error, not_installed
from nbkit.install.dgl_versions import BRIDGED

WRITTEN_FOR = "NBKIT_DGL_VERSION"


def written_for() -> tuple[int, int] | None:
    """The major and minor release, if the user has said."""
    text = os.environ.get(WRITTEN_FOR)
    return parse_release(text) if text else None


def written_before(release: tuple[int, int]) -> bool:
    return (written_for() or release) < release


def ambiguous(summary: str) -> NbkitError:
    """For a call that two releases spell alike and mean differently, with no release named."""
    remedy = message(
        'Say which DGL the program was written for: {}, `nbkit.enable_dgl(version="0.6")` or '
        "{}=0.6.",
        command("run --dgl-version 0.6 SCRIPT"),
        WRITTEN_FOR,
    )
    return error("dgl-ambiguous", summary, remedy)


def parse_release(text: str) -> tuple[int, int]:
    found = re.match(r"v?(\d+)\.(\d+)", text.strip())
    if not found or (int(found[1]), int(found[2])) < (0, 5):
        summary = f"{text!r} is not a release of DGL whose programs nbkit's bridge runs."
        raise error("bad-option", summary, "Give 0.5 or a later one, such as 0.6 or 0.9.1.")
    return int(found[1]), int(found[2])


def expect_known() -> None:
    importlib.invalidate_caches()  # it may have been installed a moment ago
    if refused := refusal():
        raise refused


def refusal() -> NbkitError | None:
    """Why the bridge cannot serve the DGL that this Python imports, if it cannot."""
    loaded = sys.modules.get("dgl")
    spec = loaded.__spec__ if loaded else importlib.util.find_spec("dgl")
    if spec is None or spec.origin is None:
        return not_installed("dgl")
    version = version_in(Path(spec.origin).parent)
    if version not in BRIDGED:
        return error(
            "dgl-version",
            f"This is DGL {version}, and nbkit's bridge knows only the CPU wheels of "
            f"{' and '.join(BRIDGED)}.",
            message(
                "{} replaces it, unless it works on your device without the bridge.",
                command("install"),
            ),
            found=spec.origin,
        )
    backend = os.environ.get("DGLBACKEND", "pytorch")
    if backend in ("mxnet", "tensorflow"):
        return error(
            "dgl-backend",
            f"DGLBACKEND is {backend}, and nbkit's bridge works only with PyTorch.",
            "Unset DGLBACKEND.",
        )
    return None


def version_in(package: Path) -> str:
    """A vendor's label, as in 2.1.0+cu121, may be in the source or only in the metadata."""
    for record in package.parent.glob("dgl*-*+*.dist-info"):
        if labelled := re.fullmatch(r"dgl(?:_ascend|_cu\d+)?-(.+)", record.stem):
            return labelled[1]
    with suppress(OSError):
        source = (package / "_ffi/libinfo.py").read_text(errors="replace")
        if stated := re.search(r"""^__version__ = ["'](.+)["']""", source, re.MULTILINE):
            return stated[1]
    return "of no stated version"
