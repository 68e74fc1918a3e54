"""Small data sets and models for the tests of evaluation, saving and recommending."""

import numpy as np
import pytest
import scipy.sparse as sp

import nbkit
from nbkit import Dataset


def dataset(train, test, validation=None, **fields):
    users, items = ([str(n) for n in range(size)] for size in np.shape(train))
    train, test = (sp.csr_matrix(np.array(m, np.float32)) for m in (train, test))
    if validation is not None:
        fields["validation"] = sp.csr_matrix(np.array(validation, np.float32))
    texts = {"users": users, "items": items, "item_names": items}
    return Dataset("tiny", train, test, **{**texts, **fields})


def shop(seed=0, users=60, items=90, **fields):
    """A user's own data in three parts, with three tastes. User 0 and item 0 are not in train."""
    rng = np.random.RandomState(seed)
    liked = np.arange(users)[:, None] % 3 == np.arange(items) % 3
    part = np.where(rng.rand(users, items) < 0.02 + 0.4 * liked, rng.rand(users, items), np.nan)
    part[0], part[:, 0] = np.nan, np.nan
    texts = {
        "users": [f"u{n:03}" for n in range(users)],
        "items": [f"{n:04}" for n in range(items)],
        "item_names": [f"Thing {n}" for n in range(items)],
    }
    parts = part < 0.6, part >= 0.8, (part >= 0.6) & (part < 0.8)
    return dataset(*parts, **{"benchmark": False, **texts, **fields})


def quick(data, **options):
    """A small run, not refitted unless the options, the preset or a resumed file say so."""
    if not options.get("resume") and options.get("preset") != "best":
        options.setdefault("refit", False)
    usual = {"epochs": 3, "recdim": 8, "batch": 128, "lr": 0.02, "device": "cpu", "progress": False}
    return nbkit.train(data, **{**usual, **options})


def by_definition(scores, seen, wanted, k=20):
    rows = []
    for score, has, wants in zip(scores, seen.toarray(), wanted.toarray()):
        if wants.any():
            ranked = [i for i in np.argsort(-score, kind="stable") if not has[i]][:k]
            gains = [1 / np.log2(rank + 2) for rank, i in enumerate(ranked) if wants[i]]
            ideal = sum(1 / np.log2(rank + 2) for rank in range(min(k, int(wants.sum()))))
            rows.append([len(gains) / float(wants.sum()), sum(gains) / ideal, len(gains) / k])
    names = f"recall@{k}", f"ndcg@{k}", f"precision@{k}"
    return pytest.approx(dict(zip(names, np.mean(rows, 0))))


def contents(model):
    """All that a model holds but its timings, as values that == compares bit for bit."""
    data = model.data
    tables = model.embeddings
    arrays = {"u": tables.users, "i": tables.items, "p": tables.contributions, **model.state}
    parts = data.train, data.validation, data.test
    return {
        **model.summary(),
        "settings": {**model.settings, "topks": list(model.settings["topks"])},
        "epochs": [{**epoch, "seconds": 0} for epoch in model.epochs],
        "run": (model.patience, model.interrupted, data.split, data.benchmark),
        "texts": [list(texts) for texts in (data.users, data.items, data.item_names)],
        "pairs": [None if part is None else part.toarray().tolist() for part in parts],
        "arrays": {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()},
    }
