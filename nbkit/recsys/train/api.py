"""The run behind `nbkit.train` and the command: check, read, go through the stages, save."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbkit.backends.chooser import backend_for
from nbkit.backends.devices import choose_device
from nbkit.backends.families.training import Training
from nbkit.display.console import Console, console_for
from nbkit.display.message import command, message, option
from nbkit.display.report import plural
from nbkit.errors import error
from nbkit.keywords import keyword_errors
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.data.loading import load
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.splits import hold_out
from nbkit.recsys.options import taking
from nbkit.recsys.serve import origins
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.serve.saving import reserved
from nbkit.recsys.train import launcher, memory, notebook, resuming
from nbkit.recsys.train.checkpoints import Checkpoints
from nbkit.recsys.train.config import KEYWORDS, OPTIONS, Run, Settings, settings_for
from nbkit.recsys.train.loop import Callback
from nbkit.recsys.train.signals import deferred
from nbkit.recsys.train.stages import Stages


@taking({**OPTIONS, **Reading.declared()})
def train(
    dataset: object = "demo",
    *,
    device: str | torch.device = "auto",
    progress: bool = True,
    callback: Callback | None = None,
    **options: Any,
) -> Recommender:
    """Train LightGCN, evaluate it and refit it. An interrupt returns the model so far.

    A hyperparameter left at None is the preset's, or that of the run that is resumed.

    dataset: a `Dataset`, or a source for `load_dataset`
    device: auto, cpu, cuda, cuda:1 and so on
    progress: whether to print and draw the progress
    callback: called after each epoch with its number and a dict of "loss", "seconds" and,
        if there is a validation set, its metrics as "validation"
    """
    inspect.signature(train).bind(dataset, **options)  # a misspelt keyword raises TypeError
    if not (callback is None or callable(callback)):
        summary = f"callback cannot be {callback!r}."
        raise error("bad-option", summary, "It must be a function of (epoch, entry).")

    with keyword_errors(KEYWORDS):
        given, run = Settings.given_in(options), Run(**Run.given_in(options))
        reading, console = Reading(**Reading.given_in(options)), console_for(progress)
        return run_training(dataset, reading, given, run, str(device), console, callback)[0]


def run_training(
    source: object,
    reading: Reading,
    given: Mapping[str, Any],
    run: Run,
    device: str,
    console: Console,
    callback: Callback | None = None,
) -> tuple[Recommender, Path | None]:
    """The model, and the file that holds it. What can be refused is, before the slow work."""
    notebook.stop_if_interrupted()
    settings = settings_for(run.preset, given)
    place = choose_device(device)
    size = launcher.world_size(run, place)
    with reserved(run.out):
        checkpoints = Checkpoints(run, console)
        if earlier := checkpoints.earlier():
            settings = resuming.settings_of(earlier, run.preset, given)
            run = replace(run, patience=resuming.patience_of(earlier, run.patience))
        data = load(source, console, reading)
        if (notes := list(map(run.worded, data.notes))) != list(data.notes):
            data = replace(data, notes=notes)
        if run.out:
            origins.check_not_among(run.out, origins.fingerprints(data))
        if earlier:
            data = resuming.as_it_was_split(data, earlier)
            held_out = resuming.held_validation_out(earlier, data)
            first_data = _with_validation(data) if held_out else data
            resuming.check_same_data(earlier, first_data)
            if resuming.has_nothing_left(earlier, settings, run.patience):
                console.say(f"The run in {run.out} has finished already.")
                return earlier, run.out
            earlier = resuming.at_first_stage(earlier)
        else:
            first_data = _with_validation(data) if run.patience or settings.blend else data
            sizes = first_data.train.nnz, len(data.items)
            settings = settings_for(run.preset, given, *sizes, data.benchmark)
        _check_settings(first_data, settings, run, size)
        backend = _backend(first_data, settings, place, console, size, run.torchrun)

        model = None
        explaining = memory.naming_the_setting(data, settings, place, size)
        try:
            with explaining, launcher.launch(run, place, console) as ranks:
                stages = Stages(settings, run, backend, ranks, console)
                for latest in stages.models(data, first_data, earlier, checkpoints, callback):
                    model = latest
        except KeyboardInterrupt:
            if model is None:
                raise
            return _conclude(model, run, checkpoints, console, stopped=True)
        assert model is not None
        return _conclude(model, run, checkpoints, console, stopped=False)


def _conclude(
    model: Recommender, run: Run, checkpoints: Checkpoints, console: Console, stopped: bool
) -> tuple[Recommender, Path | None]:
    """Save the model and hand it over, however often Ctrl-C is pressed meanwhile."""
    with deferred(fatal_too=run.out is not None) as requests:
        newly_stopped = stopped and not model.interrupted
        if newly_stopped:
            model = replace(model, interrupted=True)
        checkpoints.save(model, last=True)
        if newly_stopped:
            console.say("Interrupted. The model is that of the last stage that finished.")
            checkpoints.say_how_to_resume()
        if checkpoints.written:
            console.say(f"Saved {checkpoints.written}.")
            if lacks := _what_it_lacks(model):
                console.say(run.worded(lacks))
        if requests:
            model = replace(model, interrupted=True)
        if model.interrupted:
            notebook.note_interrupt(model, console)
        return model, checkpoints.written


def prepare(
    dataset: object, settings: Settings, device: str, console: Console
) -> tuple[Dataset, Training]:
    """What a trainer needs, for those who drive it themselves."""
    place = choose_device(device)
    data = load(dataset, console)
    return data, _backend(data, settings, place, console)


def _with_validation(data: Dataset) -> Dataset:
    """With a tenth of train held out, unless it has a validation set or too few pairs for one."""
    if data.validation is not None:
        return data
    kept, held = hold_out(data.train, 0.1, seed=0)
    if held.nnz == 0:
        return data
    note = f"Held {plural(held.nnz, 'training interaction')} out for validation."
    return replace(data, train=kept, validation=held, notes=(*data.notes, note))


def _check_settings(data: Dataset, settings: Settings, run: Run, ranks: int) -> None:
    if run.patience and data.validation is None:
        summary = f"{data.name} has too few interactions to hold any out for early stopping."
        raise error("bad-option", summary, message("Leave out {}.", option("patience")))
    if ranks > settings.recdim:
        summary = f"{ranks} ranks cannot share {plural(settings.recdim, 'column')}."
        remedy = message("Use fewer ranks, or raise {}.", option("recdim"))
        raise error("bad-option", summary, remedy)


def _backend(
    data: Dataset,
    settings: Settings,
    place: torch.device,
    console: Console,
    ranks: int = 1,
    torchrun: bool = False,
) -> Training:
    console.say(f"dataset: {data!r}")
    degrees = np.diff(data.train.indptr)
    full = np.flatnonzero(degrees == len(data.items))
    if len(full) == np.count_nonzero(degrees):
        raise error(
            "no-data",
            f"There is nothing to learn from {data.name}: no user has one item and lacks another.",
            message("{} shows how it was read.", command("data")),
        )
    if len(full) and (settings.loss == "bpr" or settings.sampling == "user"):
        console.say(
            f"  Not sampled, having every item and so no negative: {plural(len(full), 'user')}, "
            f"such as {data.users[full[0]]}."
        )
    memory.check_fits(data, settings, place, ranks, torchrun)

    backend = backend_for(place, console=console)
    backend.will_run("softmax_loss" if settings.loss == "softmax" else "bpr_loss")
    name = f" ({torch.cuda.get_device_name(place)})" if place.type == "cuda" else ""
    threads = f" ({plural(torch.get_num_threads(), 'thread')})" if place.type == "cpu" else ""
    console.say(f"device: {place}{name}")
    console.say(f"backend: {backend.name}{threads}")
    return backend


def _what_it_lacks(model: Recommender) -> str:
    users, items, pairs = model.data.gained_by_refit()
    if not pairs:
        return ""
    ids = ", ".join(plural(n, noun) for n, noun in ((users, "user"), (items, "item")) if n)
    counts = " and ".join(filter(None, [ids, plural(pairs, "interaction")]))
    lacks = f"The model lacks {counts}, which were held out to evaluate it."
    advice = message("\nAdd {} to learn from them too.", option("refit", True))
    return lacks if model.settings["refit"] else lacks + advice
