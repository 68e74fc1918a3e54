"""PyTorch Geometric's conventions. `standins/` replaces its five compiled companions."""
