"""What a run does with its trained embeddings: score them beside the baselines."""

from __future__ import annotations

from dataclasses import replace

from nbkit.backends.contract import Backend
from nbkit.display.console import Console
from nbkit.recsys.evaluate import baselines
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.evaluate.scorers import Popularity
from nbkit.recsys.process_group import ALONE, Ranks
from nbkit.recsys.serve.recommender import Recommender


def scored(
    model: Recommender, backend: Backend, console: Console, ranks: Ranks = ALONE, knn: bool = True
) -> Recommender:
    """The only place where the test part is read."""
    data = model.data
    if data.test.nnz == 0:
        return model
    if model.interrupted:
        console.say("Scoring the model so far.")
    evaluator = Evaluator.of_test(data, backend, model.settings["topks"], ranks)
    model = replace(
        model,
        metrics=evaluator.evaluate(model.embeddings).metrics,
        baseline=evaluator.evaluate(Popularity.of(data.train)).metrics,
    )
    if knn and not baselines.knn_is_affordable(data.train):
        console.say("Item-kNN is left out: too many pairs of items share a user.")
    elif knn:
        try:
            settings, scorer = baselines.tuned_knn(data)
            metrics = evaluator.evaluate(scorer).metrics
            return replace(model, knn={**settings._asdict(), "metrics": metrics})
        except KeyboardInterrupt:  # the model is worth more than its rival's score
            console.say("Interrupted: item-kNN is left out.")
    return model
