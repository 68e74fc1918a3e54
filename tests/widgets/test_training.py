"""The curves and the heading of a run, with no page and a clock that the test sets."""

from types import SimpleNamespace

import pytest
from matplotlib.figure import Figure

from nbkit.display.plots import Plot
from nbkit.widgets import training

CELL = SimpleNamespace(is_a_cell=True)
EPOCHS = [{"loss": 1 / n, "validation": {"recall@20": n / 10}} for n in (1, 2, 3)]


def axes_of(plot):
    figure = Figure()
    plot.draw(figure)
    return figure.axes


def test_the_curves_are_the_runs_numbers_under_their_names():
    loss, recall = axes_of(training.curves_of(EPOCHS, resumed_after=2))

    assert loss.lines[0].get_xydata().tolist() == [[1, 1], [2, 1 / 2], [3, 1 / 3]]
    assert recall.lines[0].get_xydata().tolist() == [[1, 0.1], [2, 0.2], [3, 0.3]]
    assert (loss.get_title(), loss.get_ylabel()) == ("Training loss", "loss")
    assert (recall.get_xlabel(), recall.get_ylabel()) == ("epoch", "recall@20")
    assert (loss.lines[1].get_label(), loss.lines[1].get_xdata()[0]) == ("resumed", 2)


def test_without_validation_there_is_no_empty_plot():
    assert len(axes_of(training.curves_of([{"loss": 0.5}]))) == 1


@pytest.fixture
def page(monkeypatch):
    """Each drawing takes 0.2 s, and the first also imports matplotlib for 5 s."""
    page = SimpleNamespace(now=0.0, drawn_at=[], texts=[])

    def html(plot):
        page.now += 0.2 if page.drawn_at else 5.2
        page.drawn_at.append(page.now)
        return ""

    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: page.now))
    monkeypatch.setattr(training, "is_watched", lambda: True)
    monkeypatch.setattr(training._Output, "draw", lambda _, text, html: page.texts.append(text))
    monkeypatch.setattr(Plot, "html", html)
    return page


def test_the_curves_move_at_once_and_take_a_tenth_of_a_long_run(page):
    with training.watching(CELL, "cpu", "native") as watcher:
        for number in range(1, 2001):
            page.now += 0.05
            watcher.add(number, {"loss": 1.0})

    assert page.drawn_at[2] - page.drawn_at[0] < 1.1
    assert 0.08 < 0.2 * len(page.drawn_at) / page.now < 0.11


@pytest.mark.parametrize(
    ("outcome", "earlier", "heading"),
    [
        ("finished", [], "Trained on cpu (native), ran"),
        ("finished", EPOCHS, "Trained on cpu (native), resumed after 3 epochs"),
        ("interrupted", [], "Interrupted on cpu"),
        ("diverged", [], "Diverged on cpu"),
        (None, [], "Failed on cpu"),
    ],
)
def test_the_heading_says_how_the_run_ended(page, outcome, earlier, heading):
    with training.watching(CELL, "cpu", "native", earlier, bool(earlier)) as watcher:
        watcher.outcome = outcome or watcher.outcome

    assert page.texts[0].startswith(heading)
