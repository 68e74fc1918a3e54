"""A researcher's own embeddings are evaluated and served as ours are."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import nbkit
from nbkit import NbkitError, Recommender
from support import here
from support.models import by_definition, quick, shop

DATA = shop()
USERS, ITEMS = np.split(np.random.default_rng(0).integers(-9, 10, (150, 5)), [60])


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda table: torch.nn.Parameter(torch.tensor(table).double()),
        lambda table: torch.tensor(table.T).bfloat16().T,
    ],
)
def test_any_tensor_or_array_is_scored_by_the_definition(native, form):
    scores, tables = USERS @ ITEMS.T, (form(USERS), form(ITEMS))

    test = nbkit.evaluate(DATA, *tables)
    validation = nbkit.evaluate(DATA, *tables, topks=5, part="validation")

    assert test == by_definition(scores, DATA.train + DATA.validation, DATA.test)
    assert validation == by_definition(scores, DATA.train, DATA.validation, k=5)


def test_it_gives_the_metrics_of_train(native):
    model = quick(DATA, knn=False, topks=[5])
    metrics = nbkit.evaluate(DATA, model.user_vectors, model.item_vectors, topks=[20, 5])
    assert list(metrics.items()) == list(model.metrics.items())


def test_embeddings_on_a_gpu_are_scored_there_and_served_from_the_cpu(gpu, native):
    tables = [torch.tensor(table, dtype=torch.float32).to(gpu) for table in (USERS, ITEMS)]
    assert nbkit.evaluate(DATA, *tables) == nbkit.evaluate(DATA, USERS, ITEMS)
    assert Recommender.from_embeddings(DATA, *tables).user_vectors.device.type == "cpu"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((DATA, ITEMS, USERS), {}, r"user_embeddings must be \[60, features\], not \[90, 5\]"),
        ((DATA, USERS, ITEMS[:, :4]), {}, "5 features and the items 4"),
        ((DATA, USERS, ITEMS * np.nan), {}, "item_embeddings holds NaN"),
        ((DATA, torch.nn.Embedding(60, 5), ITEMS), {}, "cannot be of type Embedding"),
        (("demo", USERS, ITEMS), {}, "must be a Dataset"),
        ((DATA, USERS, ITEMS), {"topks": [0]}, "topks cannot be"),
        ((DATA, USERS, ITEMS), {"part": "train"}, "part cannot be"),
        ((replace(DATA, validation=None), USERS, ITEMS), {"part": "validation"}, "no validation"),
    ],
)
def test_a_mistake_is_named(arguments, options, message):
    with pytest.raises(NbkitError, match=message):
        nbkit.evaluate(*arguments, **options)


def test_they_are_served_saved_and_never_called_lightgcn(tmp_path, capsys):
    users = torch.tensor(USERS).float()
    Recommender.from_embeddings(DATA, users, ITEMS).save(tmp_path / "own.nbkit")
    kept = Recommender.from_embeddings(DATA, users, ITEMS)
    users.zero_()  # as further training would change them
    model = nbkit.load_model(tmp_path / "own.nbkit")

    best = np.argsort(-(ITEMS @ USERS[1]), kind="stable")[:10]
    assert [int(entry.item) for entry in model.recommend("u001", keep_seen=True)] == best.tolist()
    assert kept.recommend("u001") == model.recommend("u001")
    assert len(model.recommend_for_basket(["0001"])) == 10
    assert (
        "LightGCN" not in str(here("recommend", tmp_path / "own.nbkit")) + capsys.readouterr().out
    )
