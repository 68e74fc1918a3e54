"""Whether this notebook kernel must be restarted before it can use what was installed."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from nbkit.install.record import Change
from nbkit.vendors import plugins

_stale: set[str] = set()  # only a restart empties it


def note_changes(changes: Iterable[Change]) -> None:
    """Remember the modules that this kernel imported before they changed."""
    if "IPython" not in sys.modules:  # a shell command ends anyway
        return
    paths = (path for change in changes for path in change.paths if path.suffix in (".py", ".so"))
    modules = (path.parent if path.name == "__init__.py" else path for path in paths)
    names = {m.name.partition(".")[0] for m in modules if m.parent.name.endswith("-packages")}
    if names & plugins():  # torch looks for its plug-ins only when it is first imported
        names.add("torch")
    names.discard("_distutils_hack")  # every Python with setuptools imports it as it starts
    _stale.update(names & sys.modules.keys())


def restart_advice() -> str | None:
    held = ", ".join(sorted(_stale))
    return f"Restart the kernel: it still holds the old {held}." if held else None
