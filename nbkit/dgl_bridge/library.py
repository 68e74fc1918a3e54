"""How DGL is imported: past the parts built for one torch, and then with the bridge attached."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

from nbkit.dgl_bridge import graphbolt
from nbkit.dgl_bridge.patcher import PATCHER
from nbkit.dgl_bridge.version import refusal, version_in
from nbkit.display.message import joined
from nbkit.errors import error, needing_the_stack
from nbkit.hooks import cuda, registry
from nbkit.hooks.library import Library
from nbkit.hooks.notices import notify
from nbkit.hooks.patches import Patches

# The parts of DGL with a library for each release of torch, up to 2.2.1.
_ADD_ONS = {
    "dgl.graphbolt": "graphbolt/libgraphbolt_pytorch_{}.so",
    "dgl.sparse": "dgl_sparse/libdgl_sparse_pytorch_{}.so",
}


class Dgl(Library):
    name = "DGL"
    module = "dgl"
    variable = "NBKIT_DGL"

    def tables(self) -> Sequence[Patches]:
        with needing_the_stack(), _unloading_our_modules_on_failure():
            from nbkit.dgl_bridge.tables import TABLES
        return TABLES

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        if refused := refusal():
            try:
                yield
            except Exception:
                notify("bridge", joined(" ", [refused.finding.summary, refused.finding.remedy]))
                raise
            notify("bridge", f"{refused.finding.summary} It is left as it is.")
            return
        os.environ["DGLBACKEND"] = "pytorch"  # or DGL complains, and writes ~/.dgl
        _forget_failed_import(module)
        # Python 3.12 and later object to the backslashes in its docstrings.
        warnings.filterwarnings("ignore", category=SyntaxWarning, module=r"(.*/)?dgl[./]")
        yield
        self.attach()

    def attach(self) -> None:
        if refusal():
            return
        super().attach()
        if registry.is_enabled(cuda.LIBRARY):
            from nbkit.hooks.cuda import mapping

            mapping.start_for_graph_library()
        version = sys.modules["dgl"].__version__
        notify(
            "bridge",
            f"DGL {version} runs through nbkit's bridge. `nbkit.disable_dgl()` turns that off.",
        )

    def detach(self) -> None:
        """The patches are kept, so what a program imported by name works again if it is enabled."""
        self.patcher.switch(on=False)

    def supply(
        self, name: str, path: Sequence[str] | None, find: Callable[[], ModuleSpec | None]
    ) -> ModuleSpec | None:
        if name.startswith("dgl.") and self.patcher.on:
            from nbkit.dgl_bridge.legacy.restore import old_module

            if old := old_module(name):
                return old
        if name.startswith("dgl.graphbolt.") and path == []:  # a part of ours
            return ModuleSpec(name, _AddOn(name, ""))
        if name not in _ADD_ONS or refusal():
            return None
        spec = find()
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _AddOn(name, spec.origin)
        return spec


LIBRARY = Dgl(PATCHER)


class _AddOn(SourceFileLoader):
    """dgl.sparse on our operators. The wheel's GraphBolt where it loads, and otherwise ours."""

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
        graphbolt.supply(module)


@contextmanager
def _unloading_our_modules_on_failure() -> Iterator[None]:
    """DGL's import then fails too, and our modules would keep its dead classes."""
    before = set(sys.modules)
    try:
        yield
    except BaseException:
        for name in [name for name in {*sys.modules} - before if name.startswith(__package__)]:
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            if parent in before:
                vars(sys.modules[parent]).pop(child, None)
        raise


def _forget_failed_import(package: ModuleType) -> None:
    """A failed import leaves modules that point at a dead package, so they must load again.

    The binding stays. Its compiled half cannot load twice, and would go on raising a DGLError
    that is no longer dgl.DGLError.
    """
    if PATCHER.on:  # importlib.reload(dgl)
        return
    version = version_in(Path(package.__path__[0]))
    earlier = getattr(sys.modules.get("dgl._ffi.base"), "__version__", version)
    if earlier != version:
        raise error(
            "restart-needed",
            f"Part of DGL {earlier} is still loaded, from before {version} was installed.",
            "Restart Python, or the notebook's kernel.",
        )
    for name in [name for name in sys.modules if name.startswith("dgl.")]:
        child = name.split(".")[1]
        if child not in ("_ffi", "_api_internal"):
            del sys.modules[name]
        elif name == f"dgl.{child}":
            setattr(package, child, sys.modules[name])
