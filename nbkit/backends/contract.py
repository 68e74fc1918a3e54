"""The former home of these names, until their importers have moved."""

from nbkit.backends.families.aggregate import REDUCERS
from nbkit.backends.families.training import Training as Backend

__all__ = ["REDUCERS", "Backend"]
