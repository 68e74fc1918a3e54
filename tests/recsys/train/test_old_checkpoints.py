"""Checkpoints that nbkit 0.1.0 wrote when it was interrupted in its second epoch.

The expected values are where that release ends. They are compared up to rounding, which differs
between processors.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import nbkit

FORMATS = Path(__file__).parents[2] / "formats"
ENDS = {
    "paper": ([0.6884838, 0.6745204, 0.6471971], 3, [-0.1231417, 0.1695281, -0.3246638, 0.2103098]),
    "fast": ([1.6230273, 1.5334952, 1.4648365], 1, [-0.0088595, -0.0517786, 0.0541254, 0.1192408]),
}


@pytest.mark.parametrize("preset", ENDS)
def test_it_resumes_to_where_its_release_would(native, tmp_path, preset):
    out = shutil.copy(FORMATS / f"checkpoint-1-{preset}.nbkit", tmp_path)
    data, (losses, best_epoch, first_row) = nbkit.load_model(out).data, ENDS[preset]

    model = nbkit.train(data, preset=preset, out=out, resume=True, device="cpu", progress=False)

    assert [epoch["loss"] for epoch in model.epochs] == pytest.approx(losses, abs=1e-5)
    np.testing.assert_allclose(model.state["table"][0], first_row, atol=1e-5)
    assert (model.best_epoch, model.interrupted) == (best_epoch, False)
    assert model.settings["init"] == "random"
