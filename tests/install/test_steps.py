"""An install's steps, with pip's log kept apart from them."""

import io
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from nbkit.display.console import Console, Pane
from nbkit.display.message import command, message
from nbkit.display.steps import LOG_PREFIX, Conclusion, Steps, steps_html
from nbkit.install.record import Change
from nbkit.provision import restart


def work(steps):
    steps.begin(1, "Downloading torch")
    steps.log("Collecting <torch>")
    steps.log("Downloading torch.whl", is_news=True)
    steps.begin(2, "Installing")
    steps.log("ERROR: no")


def test_a_terminal_gets_the_steps_and_the_news_which_a_widget_can_fold():
    stream = io.StringIO()
    with Steps(Console(stream), 2) as steps:
        work(steps)

    said = stream.getvalue()
    assert said == "[1/2] Downloading torch\n      | Downloading torch.whl\n[2/2] Installing\n"
    assert re.search("<details>.*torch.whl.*</details>.*Installing", steps_html(said))


def test_a_cell_redraws_one_output_and_opens_only_the_log_that_failed(monkeypatch):
    drawn = []

    class Output:
        def __init__(self, forms, **options):
            drawn.append(forms["text/html"])

        update = __init__

    def fail():
        with Steps(Console(io.StringIO()), 2) as steps:
            work(steps)
            raise KeyboardInterrupt

    monkeypatch.setattr("IPython.display.display", Output)
    monkeypatch.setattr(Console, "is_a_cell", True)
    with pytest.raises(KeyboardInterrupt):
        fail()

    assert ["<progress" in html for html in drawn] == [True, True, True, False]
    assert re.findall("<details( open)?>", drawn[-1]) == ["", " open"]
    assert "Collecting &lt;torch&gt;" in drawn[-1]


@pytest.mark.parametrize("log", ["", f"\n{LOG_PREFIX}Installing torch"])
def test_a_command_in_a_title_is_set_as_a_magic(log):
    pane = Pane()
    Steps(Console(pane)).begin(1, message("Installing (or run {})", command("undo")))

    html = steps_html(pane.getvalue().rstrip() + log)

    assert ">%accel undo</code>" in html
    assert "`" not in html


def test_a_new_setuptools_needs_no_restart_unless_it_was_imported(monkeypatch):
    site = Path("lib/site-packages")
    files = {site / name / "__init__.py" for name in ("_distutils_hack", "setuptools")}
    upgrade = Change("setuptools", "65.5.0", "84.0.0", {}, files)
    modules = {"IPython": None, "_distutils_hack": None}
    monkeypatch.setattr(restart, "sys", SimpleNamespace(modules=modules))
    monkeypatch.setattr(restart, "_stale", set())

    restart.note_changes([upgrade])
    assert restart.restart_advice() is None

    modules["setuptools"] = None
    restart.note_changes([upgrade])
    assert restart.restart_advice() == "Restart the kernel: it still holds the old setuptools."


def test_the_result_comes_last_and_is_set_apart():
    conclusion = Conclusion("Details.", result="Restart <it>.", needs_action=True)
    assert re.fullmatch(r"Details\.\n\n=+\nRestart <it>\.", str(conclusion))
    assert re.search('Details.*role="status".*Restart &lt;it&gt;', conclusion._repr_html_())
