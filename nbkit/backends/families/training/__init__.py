"""The recommender's primitives. They are one family, so that a run compiles one library.

Each module holds the check, reference, C structure, launch and cases of its own primitives.
"""

from __future__ import annotations

import torch

from nbkit.backends.families.training.bpr import Bpr, bpr_cases
from nbkit.backends.families.training.ranking import ranking_cases
from nbkit.backends.families.training.sampled_softmax import SampledSoftmax, sampled_softmax_cases
from nbkit.backends.families.training.sampler import Sampler, sampler_cases
from nbkit.backends.families.training.sparse_ranking import SparseRanking, sparse_ranking_cases
from nbkit.backends.families.training.spmm import Spmm, spmm_cases
from nbkit.backends.family import Suite

# Between them, these reach every vector length of the CPU and every group size of the GPU.
WIDTHS = (7, 3, 8, 13, 16, 24, 64, 132, 255)


class Training(Spmm, Sampler, Bpr, SampledSoftmax, SparseRanking):
    """Matrices are contiguous and float32."""

    family = "training"
    dtypes = (torch.float32,)

    @staticmethod
    def suite() -> Suite:
        cases = (
            ranking_cases,
            sparse_ranking_cases,
            spmm_cases,
            sampler_cases,
            bpr_cases,
            sampled_softmax_cases,
        )
        return Suite(Training, cases, [(1, width) for width in WIDTHS])
