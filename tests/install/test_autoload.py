"""--dgl-autoload adds a start-up hook, which `nbkit undo` removes."""

import pytest

from nbkit import NbkitError
from support import here

# Looking for dgl is enough to set the hook off, so no DGL need be there.
LOOK = """
import importlib.util, sys
print("nbkit" in sys.modules)
importlib.util.find_spec("dgl")
print("nbkit" in sys.modules and type(sys.meta_path[0]).__module__ == "nbkit.hooks.finder")
"""


def test_the_hook_is_added_offline_is_harmless_without_nbkit_and_is_undone(ready, server):
    before = ready.files
    off = ready.python("-m", "nbkit", "install").stdout

    ready.install("--dgl-autoload", "--dgl", "none")

    on = ready.python("-m", "nbkit", "install", "--dgl-autoload").stdout
    assert "`nbkit install --dgl-autoload`" in off
    assert ("Nothing to install" in on, "DGL autoload is on" in on) == (True, True)
    assert server.requests == []
    assert ready.python("-c", LOOK).stdout == "False\nTrue\n"

    (ready.folder / "borrowed/nbkit").rename(ready.tools / "gone")
    without = ready.python("-c", LOOK)
    (ready.tools / "gone").rename(ready.folder / "borrowed/nbkit")
    assert (without.stdout, without.stderr) == ("False\nFalse\n", "")

    assert ready.nbkit("undo")["restored"] == {"nbkit-dgl-autoload": None}
    assert ready.files == before
    assert "torch" in ready.nbkit("undo")["restored"], "the install before it was forgotten"


@pytest.mark.parametrize("words", [["--dgl", "native"], ["--download", "wheels"]])
def test_it_is_refused_where_it_would_do_nothing(words):
    with pytest.raises(NbkitError, match="--dgl-autoload"):
        here("install", "--dgl-autoload", *words)
