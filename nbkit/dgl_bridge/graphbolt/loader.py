"""Run a pipeline: its sampling in workers, and its work on the host ahead of the training step."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile
from typing import Any

import torch

from nbkit.dgl_bridge.graphbolt import keys
from nbkit.dgl_bridge.graphbolt.features import FeatureFetcher
from nbkit.dgl_bridge.graphbolt.stages import CopyTo, Pipe, Stage
from nbkit.errors import bad_argument

_BATCHES_AHEAD = 2
Job = tuple[Any, random.Random]  # a batch, and the stream from which its stages draw their keys


class DataLoader(Pipe):
    """Its batches, and their order, are the same for any number of workers."""

    def __init__(
        self,
        datapipe: Any,
        num_workers: int = 0,
        persistent_workers: bool = True,
        max_uva_threads: int = 10240,
    ) -> None:
        self.datapipe, self._workers = datapipe, None
        workers_seed = keys.next_key()  # drawn without workers too, so that later keys are the same
        if not num_workers:
            return
        source, stages = _plan(datapipe)
        # Features are read in this process, which alone sees a later `update`.
        early = [*takewhile(lambda stage: not isinstance(stage, (FeatureFetcher, CopyTo)), stages)]
        if any(_has_graph_on_device(stage) for stage in stages):
            raise bad_argument(
                "num_workers must be 0 for a graph on a device.",
                "To sample in workers, keep the graph on the CPU.",
            )
        self._in_workers = early
        self._workers = torch.utils.data.DataLoader(
            _Stages(early),
            batch_size=None,
            sampler=_Jobs(source),
            num_workers=num_workers,
            collate_fn=_unchanged,
            persistent_workers=persistent_workers,
            generator=keys.generator(workers_seed),
        )

    def _batches(self) -> Iterator[Any]:
        source, stages = _plan(self.datapipe)
        key = keys.next_key()
        jobs: Iterable[Job]
        if self._workers is None:
            jobs = _Jobs(source, key)
        else:
            vars(self._workers.sampler)["key"] = key
            jobs = self._workers
            stages = [stage for stage in stages if stage not in self._in_workers]
        if any(isinstance(stage, CopyTo) and stage.device.type != "cpu" for stage in stages):
            ahead = [*takewhile(lambda stage: stage.is_host_work(), stages)]
            jobs, stages = _in_a_thread(_Stages(ahead), jobs), stages[len(ahead) :]
        rest = _Stages(stages)
        for job in jobs:
            yield rest[job][0]


def _plan(datapipe: Any) -> tuple[Any, list[Stage]]:
    """What yields the batches, and the stages after it, with each copy as late as it can be."""
    stages: list[Stage] = []
    while isinstance(datapipe, Stage) and type(datapipe).__iter__ is Stage.__iter__:
        later = 0
        if isinstance(datapipe, CopyTo):
            later = len([*takewhile(lambda stage: stage.is_host_work(), stages)])
        stages.insert(later, datapipe)
        datapipe = datapipe.datapipe
    return datapipe, stages


def _has_graph_on_device(stage: Stage) -> bool:
    indices = getattr(vars(stage).get("graph"), "indices", None)
    return isinstance(indices, torch.Tensor) and not indices.is_cpu


def _unchanged(job: Any) -> Any:
    return job


class _Jobs:
    def __init__(self, batches: Iterable[Any], key: int = 0) -> None:
        self.batches, self.key = batches, key

    def __iter__(self) -> Iterator[Job]:
        stream = random.Random(self.key)
        return ((batch, random.Random(stream.getrandbits(64))) for batch in self.batches)


class _Stages(torch.utils.data.Dataset[Job]):
    """A part of a pipeline, as a data set whose indices are jobs."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages

    def __getitem__(self, job: Job) -> Job:
        batch, stream = job
        with keys.drawing_from(stream):
            for stage in self.stages:
                batch = stage.apply(batch)
        return batch, stream


def _in_a_thread(stages: _Stages, jobs: Iterable[Job]) -> Iterator[Job]:
    waiting: deque[Future[Job]] = deque()
    with ThreadPoolExecutor(1, "graphbolt") as thread:
        for job in jobs:
            waiting.append(thread.submit(stages.__getitem__, job))
            if len(waiting) > _BATCHES_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
