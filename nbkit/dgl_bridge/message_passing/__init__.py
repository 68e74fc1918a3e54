"""DGL's message passing. `update_all` asks `routing` whose kernel runs; ours are in `ops`."""

from nbkit.dgl_bridge.message_passing import (
    attention,
    degree_buckets,
    gradients,
    heterographs,
    typed_products,
    update_all,
)

TABLES = (
    update_all.PATCHES,
    gradients.PATCHES,
    heterographs.PATCHES,
    typed_products.PATCHES,
    attention.PATCHES,
    degree_buckets.PATCHES,
)
