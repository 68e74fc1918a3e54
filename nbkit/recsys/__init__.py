"""Recommendation with LightGCN: data/ reads and splits, then train/, evaluate/ and serve/."""
