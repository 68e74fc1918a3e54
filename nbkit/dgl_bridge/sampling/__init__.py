"""Training on sampled blocks: DGL's data loaders, UVA and sparse embeddings."""

from nbkit.dgl_bridge.sampling import embeddings, loaders, uva

TABLES = (loaders.PATCHES, uva.PATCHES, embeddings.PATCHES)
