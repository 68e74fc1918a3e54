"""The sparse product of a LightGCN layer, with the addition and Adam's step fused into it."""

from __future__ import annotations

from ctypes import c_double, c_int64, c_void_p

import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.backends.abi import CSR, structure
from nbkit.backends.cases import ITEMS, USERS, Inputs
from nbkit.backends.family import Answers, Backend
from nbkit.backends.library import Library, csr_of
from nbkit.backends.operands import BETAS, EPS, NO_MASKS, Adam, Masks
from nbkit.csr import Csr

AdamArgs = structure(
    "Adam", ("mean variance uses", c_void_p), ("decay step_size variance_scale", c_double)
)
SpmmArgs = structure(
    "SpmmArgs",
    ("graph", CSR),
    ("x z out", c_void_p),
    ("width", c_int64),
    ("x_mask z_mask out_mask", c_void_p),
    ("adam", AdamArgs),
)


class Spmm(Backend):
    def spmm(
        self,
        graph: Csr,
        x: Tensor,
        out: Tensor,
        z: Tensor | None = None,
        masks: Masks = NO_MASKS,
        adam: Adam | None = None,
    ) -> None:
        """out = graph @ x + z. With `adam`, that sum is the gradient and `out` takes the step."""
        self._expect_here("the graph", graph.device)
        width = self._expect_matrix("x", x, graph.cols)
        shape = (graph.rows, width)
        self._expect("out", out, shape)
        self._expect("z", z, shape)
        if masks is not NO_MASKS:
            self._expect("the mask of x", masks.x, (graph.cols,), torch.int32)
            self._expect("the mask of z", masks.z, (graph.rows,), torch.int32)
            self._expect("the mask of out", masks.out, (graph.rows,), torch.int32)
        if adam:
            self._expect("Adam's mean", adam.mean, shape)
            self._expect("Adam's variance", adam.variance, shape)
            self._expect("Adam's uses", adam.uses, (graph.rows,), torch.int32)
        self._expect_apart("out", out, "x", x)
        if library := self.library_for("spmm"):
            _launch_spmm(library, graph, x, out, z, masks, adam)
        else:
            self._spmm(graph, x, out, z, masks, adam)

    def _spmm(
        self,
        graph: Csr,
        x: Tensor,
        out: Tensor,
        z: Tensor | None,
        masks: Masks,
        adam: Adam | None,
    ) -> None:
        if out.numel() == 0:
            return
        total = self._product(graph, _where(masks.x, x, 0.0))
        if z is not None:
            total += _where(masks.z, z, 0.0)
        self._finish(total, out, masks, adam)

    def _product(self, graph: Csr, x: Tensor) -> Tensor:
        """A weighted embedding bag is a CSR product that never holds an edges-by-width tensor."""
        return F.embedding_bag(
            graph.columns,
            x,
            graph.offsets,
            mode="sum",
            per_sample_weights=graph.weights,
            include_last_offset=True,
        )

    def _finish(self, total: Tensor, out: Tensor, masks: Masks, adam: Adam | None) -> None:
        if adam:
            total.addcmul_(adam.uses[:, None] * adam.decay, out)
            mean = adam.mean.lerp(total, 1 - BETAS[0])
            variance = (adam.variance * BETAS[1]).addcmul_(total, total, value=1 - BETAS[1])
            adam.mean.copy_(_where(masks.out, mean, adam.mean))
            adam.variance.copy_(_where(masks.out, variance, adam.variance))
            spread = variance.sqrt_().mul_(adam.variance_scale).add_(EPS)
            total = out.addcdiv(mean, spread, value=-adam.step_size)
        out.copy_(_where(masks.out, total, out))


def _where(mask: Tensor | None, live: Tensor, other: Tensor | float) -> Tensor:
    return live if mask is None else torch.where(mask[:, None] != 0, live, other)


def _launch_spmm(
    library: Library,
    graph: Csr,
    x: Tensor,
    out: Tensor,
    z: Tensor | None,
    masks: Masks,
    adam: Adam | None,
) -> None:
    p = library.address
    args = SpmmArgs(
        graph=csr_of(library, graph, scheduled=True),
        x=p(x),
        z=p(z),
        out=p(out),
        width=x.shape[1],
        x_mask=p(masks.x),
        z_mask=p(masks.z),
        out_mask=p(masks.out),
    )
    if adam:
        args.adam = AdamArgs(
            mean=p(adam.mean),
            variance=p(adam.variance),
            uses=p(adam.uses),
            decay=adam.decay,
            step_size=adam.step_size,
            variance_scale=adam.variance_scale,
        )
    library.call("nb_spmm", args)


def spmm_cases(backend: Spmm, inputs: Inputs, heads: int, width: int) -> Answers:
    rng, graph = inputs.rng, inputs.matrix
    x, z = (inputs.floats(rng.normal(size=(n, width))) for n in (ITEMS, USERS))
    masks = Masks(*(inputs.integers(rng.integers(2, size=n)) for n in (ITEMS, USERS, USERS)))
    for name, mask in (("masked spmm", masks), ("spmm", Masks())):
        out = torch.ones_like(z)
        backend.spmm(graph, x, out, z, mask)
        yield name, out
    uses = inputs.integers(rng.integers(3, size=USERS))
    adam = Adam(z.clone(), torch.ones_like(z), uses, decay=0.5, lr=0.1, step=3)
    backend.spmm(graph, x, out, z, adam=adam)
    yield "spmm with Adam", torch.cat([out, adam.mean, adam.variance])
    backend.spmm(graph, x, z, z, masks)
    yield "spmm in place", z
