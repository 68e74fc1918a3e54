"""LightGCN: its data, a readable version, the fused version, and their scores."""
