"""Every patch of DGL, in the order in which they are applied. Import DGL before this."""

from nbkit.dgl_bridge import (
    additions,
    graphs,
    legacy,
    message_passing,
    new_libraries,
    sampling,
    saved_graphs,
    sparse,
)

TABLES = (
    *graphs.TABLES,
    *message_passing.TABLES,
    *sampling.TABLES,
    sparse.PATCHES,
    new_libraries.PATCHES,
    additions.PATCHES,
    saved_graphs.PATCHES,
    *legacy.TABLES,
)
