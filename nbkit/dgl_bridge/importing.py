"""The import hook: it gets DGL past the parts built for one torch, and then attaches the bridge."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from nbkit.dgl_bridge import uncovered
from nbkit.dgl_bridge.notices import notify
from nbkit.dgl_bridge.patches import PATCHES
from nbkit.errors import NbkitError, error, needing_the_stack, not_installed

VERSION = "2.1.0"

# The parts of DGL with a library for each release of torch, up to 2.2.1.
_ADD_ONS = {
    "dgl.graphbolt": "graphbolt/libgraphbolt_pytorch_{}.so",
    "dgl.sparse": "dgl_sparse/libdgl_sparse_pytorch_{}.so",
}
_PATCH_MODULES = """
    placement structure routing arithmetic typed_products loading uva embeddings sparse
    geometry default_device new_libraries legacy legacy_layers
""".split()  # noqa: SIM905


class _Finder:
    """Finding changes nothing, because programs probe with find_spec. The loaders do the work."""

    insist = maps_cuda = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith("dgl.") and PATCHES.on:
            from nbkit.dgl_bridge.legacy import old_module

            if old := old_module(name):
                return old
        if name.startswith("dgl.graphbolt.") and path == []:  # a part of the stand-in
            return ModuleSpec(name, _AddOn(name, ""))
        if name not in ("dgl", "torch") and not (name in _ADD_ONS and refusal() is None):
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            if (spec := finder.find_spec(name, path, target)) is not None:
                if name == "torch":
                    _follow_with(spec.loader, after_torch)
                elif spec.origin and type(spec.loader) is SourceFileLoader:
                    spec.loader = (_Dgl if name == "dgl" else _AddOn)(name, spec.origin)
                return spec
        return None


def _follow_with(loader: Any, action: Callable[[], None]) -> None:
    if isinstance(loader, SourceFileLoader):
        original = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            original(module)
            action()

        vars(loader)["exec_module"] = exec_module


class _Dgl(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        refused = refusal()
        if refused is None:
            os.environ["DGLBACKEND"] = "pytorch"  # or DGL complains, and writes ~/.dgl
            _forget_failed_import(module)
            # Python 3.12 and later object to the backslashes in its docstrings.
            warnings.filterwarnings("ignore", category=SyntaxWarning, module=r"(.*/)?dgl[./]")
            super().exec_module(module)
            attach()
        elif _FINDER.insist:
            raise refused
        else:
            try:
                super().exec_module(module)
            except Exception:
                notify("bridge", f"{refused.finding.summary} {refused.finding.remedy}")
                raise
            notify("bridge", f"{refused.finding.summary} It is left as it is.")


class _AddOn(SourceFileLoader):
    """dgl.sparse on our operators. GraphBolt where it loads, and otherwise a stand-in."""

    def exec_module(self, module: ModuleType) -> None:
        if self.name == "dgl.sparse":
            with suppress(FileNotFoundError, ImportError):  # its last line loads the library
                super().exec_module(module)
            from nbkit.dgl_bridge import sparse

            return sparse.supply(module)
        release = sys.modules["torch"].__version__.partition("+")[0]
        if (
            self.path
            and (Path(self.path).parents[1] / _ADD_ONS[self.name].format(release)).exists()
        ):
            with suppress(ImportError, OSError):  # GraphBolt also needs an old torchdata
                return super().exec_module(module)
        uncovered.stand_in(module)


_FINDER = _Finder()


def hook(insist: bool, maps_cuda: bool) -> None:
    unhook()
    _FINDER.insist, _FINDER.maps_cuda = insist, maps_cuda
    sys.meta_path.insert(0, _FINDER)


def unhook() -> None:
    """An import may be walking the list, so it is replaced and not edited."""
    sys.meta_path = [
        finder
        for finder in sys.meta_path
        if finder is not _FINDER and type(finder).__name__ != "NbkitDglAutoload"
    ]


def is_hooked() -> bool:
    return _FINDER in sys.meta_path


def after_torch() -> None:
    if _FINDER.maps_cuda and is_hooked():
        from nbkit.dgl_bridge import cuda_mapping

        cuda_mapping.start()


def attach() -> None:
    with needing_the_stack():
        for name in _PATCH_MODULES:
            importlib.import_module(f"nbkit.dgl_bridge.{name}")
    PATCHES.switch(on=True)
    if _FINDER.maps_cuda:
        from nbkit.dgl_bridge import cuda_mapping

        cuda_mapping.start_with_dgl()
    notify(
        "bridge",
        f"DGL {VERSION} runs through nbkit's bridge. `nbkit.disable_dgl()` turns that off.",
    )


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
    version = _version_in(Path(spec.origin).parent)
    if version != VERSION:
        return error(
            "dgl-version",
            f"This is DGL {version}, and nbkit's bridge knows only the CPU wheel of {VERSION}.",
            "`nbkit install` replaces it, unless it works on your device without the bridge.",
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


def _version_in(package: Path) -> str:
    """A vendor's label, as in 2.1.0+cu121, may be in the source or only in the metadata."""
    for record in package.parent.glob("dgl*-*+*.dist-info"):
        if labelled := re.fullmatch(r"dgl(?:_ascend|_cu\d+)?-(.+)", record.stem):
            return labelled[1]
    with suppress(OSError):
        source = (package / "_ffi/libinfo.py").read_text(errors="replace")
        if stated := re.search(r"""^__version__ = ["'](.+)["']""", source, re.MULTILINE):
            return stated[1]
    return "of no stated version"


def _forget_failed_import(package: ModuleType) -> None:
    """A failed import leaves modules that point at a dead package, so they must load again.

    The binding stays. Its compiled half cannot load twice, and would go on raising a DGLError
    that is no longer dgl.DGLError.
    """
    if PATCHES.on:  # importlib.reload(dgl)
        return
    earlier = getattr(sys.modules.get("dgl._ffi.base"), "__version__", VERSION)
    if earlier != VERSION:
        raise error(
            "restart-needed",
            f"Part of DGL {earlier} is still loaded, from before {VERSION} was installed.",
            "Restart Python, or the notebook's kernel.",
        )
    PATCHES.forget()
    for name in _PATCH_MODULES:
        sys.modules.pop(f"nbkit.dgl_bridge.{name}", None)
    for name in [name for name in sys.modules if name.startswith("dgl.")]:
        child = name.split(".")[1]
        if child not in ("_ffi", "_api_internal"):
            del sys.modules[name]
        elif name == f"dgl.{child}":
            setattr(package, child, sys.modules[name])
