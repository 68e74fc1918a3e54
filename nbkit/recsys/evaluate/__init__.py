"""Ranking metrics, and the baselines that a model has to beat."""
