"""The widgets without a page: real ipywidgets, commands and models. See also test_browser.py."""

import dataclasses
import re
import sys
from functools import partial
from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbkit
from nbkit.commands import COMMANDS, make_parser, run
from nbkit.display.console import Console
from nbkit.display.plan import PlanTable
from nbkit.display.steps import Steps
from nbkit.errors import error
from nbkit.widgets.completion import completions
from nbkit.widgets.explorer import LONGEST_NAME
from nbkit.widgets.frontend import lacking
from nbkit.widgets.machine import Panel
from support import in_ipython

MARKUP = "<img src=x onerror=alert(1)>"
PARSER = make_parser("%accel")


def panel_with(command=None, devices=()):
    reports = []
    machine = run("%accel", ["info"], reports.append)
    command = command or partial(run, "%accel")
    machine["devices"] = list(devices)
    return Panel(command, machine, reports[0], ["pip", "aliyun"], reports.append)


def installing_by(install):
    """The real commands, but for the one that would change this environment."""

    def command(words, show, log=None):
        changes = words[0] == "install" and "--dry-run" not in words
        return install(words, log) if changes else run("%accel", words, show, log)

    return command


def test_the_panel_shows_the_plan_of_a_machine_that_needs_one(monkeypatch):
    monkeypatch.setattr("nbkit.host.Host.packages", lambda host: {})
    panel = panel_with()

    panel.device.value, panel.index.value = "cpu", "aliyun"

    assert "Plan for cpu" in panel.plan.value
    assert "torch==" in panel.plan.value
    assert "%accel install --device cpu --index aliyun" in panel.plan.value


def test_a_refused_plan_says_why_and_cannot_be_applied():
    panel = panel_with(devices=[{"kind": "gcu", "name": "S60"}])

    panel.device.value = "gcu"
    assert 'role="alert"' in panel.plan.value
    assert panel.button.disabled

    panel.device.value = "cpu"
    assert not panel.button.disabled


@pytest.mark.parametrize(
    ("failure", "shown"),
    [(error("install-failed", MARKUP, "Try again."), MARKUP), (KeyboardInterrupt(), "Interrupted")],
)
def test_the_log_is_live_and_a_failure_leaves_the_button_usable(failure, shown):
    meanwhile = []

    def install(words, log):
        Console(log).show(PlanTable("cpu", [("torch==9", "it is newer")], []))
        steps = Steps(Console(log), total=2)
        steps.begin(1, "Downloading")
        steps.log(MARKUP, is_news=True)
        meanwhile.extend([panel.log.value, panel.button.disabled])
        raise failure

    panel = panel_with(installing_by(install))
    panel.button.click()

    live, was_disabled = meanwhile
    assert was_disabled
    assert all(
        part in live for part in ("<details>", escape(MARKUP), '<progress value="0" max="2"')
    )
    assert "<details open>" in panel.log.value
    assert "<progress" not in panel.log.value
    assert "torch==9" in panel.plan.value
    assert "torch==9" not in panel.log.value
    assert escape(shown) in panel.outcome.value
    assert MARKUP not in panel.log.value + panel.outcome.value
    assert not panel.button.disabled


@pytest.mark.parametrize(
    ("versions", "in_colab", "expected"),
    [
        ({}, False, "ipywidgets"),
        ({"ipywidgets": 8, "jupyterlab_widgets": 3}, False, None),
        ({"ipywidgets": 7, "jupyterlab_widgets": 1}, False, None),
        ({"ipywidgets": 7, "jupyterlab_widgets": 3}, False, "jupyterlab_widgets<2"),
        ({"ipywidgets": 7, "jupyterlab_widgets": 3}, True, None),
    ],
)
def test_a_page_that_cannot_draw_widgets_is_told_why(monkeypatch, versions, in_colab, expected):
    monkeypatch.setattr("nbkit.widgets.frontend._major", versions.get)
    monkeypatch.setenv("JPY_SESSION_NAME", "01_install.ipynb")
    if in_colab:
        monkeypatch.setitem(sys.modules, "google.colab", sys)

    assert lacking() == expected


@pytest.fixture(scope="module")
def model(native, demo):
    names = [f"{MARKUP} {name}" for name in demo.item_names]
    data = dataclasses.replace(demo, item_names=names)
    return nbkit.train(data, preset="fast", epochs=3, patience=5, knn=False, progress=False)


def test_the_explorer_gives_the_models_own_list_and_reasons(model):
    history, top = model.explore("reader-3").report().blocks

    has = (model.data.train + model.data.validation)[3].indices
    assert history.title == f"History of user reader-3: 10 of {len(has)} items"
    assert len(set(history.rows)) == min(len(has), 10)
    assert {item for item, _ in history.rows} <= {model.data.items[item] for item in has}
    assert {reason for *_, reason in top.rows} <= {": ".join(row) for row in history.rows}
    assert [(rank, item, why.partition(": ")[0]) for rank, item, _, why in top.rows] == [
        (rank, entry.item, model.explain("reader-3", entry.item)[0].item)
        for rank, entry in enumerate(model.recommend("reader-3"), 1)
    ]


def test_names_and_typed_ids_stay_text_in_the_explorer(model):
    choices, answer = model.explore().controls()
    assert escape(MARKUP) in answer.value
    assert MARKUP not in answer.value

    choices.children[0].value = MARKUP
    assert "There is no user" in answer.value
    assert MARKUP not in answer.value


def test_a_long_name_keeps_both_ends_in_the_explorer(model):
    names = [f"Cable {'very ' * 40}long, size {n}" for n in range(len(model.data.items))]
    data = dataclasses.replace(model.data, item_names=names)

    _, top = dataclasses.replace(model, data=data).explore().report().blocks

    for _, item, name, _ in top.rows:
        assert len(name) == LONGEST_NAME
        assert re.fullmatch(f"Cable .*….* size {data.items.index(item)}", name)


def test_exploring_an_unknown_user_fails_at_once(model):
    with pytest.raises(nbkit.NbkitError, match="no user 'nobody'"):
        model.explore("nobody")


def test_a_user_with_no_history_is_told_that_the_list_is_only_popular(model):
    train = model.data.train.copy()
    train.data[: train.indptr[1]] = 0
    train.eliminate_zeros()
    data = dataclasses.replace(model.data, train=train, validation=None)

    text = repr(dataclasses.replace(model, data=data).explore())

    assert "History of user reader-0: 0 items" in text
    assert text.count("its popularity") == 10


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("%accel ", [*COMMANDS, "help"]),
        ("%accel help in", ["info", "install"]),
        ("%accel install --dry", ["--dry-run"]),
        ("%accel install --dry-run --tor", ["--torch"]),
        ("%accel train --preset ", ["paper", "fast", "best"]),
        ("%accel train --no-re", ["--no-refit"]),
        ("%accel recommend --on", ["--only"]),
        ("%accel install --dgl-a", ["--dgl-autoload"]),
        ("%accel run --device n", ["npu"]),
        ("%accel check --device c", ["cpu", "cuda"]),
        ("%%accel build --no", ["--no-run"]),
        ("%accel train --out ", []),  # so IPython offers files
        ("%accel data sal", []),
        ("%accel slurm -- python --", []),
        ("%accel nonsense --", []),
    ],
)
def test_completion(line, expected):
    assert completions(PARSER, line, {"--device": ["cpu", "cuda", "npu"]}) == expected


@given(st.lists(st.sampled_from([*COMMANDS, "help", "--device", "--", "-", "'", ""]) | st.text()))
def test_a_completion_always_continues_what_was_typed(words):
    line = " ".join(["%accel", *words])
    begun = "" if line[-1].isspace() or not words else line.split()[-1]

    assert all(word.startswith(begun) for word in completions(PARSER, line, {}))


def test_help_and_completion_in_a_terminal_import_no_torch():
    complete = "print(get_ipython().complete('r', '%accel check --device r', 23)[1])"
    output = in_ipython("%accel?", "%accel help train", "%accel", complete)

    assert all(module.__doc__ in output for module in COMMANDS.values())
    assert "--preset" in output
    assert "This machine" in output
    assert "['rocm']" in output
    assert "False" not in output.split("success")[-1]
    assert "imported []" in output
