"""Every family of primitives. The self-check, `nbkit validate` and the tests go through this list.

docs/architecture.md says how to add one.
"""

from __future__ import annotations

from nbkit.backends.families.aggregate import Extreme, Sum
from nbkit.backends.families.attention import Attention
from nbkit.backends.families.edgewise import Edgewise
from nbkit.backends.families.matching import Matching
from nbkit.backends.families.points import Points
from nbkit.backends.families.sampling import Sampling
from nbkit.backends.families.scatter import Scatter
from nbkit.backends.families.training import Training
from nbkit.backends.families.typed_matmul import TypedMatmul
from nbkit.backends.family import Backend

_ALL: list[type[Backend]] = [
    Training,
    Sum,
    Extreme,
    Edgewise,
    TypedMatmul,
    Points,
    Matching,
    Sampling,
    Attention,
    Scatter,
]
FAMILIES = {each.family: each for each in _ALL}
