"""Stands in for torch_spline_conv."""

from nbkit.install.standins import VERSIONS
from nbkit.pyg_bridge.standins.torch_spline_conv import conv
from nbkit.pyg_bridge.standins.torch_spline_conv.conv import (
    spline_basis,
    spline_conv,
    spline_weighting,
)

__version__ = VERSIONS["torch_spline_conv"]

__all__ = ["__version__", "spline_basis", "spline_conv", "spline_weighting"]

SUBMODULES = {"basis": conv, "weighting": conv}
