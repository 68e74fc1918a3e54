"""Use a saved model: lists for users and baskets, similar items, reasons and exports."""

from __future__ import annotations

import argparse
from itertools import combinations, compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbkit.commands.options import Result
from nbkit.display.console import Console
from nbkit.display.message import command, joined, message, option
from nbkit.display.report import Report, Table, plural
from nbkit.errors import error
from nbkit.files import is_same_file, path_of

if TYPE_CHECKING:
    from nbkit.recsys.serve.recommender import Recommender
    from nbkit.recsys.serve.results import Recommendations


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", type=path_of, metavar="MODEL", help="the file from `train --out`"
    )
    group = parser.add_argument_group("one question (with none, the model is described)")
    question = group.add_mutually_exclusive_group()
    question.add_argument("--user", metavar="ID", help="the best items for this user")
    question.add_argument("--all", action="store_true", help="the best items for every user")
    question.add_argument(
        "--basket", nargs="*", action="extend", metavar="ITEM", help="for someone new with these"
    )
    question.add_argument("--popular", action="store_true", help="for someone with no history")
    question.add_argument("--similar", metavar="ITEM", help="the items most like this one")
    parser.add_argument(
        "--why", metavar="ITEM", help="which items of --user or --basket add most to its score"
    )
    parser.add_argument("-k", "--top", type=int, default=10, metavar="K", help="(default: 10)")
    parser.add_argument("--keep-seen", action="store_true", help="also offer what the user has")
    for name, what in (("--only", "offer only these items"), ("--exclude", "never offer these")):
        parser.add_argument(
            name, nargs="+", action="extend", metavar="ITEM", help=f"{what}: IDs, or a file of IDs"
        )
    parser.add_argument(
        "--out", type=path_of, metavar="FILE", help="write the lists to .csv, .tsv or .jsonl"
    )
    parser.add_argument(
        "--vectors",
        type=path_of,
        metavar="FILE",
        help="write the embeddings, also to .npz",
    )


def run(options: argparse.Namespace, console: Console) -> Result:
    _check(options)

    from nbkit.recsys.serve import export, model_file
    from nbkit.recsys.serve.item_lists import allowed_items, id_or_file
    from nbkit.recsys.serve.recommender import Recommender
    from nbkit.recsys.serve.results import Ids

    model = model_file.load(options.model, Recommender)
    ids = Ids.of_items(model.data)
    only, exclude = (
        words and [id_or_file(ids, word) for word in words]
        for words in (options.only, options.exclude)
    )
    allowed = allowed_items(ids, only, exclude)  # read once: a file may be a pipe
    if options.out:  # check both files before writing either
        export.check_target(options.out, "lists", model, allowed.files)
    if options.vectors:
        export.check_target(options.vectors, "embeddings", model, allowed.files)
    offered = None if allowed.items is None else list(compress(model.data.items, allowed.items))

    lists = {}
    if options.all and options.out:  # streamed, never held whole
        model.export_lists(options.out, options.top, keep_seen=options.keep_seen, only=offered)
    else:
        lists = _answers(model, options, offered)
        if options.out:
            export.write_lists(options.out, model, lists.items())
    if options.vectors:
        model.export_vectors(options.vectors)
    written = [str(path) for path in (options.out, options.vectors) if path]

    summary: dict[str, Any] = {
        "model": model.summary(),
        "lists": [
            {"user": user, "kind": found.kind, "items": [entry._asdict() for entry in found]}
            for user, found in lists.items()
        ],
        "notes": [*allowed.notes, *(note for found in lists.values() for note in found.notes)],
        "written": written,
    }
    blocks = [block for found in lists.values() for block in found.report().blocks]
    blocks += [*allowed.notes, *(f"Wrote {path}." for path in written)]
    return summary, Report(*blocks) if blocks else _description(model, options.model)


def _check(options: argparse.Namespace) -> None:
    has_history = options.user is not None or options.basket is not None
    if options.model is None:
        raise error(
            "bad-option",
            "No model file was given.",
            message(
                "Name it first, as in {}. {} writes it.",
                command("recommend shop.nbkit --user ID"),
                command("train --out shop.nbkit"),
            ),
        )
    if options.why is not None and not has_history:
        remedy = message("Add {} or {}.", option("user", "ID"), option("basket", "ITEM"))
        raise error("bad-option", option("why") + " needs a history.", remedy)
    has_list = has_history or options.all or options.popular or options.similar is not None
    if (options.only or options.exclude) and (not has_list or options.why is not None):
        questions = joined(", ", map(option, ("user", "all", "basket", "popular", "similar")))
        raise error(
            "bad-option",
            message(
                "{} and {} have no recommendations to filter.", option("only"), option("exclude")
            ),
            message("Use them with one of {}, and without {}.", questions, option("why")),
        )
    if options.out and not has_list:
        remedy = message("Add {}, or another question.", option("all"))
        raise error("bad-option", option("out") + " has no list to write.", remedy)
    paths = [path for path in (options.model, options.out, options.vectors) if path]
    if any(is_same_file(*pair) for pair in combinations(paths, 2)):
        raise error(
            "bad-option",
            message(
                "The model, {} and {} must be different files.", option("out"), option("vectors")
            ),
            "Give each a name of its own.",
        )


def _answers(
    model: Recommender, options: argparse.Namespace, only: list[str] | None
) -> dict[str | None, Recommendations]:
    """By user; a list that is for nobody in the data stands under None."""
    user, k, keep_seen = options.user, options.top, options.keep_seen
    if options.why is not None:
        return {user: model.explain(options.basket if user is None else user, options.why, k)}
    if user is not None:
        return {user: model.recommend(user, k, keep_seen=keep_seen, only=only)}
    if options.all:
        return dict(model.recommend_all(k, keep_seen=keep_seen, only=only).items())
    if options.basket is not None:
        return {None: model.recommend_for_basket(options.basket, k, keep_seen=keep_seen, only=only)}
    if options.similar is not None:
        return {None: model.similar(options.similar, k, only=only)}
    return {None: model.popular(k, only=only)} if options.popular else {}


def _description(model: Recommender, path: Path) -> Report:
    rows = [("data", repr(model.data).split("\n")[0])]
    if model.settings:
        rows.append(("trained", f"{plural(len(model.epochs), 'epoch')} on {model.device}"))
        rows.append(("settings", ", ".join(f"{k} {value}" for k, value in model.settings.items())))
    hint = message("For a list, add a question such as {}.", option("user", model.data.users[0]))
    return Report(Table(str(path), rows), *model.report().blocks, hint)
