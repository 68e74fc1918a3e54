"""A model's test scores beside the baselines', and what follows from them."""

from __future__ import annotations

from collections.abc import Iterator

from nbkit.display.report import Report, Table, plural
from nbkit.recsys.evaluate.metrics import Metrics
from nbkit.recsys.serve.blend import BLEND, KNN, LIGHTGCN, POPULAR
from nbkit.recsys.serve.trained_model import TrainedModel


def report_of(model: TrainedModel) -> Report:
    if not model.settings:
        return Report(f"Your embeddings for {model.data.name}. `nbkit.evaluate` scores them.")
    if not model.metrics:
        why = (
            "It was saved before it was scored; resuming finishes the run."
            if model.data.test.nnz
            else "The data has no test set, so there is no score."
        )
        what = f"LightGCN on {model.data.name}, {plural(len(model.epochs), 'epoch')}."
        return Report(" ".join([what, *_serving(model), why]))
    contenders = dict(model.parts) or {LIGHTGCN: model.metrics, POPULAR: model.baseline}
    if model.knn:
        contenders[KNN] = model.knn["metrics"]
    rows = [
        (_label(model, name), *(f"{metrics[metric]:.4f}" for metric in model.metrics))
        for name, metrics in contenders.items()
    ]
    title = f"Test scores on {model.data.name}, all items ranked"
    if model.sampled_users:
        title += f", for a sample of {plural(model.sampled_users, 'user')}"
    lines = [*_serving(model), *_training(model), *_comparisons(model, contenders)]
    return Report(Table(title, rows, ("", *model.metrics)), "\n".join(lines))


def _label(model: TrainedModel, name: str) -> str:
    label = f"{name}, {model.knn['neighbours']} neighbours" if model.knn and name == KNN else name
    return f"{label} (served)" if model.blend and name == model.served else label


def _serving(model: TrainedModel) -> Iterator[str]:
    if model.served == BLEND:
        yield "The model is a blend of LightGCN and the other components, weighted on validation."
    elif model.blend and model.blend.settings.validation:
        yield f"The model is {model.served} alone, which beat the blend on validation."


def _training(model: TrainedModel) -> Iterator[str]:
    if model.best_epoch:
        epoch = f"epoch {model.best_epoch} of {len(model.epochs)}"
        yield f"{'LightGCN' if model.blend else 'The model'} is {epoch}, the best on validation."
    elif not model.blend:
        yield "The model is the latest step's, as in the paper: no validation chose it."
    if model.refit:
        pairs = plural(model.data.train.nnz, "interaction")
        yield f"After this evaluation the model was refitted on {pairs}."


def _comparisons(model: TrainedModel, contenders: dict[str, Metrics]) -> Iterator[str]:
    """With every baseline that the model does not clearly beat. An older file has no intervals."""
    ours, lost, ties = model.metrics["recall@20"], False, []
    we = "the blend" if model.served == BLEND else model.served
    for name, metrics in contenders.items():
        theirs, margin = metrics["recall@20"], model.margins.get(name, 0.0)
        if name == model.served or ours - theirs > margin:
            continue
        if name == POPULAR and not model.blend:
            peaked = model.best_epoch and model.best_epoch < len(model.epochs)
            advice = "" if peaked else " Try more epochs or a higher learning rate (lr)."
            yield f"LightGCN does not beat popularity here.{advice}"
        elif theirs - ours > margin:
            lost = True
            yield f"{_capital(name)} beats {we} here: recall@20 {theirs:.4f} against {ours:.4f}."
        else:
            ties.append(f"{name} ({theirs - ours:+.4f} ± {margin:.4f})")
    if ties:
        yield f"{_capital(we)} ties with {' and '.join(ties)}."
        yield "A tie is a difference in recall@20 within its 95% interval, paired over users."
    if lost and not model.blend:
        yield 'The preset "best" serves a blend of the two.'


def _capital(words: str) -> str:
    return words[0].upper() + words[1:]
