"""Our evaluation protocol for a model of one's own."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral

import torch
from numpy.typing import ArrayLike

from nbkit.backends.api import choose_device
from nbkit.backends.chooser import backend_for
from nbkit.errors import bad_argument
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.evaluate.metrics import USUAL_K, Metrics
from nbkit.recsys.evaluate.scorers import Embeddings


def evaluate(
    data: Dataset,
    user_embeddings: torch.Tensor | ArrayLike,
    item_embeddings: torch.Tensor | ArrayLike,
    *,
    topks: int | Sequence[int] = (USUAL_K,),
    part: str = "test",
    device: str | torch.device | None = None,
) -> Metrics:
    """Recall, NDCG and precision of ranking all unseen items by dot products, as `train` has them.

    Row u of `user_embeddings` is `data.users[u]`, and likewise for the items. Choose epochs and
    settings with `part="validation"`. By default it runs on the device that the embeddings are on.
    """
    embeddings = Embeddings.of_own(data, user_embeddings, item_embeddings)
    lengths = list(topks) if isinstance(topks, (list, tuple, range)) else [topks]
    if not lengths or not all(isinstance(k, Integral) and int(k) >= 1 for k in lengths):
        raise bad_argument(f"topks cannot be {topks!r}.", "Give integers of 1 or more: [10, 20].")
    if part not in ("test", "validation"):
        raise bad_argument(f"part cannot be {part!r}.", 'It must be "test" or "validation".')
    wanted = getattr(data, part)
    if wanted is None or wanted.nnz == 0:
        raise bad_argument(
            f"{data.name} has no {part} set.",
            'Hold some out with `nbkit.load_dataset(data, split="random")`.',
        )
    if device is not None:
        place = choose_device(device)
    elif isinstance(item_embeddings, torch.Tensor):
        place = item_embeddings.device
    else:
        place = torch.device("cpu")
    backend, ks = backend_for(place), sorted({int(k) for k in lengths})  # type: ignore[arg-type]
    if part == "test":
        return Evaluator.of_test(data, backend, ks).evaluate(embeddings).metrics
    return Evaluator(data.train, wanted, backend, ks).evaluate(embeddings).metrics
