"""Compile, load and call the user's own kernels."""
