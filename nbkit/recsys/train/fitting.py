"""What a run does with its trained embeddings: blend them, score them, and refit."""

from __future__ import annotations

from dataclasses import replace

from nbkit.backends.families.training import Training
from nbkit.display.console import SILENT, Console
from nbkit.display.report import plural
from nbkit.recsys.evaluate.baselines import KnnSettings, fitted_knn, knn_is_affordable, tuned_knn
from nbkit.recsys.evaluate.evaluator import Evaluator, users_with
from nbkit.recsys.evaluate.metrics import Evaluation
from nbkit.recsys.evaluate.scorers import Popularity, Scorer
from nbkit.recsys.process_group import ALONE, Ranks
from nbkit.recsys.serve.blend import BANDS, KNN, LIGHTGCN, POPULAR, Blend, BlendSettings
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.train import tuning
from nbkit.recsys.train.graph_filter import fitted_filter, rank_for

# All of these count the test users times the items.
SHOWS_PROGRESS = 2**28
SAMPLED_ABOVE, SAMPLED_USERS = 10**10, 10_000  # for a blend only


def tune_blend(model: Recommender, backend: Training, console: Console) -> Blend:
    """The blend of `model` that does best on its data's validation set."""
    data, rank = model.data, rank_for(model.data.train)
    console.say(f"Fitting item-kNN and a graph filter of rank {rank}.")
    if not knn_is_affordable(data.train):
        console.say("  Items' neighbours are found without the users who have the most items.")
    knn_settings, knn = tuned_knn(data, backend)
    untuned = BlendSettings(
        served=LIGHTGCN,
        weights={"embeddings": 1.0},
        filter_weights={"two hops": 1.0, **dict.fromkeys(BANDS, 0.2)},
        rank=rank,
        degree_power=0.25,
        half_life=None,
        validation={},
        **knn_settings._asdict(),
    )
    blend = Blend(untuned, model.embeddings, fitted_filter(data.train, rank, backend), knn, None)
    if data.validation is None or data.validation.nnz == 0:
        console.say("There is no validation set to weigh a blend by, so the model is LightGCN.")
        return blend
    console.say("Choosing the blend's weights on validation.")
    blend = tuning.tuned(blend, data, backend)
    recalls = (f"{name} {m['recall@20']:.4f}" for name, m in blend.settings.validation.items())
    console.say(f"  recall@20: {', '.join(recalls)}")
    return blend


def with_blend(
    model: Recommender, tuned: Blend, backend: Training, console: Console
) -> Recommender:
    """`model` in a blend that has the settings of `tuned`, and is fitted on its own data."""
    data, settings = model.data, tuned.settings
    if tuned.knn.train is data.train:
        return replace(model, blend=replace(tuned, embeddings=model.embeddings))
    interactions = plural(data.train.nnz, "interaction")
    console.say(f"Fitting item-kNN and the graph filter on {interactions}.")
    knn_settings = KnnSettings(settings.neighbours, settings.popularity_power)
    times, recent = data.times_of(data.train), None
    if times is not None and settings.half_life:
        recent = Popularity.recent(data.train, times, settings.half_life)
    graph_filter = fitted_filter(data.train, settings.rank, backend)
    knn = fitted_knn(data.train, knn_settings, backend)
    return replace(model, blend=Blend(settings, model.embeddings, graph_filter, knn, recent))


def scored(
    model: Recommender, backend: Training, console: Console, ranks: Ranks = ALONE, knn: bool = True
) -> Recommender:
    """The only place where the test set is read."""
    data, blend = model.data, model.blend
    if data.test.nnz == 0:
        return model
    if model.interrupted:
        console.say("Scoring the model so far.")
    users, sample = len(users_with(data.test)), None
    if blend and users > SAMPLED_USERS and users * len(data.items) > SAMPLED_ABOVE:
        sample = SAMPLED_USERS
        console.say(f"Scoring a sample of {sample:,} of the {users:,} test users.")
    evaluator = Evaluator.of_test(data, backend, model.settings["topks"], ranks, sample)
    shown = console if users * len(data.items) >= SHOWS_PROGRESS else SILENT

    scorers: dict[str, Scorer] = {LIGHTGCN: model.embeddings, POPULAR: Popularity.of(data.train)}
    if blend:
        scorers = {name: blend.part(name) for name in blend.names()}
    results: dict[str, Evaluation] = {}
    with shown.progress(len(scorers) * len(evaluator.users), "lists scored") as advance:
        for name in list(scorers):
            results[name] = evaluator.evaluate(scorers.pop(name), advance)

    settings = blend and KnnSettings(blend.settings.neighbours, blend.settings.popularity_power)
    if knn and not blend and not knn_is_affordable(data.train):
        console.say("Item-kNN is left out: too many pairs of items share a user.")
    elif knn and not blend:
        try:
            settings, scorer = tuned_knn(data, backend)
            results[KNN] = evaluator.evaluate(scorer)
        except KeyboardInterrupt:  # the model is worth more than its baseline's score
            console.say("Interrupted: item-kNN is left out.")
            model = replace(model, interrupted=True)
    baseline = None
    if settings and KNN in results:
        baseline = {**settings._asdict(), "metrics": results[KNN].metrics}
    served = results[model.served]
    return replace(
        model,
        metrics=served.metrics,
        baseline=results[POPULAR].metrics,
        knn=baseline,
        parts={name: result.metrics for name, result in results.items()} if blend else {},
        margins={name: served.margin(r) for name, r in results.items() if r is not served},
        sampled_users=sample,
    )


def refitted(model: Recommender, new: Recommender) -> Recommender:
    """What `new` learnt from more pairs, with the run and the scores of `model`."""
    return replace(
        model,
        data=new.data,
        embeddings=new.embeddings,
        blend=new.blend,
        state={},
        first_stage=new.first_stage,
        refit=model.data.summary(),
    )
