"""The primitives on our Ascend C kernels where those are faster, and on torch_npu's elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from nbkit.backends.ascend.autotuner import Autotuner, Trial
from nbkit.backends.ascend.launcher import Sizes
from nbkit.backends.ascend.vendor import VENDOR, TorchNpu
from nbkit.backends.operands import Adam, Masks
from nbkit.csr import Csr
from nbkit.display.console import SILENT, Console
from nbkit.graph import Graph, Rows

NATIVE = "native-npu"


class AscendC(TorchNpu):
    """For float32. `autotuner_of` builds a kernel when it is first wanted, or gives None.

    Once a kernel has run, the name says whose kernels have done the work.
    """

    def __init__(
        self,
        device: torch.device,
        autotuner_of: Callable[[str], Autotuner | None],
        console: Console = SILENT,
    ) -> None:
        super().__init__(device)
        self._autotuner_of, self._console = autotuner_of, console
        self._ran: set[str] = set()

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
        autotuner = self._autotuner_of("sum")
        if not (autotuner and out.numel() and len(graph.columns)):
            return theirs(out=out, adam=adam)
        sizes = Sizes(graph.rows, len(graph.columns), graph.cols, 0, 1, x.shape[1])

        def ours(into: Tensor) -> None:
            arrays = graph.offsets, graph.columns, None, graph.weights, x, z, into, *masks
            autotuner.launcher.launch(sizes, *arrays)

        def trial() -> Trial:
            spare = torch.zeros_like(out)  # `out` may be z, or the parameters
            return partial(ours, spare), partial(theirs, out=spare, adam=None)

        masked = [name for name, mask in zip(masks._fields, masks) if mask is not None]
        job = "spmm" + (f" (masked {', '.join(masked)})" if masked else "")
        won = autotuner.is_ours(job, sizes, trial, self._console)
        self._note(NATIVE if won else VENDOR)
        if not won:
            theirs(out=out, adam=adam)
        elif adam:
            gradient = torch.empty_like(out) if masks.out is None else torch.zeros_like(out)
            ours(gradient)
            self._finish(gradient, out, masks, adam)
        else:
            ours(out)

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
            return self._leave(theirs)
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
            return self._leave(theirs)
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
        autotuner = self._autotuner_of(kernel)
        if autotuner:
            ours = partial(autotuner.launcher.launch, sizes, *arrays)
            if autotuner.is_ours(job, sizes, lambda: (ours, theirs), self._console):
                ours()
                self._note(NATIVE)
                return True
        self._leave(theirs)
        return False

    def _leave(self, theirs: Callable[[], None]) -> None:
        theirs()
        self._note(VENDOR)

    def _note(self, path: str) -> None:
        self._ran.add(path)
        self.name = "+".join(sorted(self._ran))
