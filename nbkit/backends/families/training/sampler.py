"""Draw (user, positive, negative) triples from a counter-based generator."""

from __future__ import annotations

import copy
from ctypes import c_int64, c_uint64, c_void_p

import torch
from torch import Tensor

from nbkit.backends import splitmix
from nbkit.backends.abi import CSR, structure
from nbkit.backends.cases import Inputs
from nbkit.backends.family import CPU, Answers, Backend
from nbkit.backends.library import Library, csr_of
from nbkit.backends.operands import Population, expect_searchable
from nbkit.errors import Finding, fall_back

SampleArgs = structure(
    "SampleArgs",
    ("seen", CSR),
    ("users triples", c_void_p),
    ("num_users num_items", c_int64),
    ("seed", c_uint64),
    ("first count", c_int64),
)


class Sampler(Backend):
    def sample(self, population: Population, seed: int, first: int, count: int) -> Tensor:
        """Triples first .. first + count - 1 of the seed's sequence, the same on any back end.

        Each is a uniform user, one of their items and one that they lack, as rows of a table
        that holds the users and then the items.
        """
        self._expect_here("the graph", population.seen.device)
        expect_searchable(population.seen)
        if first < 0 or count < 0 or first + count >= 2**61:
            raise ValueError(f"cannot draw {count} triples from position {first}")
        seed %= 2**64
        if library := self.library_for("sample"):
            return _launch_sample(library, population, seed, first, count)
        return self._sample(population, seed, first, count)

    def _sample(self, population: Population, seed: int, first: int, count: int) -> Tensor:
        if not splitmix.works_on(self.device):
            summary = f"{self.device} does not compute with 64-bit integers as the CPU does."
            remedy = "Nothing needs fixing: the samples are the same."
            fall_back(Finding("npu-integers", summary, remedy), "Samples are drawn on the CPU.")
            on_host = Sampler(CPU, why=f"{self.device} lacks 64-bit integers")
            return on_host.sample(_on_host(population), seed, first, count).to(self.device)
        seen, draw = population.seen, splitmix.draw
        key = splitmix.key_of(seed, self.device)
        n = 3 * torch.arange(first, first + count, device=self.device)
        user = population.users[draw(key, n, len(population.users))].long()
        begin, degree = seen.offsets[user], seen.degrees[user]
        positive = seen.columns[begin + draw(key, n + 1, degree)]
        rank = draw(key, n + 2, seen.cols - degree)
        # Count the user's items below the rank-th missing one, a binary digit at a time.
        below = torch.zeros_like(rank)
        for digit in reversed(range(seen.cols.bit_length())):
            tried = torch.minimum(below + 2**digit, degree)
            fits = seen.columns[begin + tried - 1] - (tried - 1) <= rank
            below = torch.where(fits, tried, below)
        return torch.stack([user, seen.rows + positive, seen.rows + rank + below], 1).int()


def _on_host(population: Population) -> Population:
    """Enough of it to sample from."""
    moved, seen = copy.copy(population), copy.copy(population.seen)
    seen.offsets, seen.columns, seen.device = seen.offsets.cpu(), seen.columns.cpu(), CPU
    moved.seen, moved.users = seen, population.users.cpu()
    return moved


def _launch_sample(
    library: Library, population: Population, seed: int, first: int, count: int
) -> Tensor:
    p, seen, users = library.address, population.seen, population.users
    triples = torch.empty((count, 3), dtype=torch.int32, device=library.device)
    args = SampleArgs(
        seen=csr_of(library, seen),
        users=p(users),
        triples=p(triples),
        num_users=len(users),
        num_items=seen.cols,
        seed=seed,
        first=first,
        count=count,
    )
    library.call("nb_sample", args)
    return triples


def sampler_cases(backend: Sampler, inputs: Inputs, heads: int, width: int) -> Answers:
    yield "sample", backend.sample(Population(inputs.matrix), seed=1, first=2**40 + width, count=32)
