"""Pick edges and number the nodes that they reach: the family under `ops.sampling`.

One key gives one sample, on every back end and for any number of threads.
"""

from __future__ import annotations

from nbkit.backends.families.sampling.labels import Relabeler, relabel_cases
from nbkit.backends.families.sampling.picks import Picker, pick_cases
from nbkit.backends.family import Suite


class Sampling(Picker, Relabeler):
    family = "sampling"
    dtypes = ()

    @staticmethod
    def suite() -> Suite:
        return Suite(Sampling, [pick_cases, relabel_cases], [(1, 4), (1, 40)], light_rows=300)
