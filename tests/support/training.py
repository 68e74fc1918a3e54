"""Make something happen in the middle of a run."""

import signal
from contextlib import contextmanager

import pytest

from nbkit.recsys.train.trainer import Trainer


@contextmanager
def during_step(number, action):
    """Steps count from 1, and on through a refit."""
    usual, taken = Trainer._backward_and_step, []
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def step(trainer, *arguments):
        taken.append(trainer.steps)
        if len(taken) == number:
            action()
        usual(trainer, *arguments)

    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Trainer, "_backward_and_step", step)
            yield
    finally:
        signal.signal(signal.SIGINT, handler)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def raising(failure):
    def action(*_):
        raise failure

    return action
