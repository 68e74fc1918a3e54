"""The sparse matrix under `dgl.sparse`: its pattern, values and products, on any device."""
