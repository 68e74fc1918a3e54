"""Training on sampled blocks: DGL's neighbour sampling, data loaders, UVA and sparse embeddings."""

from nbkit.dgl_bridge.sampling import embeddings, loaders, neighbors, seeds, uva

TABLES = (neighbors.PATCHES, seeds.PATCHES, loaders.PATCHES, uva.PATCHES, embeddings.PATCHES)
