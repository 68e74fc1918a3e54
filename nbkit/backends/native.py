"""The primitives on a compiled library, which holds one family of them for one dtype."""

from __future__ import annotations

import ctypes

import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.backends import abi
from nbkit.backends.contract import OPS, REDUCERS
from nbkit.backends.library import Library
from nbkit.backends.operands import Adam, Batch, Contrast, Masks, Population
from nbkit.backends.reference import Reference
from nbkit.csr import Csr
from nbkit.graph import Graph, Rows

PANEL = 64  # users, as in csrc/cpu/top_k.cpp


class Native(Reference):
    """What a GPU's library lacks is dense products, which torch runs well, or the host's work."""

    def __init__(self, library: Library, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(library.device, dtype)
        self.library, self.name = library, library.name

    def _spmm(
        self, graph: Csr, x: Tensor, out: Tensor, z: Tensor | None, masks: Masks, adam: Adam | None
    ) -> None:
        p = self.library.address
        args = abi.SpmmArgs(
            graph=self._csr(graph, scheduled=True),
            x=p(x),
            z=p(z),
            out=p(out),
            width=x.shape[1],
            x_mask=p(masks.x),
            z_mask=p(masks.z),
            out_mask=p(masks.out),
        )
        if adam:
            args.adam = abi.Adam(
                mean=p(adam.mean),
                variance=p(adam.variance),
                uses=p(adam.uses),
                decay=adam.decay,
                step_size=adam.step_size,
                variance_scale=adam.variance_scale,
            )
        self.library.call("nb_spmm", args)

    def _bpr_loss(
        self,
        output: Tensor,
        table: Tensor,
        batch: Batch,
        scale: float,
        margin: Tensor,
        squares: Tensor,
    ) -> None:
        p = self.library.address
        args = abi.BprLossArgs(
            output=p(output),
            table=p(table),
            triples=p(batch.samples),
            margin=p(margin),
            squares=p(squares),
            count=margin.shape[0],
            width=table.shape[1],
            scale=scale,
        )
        self.library.call("nb_bpr_loss", args)

    def _bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None:
        p = self.library.address
        args = abi.BprGradientArgs(
            output=p(output),
            triples=p(batch.samples),
            order=p(batch.order),
            margin=p(margin),
            gradient=p(out),
            count=margin.shape[0],
            width=out.shape[1],
            scale=scale,
        )
        self.library.call("nb_bpr_gradient", args)

    def _softmax_loss(
        self, output: Tensor, batch: Batch, contrast: Contrast, losses: Tensor, gradients: Tensor
    ) -> None:
        if not self.library.is_for_cpu:
            return super()._softmax_loss(output, batch, contrast, losses, gradients)
        p, width = self.library.address, output.shape[1]
        # At least what SoftmaxGroup takes: four matrices of the group's rows, and two strips.
        rows, pitch = (
            -(-size // 16) * 16 + 16 for size in (min(contrast.group, len(losses)), width)
        )
        scratch = output.new_empty(torch.get_num_threads(), 4 * rows * pitch + 64 * (rows + pitch))
        args = abi.SoftmaxLossArgs(
            output=p(output),
            pairs=p(batch.samples),
            bias=p(contrast.bias),
            losses=p(losses),
            gradients=p(gradients),
            scratch=p(scratch),
            scratch_pitch=scratch.shape[1],
            threads=len(scratch),
            count=len(losses),
            width=width,
            group=contrast.group,
            begin=contrast.pairs.start,
            end=contrast.pairs.stop,
            temperature=contrast.temperature,
            own_bias=contrast.own_bias,
        )
        self.library.call("nb_softmax_loss", args)

    def _sum_slots(self, values: Tensor, batch: Batch, out: Tensor) -> None:
        if not self.library.is_for_cpu:
            return super()._sum_slots(values, batch, out)
        p = self.library.address
        args = abi.SumSlotsArgs(
            values=p(values),
            rows=p(batch.samples),
            order=p(batch.order),
            out=p(out),
            count=len(values),
            width=out.shape[1],
        )
        self.library.call("nb_sum_slots", args)

    def _sample(self, population: Population, seed: int, first: int, count: int) -> Tensor:
        p, seen, users = self.library.address, population.seen, population.users
        triples = torch.empty((count, 3), dtype=torch.int32, device=self.device)
        args = abi.SampleArgs(
            seen=self._csr(seen),
            users=p(users),
            triples=p(triples),
            num_users=len(users),
            num_items=seen.cols,
            seed=seed,
            first=first,
            count=count,
        )
        self.library.call("nb_sample", args)
        return triples

    def _top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        p = self.library.address
        best = torch.empty((len(users), k), dtype=torch.int32, device=self.device)
        args = abi.TopKArgs(
            seen=self._csr(seen),
            scores=p(scores),
            users=p(users),
            best=p(best),
            count=len(users),
            num_items=seen.cols,
            stride=scores.stride(0),
            k=k,
        )
        self.library.call("nb_top_k", args)
        return best

    def _top_products(
        self, left: Tensor, right: Tensor, seen: Csr, users: Tensor, k: int
    ) -> Tensor:
        """The CPU has a kernel that never stores a score."""
        if not self.library.is_for_cpu:
            return super()._top_products(left, right, seen, users, k)
        p, count, width = self.library.address, len(users), left.shape[1]
        padded = F.pad(left[users], (0, 0, 0, -count % PANEL))
        panels = padded.view(len(padded) // PANEL, PANEL, width).transpose(1, 2).contiguous()
        best = torch.empty((count, k), dtype=torch.int64, device=self.device)
        args = abi.TopProductsArgs(
            seen=self._csr(seen),
            panels=p(panels),
            items=p(right),
            users=p(users),
            best=p(best),
            count=count,
            num_items=seen.cols,
            width=width,
            k=k,
        )
        self.library.call("nb_top_products", args)
        return best.int()

    def _top_sparse_products(
        self,
        left: Csr,
        right: Csr,
        seen: Csr,
        users: Tensor,
        k: int,
        scale: Tensor | None,
        positive_only: bool,
    ) -> tuple[Tensor, Tensor]:
        if not self.library.is_for_cpu:
            return super()._top_sparse_products(left, right, seen, users, k, scale, positive_only)
        p, best = self.library.address, users.new_empty(len(users), k)
        sums = torch.empty_like(best, dtype=torch.float32)
        pitch = (25 * seen.cols // 64 + 2) * 64  # a candidate, a sum, a column and a mark for each
        scratch = users.new_zeros((torch.get_num_threads(), pitch), dtype=torch.uint8)
        args = abi.TopSparseProductsArgs(
            left=self._csr(left),
            right=self._csr(right),
            seen=self._csr(seen),
            users=p(users),
            scale=p(scale),
            best=p(best),
            sums=p(sums),
            scratch=p(scratch),
            scratch_pitch=pitch,
            threads=len(scratch),
            count=len(users),
            num_items=seen.cols,
            k=k,
            positive_only=positive_only,
        )
        self.library.call("nb_top_sparse_products", args)
        return best, sums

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
        p = self.library.address
        args = abi.AggregateArgs(
            rows=self._rows(rows),
            index=p(rows.index(at)),
            x=p(x),
            w=p(w),
            out=p(out),
            winners=p(winners),
            heads=x.shape[1],
            width=x.shape[2],
            op=OPS.index(op),
            reduce=REDUCERS.index(reduce),
        )
        self.library.call("nb_aggregate", args)

    def _combine(
        self, graph: Graph, op: str, a: Tensor, a_at: str, b: Tensor | None, b_at: str, out: Tensor
    ) -> None:
        order: Graph | Rows = graph
        if op == "dot" and b is not None and "e" not in (a_at, b_at):
            # It reads much and writes little, so the edges that share a row of b go together.
            if a_at in graph.sorted_by:
                a, a_at, b, b_at = b, b_at, a, a_at
            order = graph if b_at in graph.sorted_by else graph.rows(b_at)
        p = self.library.address
        args = abi.CombineArgs(
            a_index=p(order.index(a_at)),
            b_index=p(order.index(b_at)),
            out_index=p(order.index("e")),
            a=p(a),
            b=p(b),
            out=p(out),
            count=graph.num_edges,
            heads=a.shape[1],
            width=a.shape[2],
            op=OPS.index(op),
        )
        self.library.call("nb_combine", args)

    def _softmax(self, rows: Rows, logits: Tensor, out: Tensor) -> None:
        p = self.library.address
        args = abi.SoftmaxArgs(
            rows=self._rows(rows), logits=p(logits), out=p(out), heads=logits.shape[1]
        )
        self.library.call("nb_softmax", args)

    def _csr(self, graph: Csr, scheduled: bool = False) -> ctypes.Structure:
        p = self.library.address
        csr = abi.Csr(
            offsets=p(graph.offsets),
            columns=p(graph.columns),
            weights=p(graph.weights),
            rows=graph.rows,
        )
        return self._scheduled(csr, graph) if scheduled else csr

    def _rows(self, rows: Rows) -> ctypes.Structure:
        p = self.library.address
        return self._scheduled(
            abi.Rows(offsets=p(rows.offsets), edges=p(rows.index("e")), count=rows.count), rows
        )

    def _scheduled(self, structure: ctypes.Structure, owner: Csr | Rows) -> ctypes.Structure:
        if not self.library.is_for_cpu:
            order, structure.heavy_rows = owner.schedule
            structure.schedule = self.library.address(order)
        return structure
