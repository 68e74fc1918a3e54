"""Stands in for torch_gcu. The folder `tests` must be on the path."""

from support.mock_device import install

install("gcu")
