"""DGL's graphs on a device: where they claim to be, and what is cached about them."""

from nbkit.dgl_bridge.graphs import (
    batches,
    blocks,
    ctypes_binding,
    default_device,
    geometry,
    placement,
    structure,
)

TABLES = (
    ctypes_binding.PATCHES,
    placement.PATCHES,
    structure.PATCHES,
    blocks.PATCHES,
    batches.PATCHES,
    geometry.PATCHES,
    default_device.PATCHES,
)
