"""The primitives on our Ascend C kernels where those are faster, and on torch_npu's elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from nbkit.backends.ascend.autotuner import Autotuner, Trial
from nbkit.backends.ascend.launcher import Launcher, Sizes
from nbkit.backends.ascend.vendor import VENDOR, TorchNpu
from nbkit.backends.library import Library
from nbkit.backends.operands import Adam, Masks
from nbkit.csr import Csr
from nbkit.display.console import SILENT, Console
from nbkit.graph import Graph, Rows

NATIVE = "native-npu"
WITH_KERNELS = ("spmm", "aggregate", "combine", "softmax")
NO_KERNEL = "it has no Ascend C kernel"


class AscendC(TorchNpu):
    """For float32. `autotuner_of` builds a kernel when it is first wanted, or gives None.

    The name says whose kernels have done the work, or before any work, whose may do it.
    """

    def __init__(
        self,
        device: torch.device,
        autotuner_of: Callable[[str], Autotuner | None],
        console: Console = SILENT,
        why: str | None = None,
    ) -> None:
        super().__init__(device, why=why)
        self._autotuner_of, self._console = autotuner_of, console
        self._used.clear()

    @property
    def name(self) -> str:
        return super().name or f"{NATIVE}+{VENDOR}"

    def will_run(self, primitive: str) -> None:
        """Until a call has been timed, the name counts both paths anyway."""

    def library_for(self, primitive: str) -> Library | None:
        """There is none: each kernel has its own launcher, and the methods below choose."""
        if primitive not in WITH_KERNELS:
            self._note(primitive, VENDOR, NO_KERNEL)
        return None

    def _spmm(
        self,
        graph: Csr,
        x: Tensor,
        out: Tensor,
        z: Tensor | None,
        masks: Masks,
        adam: Adam | None,
    ) -> None:
        theirs = partial(super()._spmm, graph, x, z=z, masks=masks)
        if not (out.numel() and len(graph.columns)):
            return theirs(out=out, adam=adam)
        sizes = Sizes(graph.rows, len(graph.columns), graph.cols, 0, 1, x.shape[1])

        def ours(launcher: Launcher, into: Tensor) -> None:
            arrays = graph.offsets, graph.columns, None, graph.weights, x, z, into, *masks
            launcher.launch(sizes, *arrays)

        def trial(launcher: Launcher) -> Trial:
            spare = torch.zeros_like(out)  # `out` may be z, or the parameters
            return partial(ours, launcher, spare), partial(theirs, out=spare, adam=None)

        masked = [name for name, mask in zip(masks._fields, masks) if mask is not None]
        job = "spmm" + (f" (masked {', '.join(masked)})" if masked else "")
        launcher = self._winner("sum", job, sizes, trial)
        if not launcher:
            theirs(out=out, adam=adam)
        elif adam:
            gradient = torch.empty_like(out) if masks.out is None else torch.zeros_like(out)
            ours(launcher, gradient)
            self._finish(gradient, out, masks, adam)
        else:
            ours(launcher, out)

    def _aggregate(
        self,
        rows: Rows,
        op: str,
        reduce: str,
        x: Tensor,
        at: str,
        w: Tensor | None,
        out: Tensor,
        winners: Tensor | None,
    ) -> None:
        theirs = partial(super()._aggregate, rows, op, reduce, x, at, w, out, winners)
        if op not in ("copy", "mul"):
            self._note(f"{op} and {reduce}", VENDOR, NO_KERNEL)
            return theirs()
        heads, width = (1, x.shape[1] * x.shape[2]) if w is None else x.shape[1:]
        sizes = Sizes(rows.count, rows.counts["e"], len(x), 0, heads, width)
        inputs = rows.offsets, rows.index(at), rows.index("e"), w, x
        job = f"{op} and {reduce}" + ("" if winners is None else " with winners")
        if reduce in ("max", "min"):
            sizes = sizes._replace(sign=1 if reduce == "max" else -1)
            self._run("extreme", job, sizes, (*inputs, out, winners), theirs)
        elif self._run("sum", job, sizes, (*inputs, None, out), theirs) and reduce == "mean":
            out /= rows.degrees.clamp(min=1)[:, None, None]

    def _combine(
        self, graph: Graph, op: str, a: Tensor, a_at: str, b: Tensor | None, b_at: str, out: Tensor
    ) -> None:
        theirs = partial(super()._combine, graph, op, a, a_at, b, b_at, out)
        if op != "dot" or b is None:
            self._note(op, VENDOR, NO_KERNEL)
            return theirs()
        sizes = Sizes(graph.num_edges, graph.num_edges, len(a), len(b), *a.shape[1:])
        self._run("dot", "dot", sizes, (graph.index(a_at), a, graph.index(b_at), b, out), theirs)

    def _softmax(self, rows: Rows, logits: Tensor, out: Tensor) -> None:
        sizes = Sizes(rows.count, len(logits), len(logits), 0, 1, logits.shape[1])
        theirs = partial(TorchNpu(self.device)._softmax, rows, logits, out)
        self._run("softmax", "softmax", sizes, (rows.offsets, rows.index("e"), logits, out), theirs)

    def _run(
        self,
        kernel: str,
        job: str,
        sizes: Sizes,
        arrays: tuple[Tensor | None, ...],
        theirs: Callable[[], None],
    ) -> bool:
        """Do the job one way or the other, and say whether it was on our kernel."""

        def trial(launcher: Launcher) -> Trial:
            return partial(launcher.launch, sizes, *arrays), theirs

        if launcher := self._winner(kernel, job, sizes, trial):
            launcher.launch(sizes, *arrays)
        else:
            theirs()
        return launcher is not None

    def _winner(
        self, kernel: str, job: str, sizes: Sizes, trial: Callable[[Launcher], Trial]
    ) -> Launcher | None:
        """Our kernel, if it is to do this job."""
        autotuner = self._autotuner_of(kernel)
        if autotuner is None:
            self._note(job, VENDOR, "its Ascend C kernel is unavailable")
        elif autotuner.is_ours(job, sizes, partial(trial, autotuner.launcher), self._console):
            self._note(job, NATIVE, self.why)
            return autotuner.launcher
        else:
            self._note(job, VENDOR, "its Ascend C kernel did not prove faster")
        return None

    def _note(self, job: str, path: str, why: str | None) -> None:
        self._used.add(path)
        self._explain(job, path, why)
