"""Code for DGL 0.5 to 0.9. An old name means what it meant, or is refused."""

from nbkit.dgl_bridge.legacy import adjacency, layers, restore, sampling

TABLES = (sampling.PATCHES, layers.PATCHES, restore.PATCHES, adjacency.PATCHES)
