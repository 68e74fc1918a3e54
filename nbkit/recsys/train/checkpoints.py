"""The saves of a run. `serve/saving.py` has the rules for what they may replace."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from nbkit.display.console import Console
from nbkit.display.message import message
from nbkit.errors import NbkitError, fall_back
from nbkit.recsys.serve import model_file
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.serve.saving import Destination
from nbkit.recsys.train.config import RESUME, Run


class Checkpoints:
    def __init__(self, run: Run, console: Console) -> None:
        """Refuses an --out that must not be written."""
        self._run, self._console = run, console
        self._destination = Destination(run.out, console) if run.out else None
        self.written: Path | None = None  # by the latest save, if that succeeded
        self.resumed_from: Path | None = None

    def earlier(self) -> Recommender | None:
        """The saved run that this one continues."""
        run, destination = self._run, self._destination
        if destination is None:
            return None
        if not run.resume:
            if destination.holds_a_model:
                notice = "The model in {} is replaced once this run finishes; {} would continue it."
                self._console.say(run.worded(message(notice, run.out, RESUME)))
            return None
        self.resumed_from = destination.resume()
        if self.resumed_from is None:  # so that one command serves a job's start and its restarts
            self._console.say(f"There is no {run.out} to resume yet, so a new run starts.")
            return None
        if self.resumed_from != run.out:
            self._console.say(f"{self.resumed_from} holds an unfinished run for {run.out}.")
        return model_file.load(self.resumed_from, Recommender)

    def save(self, model: Recommender, last: bool = False) -> None:
        """A full disk must not end a run, so only a command's `last` save raises."""
        if self._destination is None:
            return
        if model.interrupted and not (model.state or model.first_stage):  # in mid-step
            return
        self.written = None
        try:
            saved = model if last else replace(model, interrupted=True)
            self.written = self._destination.write(saved)
        except NbkitError as failure:
            if last and self._run.is_command:
                raise
            instead = "`model.save(path)` can still save the model." if last else "The run goes on."
            fall_back(failure.finding, instead)

    def say_how_to_resume(self) -> None:
        if self.written is None:
            return
        if self.written != self._run.out:
            self._console.say(f"{self._run.out} still holds the earlier model.")
        advice = message("Add {} to continue from {}.", RESUME, self.written)
        self._console.say(self._run.worded(advice))
