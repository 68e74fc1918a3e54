"""A trainer stopped between any two steps goes on, in another, bitwise identically."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nbkit.backends import locality
from nbkit.recsys.train import initialization
from nbkit.recsys.train import trainer as trainer_module
from nbkit.recsys.train.config import LOSSES, SAMPLINGS, Settings
from nbkit.recsys.train.initialization import initial_table
from nbkit.recsys.train.losses import trainer_for


class Stop(Exception):
    pass


@settings(max_examples=min(12, settings().max_examples))
@given(
    loss=st.sampled_from(list(LOSSES)),
    sampling=st.sampled_from(SAMPLINGS),
    stop=st.integers(1, 10),
    reordered=st.booleans(),
)
def test_a_run_resumes_bitwise_identically(demo, native, loss, sampling, stop, reordered):
    chosen = Settings(loss=loss, sampling=sampling, batch=4096, recdim=8, negatives=32)
    whole, broken = (trainer_for(demo, chosen, native) for _ in range(2))
    expected, losses = [whole.epoch() for _ in range(2)], []

    def after_step():
        if broken.steps == stop:
            raise Stop

    with suppress(Stop):
        while True:
            losses.append(broken.epoch(after_step))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(locality, "cache_bytes", lambda _: 0 if reordered else 2**30)
        patch.setattr(trainer_module, "SAMPLED_AT_ONCE", 2 * 4096)
        patch.setattr(initialization, "MOVED_AT_ONCE", 1000)
        resumed = trainer_for(demo, chosen, native)
        resumed.restore(broken.state())
        for trainer in (resumed, broken):
            assert losses + [trainer.epoch() for _ in range(2 - len(losses))] == expected
            np.testing.assert_equal(trainer.state(), whole.state())


@given(recdim=st.integers(1, 20), at_once=st.integers(1, 5000))
def test_a_table_drawn_in_blocks_is_the_readable_models(demo, reference, recdim, at_once):
    chosen = Settings(recdim=recdim, layer=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(initialization, "MOVED_AT_ONCE", at_once)
        table = trainer_for(demo, chosen, reference).table()
    generator = torch.Generator().manual_seed(chosen.seed)
    assert torch.equal(table, torch.empty_like(table).normal_(std=0.1, generator=generator))
    assert torch.equal(table, initial_table(demo, chosen))


@pytest.mark.parametrize(
    "damage",
    [
        {"variance": np.zeros((3, 64), np.float32)},
        {"steps": np.array([-1])},
        {"drawn": np.array([5])},
        {"losses": np.zeros(1000, np.float32)},
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(demo, native, damage):
    trainer = trainer_for(demo, Settings(), native)
    first = trainer.state()
    trainer.epoch()
    before = trainer.state()

    with pytest.raises(ValueError, match="the state's"):
        trainer.restore({**first, **damage})

    np.testing.assert_equal(trainer.state(), before)
