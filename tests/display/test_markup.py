"""A message is written for a terminal, and reads rightly in a notebook too."""

import re
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nbkit
from nbkit.display.message import command, message, option
from nbkit.display.plan import PlanTable
from nbkit.display.report import Callout, Code, Report, Table
from nbkit.errors import Finding, not_installed

MARKUP = "<img src=x onerror=alert(1)>"


class Page(HTMLParser):
    """The text of a report's HTML, by the element that holds it."""

    def __init__(self, *blocks):
        super().__init__()
        self.tags, self.texts = [], {}
        self.feed(Report(*blocks)._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_endtag(self, tag):
        self.tags.append("p")

    def handle_data(self, data):
        self.texts.setdefault(self.tags[-1], []).append(data)


@pytest.mark.parametrize(
    ("magic", "remedy"),
    [(print, "Run `%accel install`."), (None, "Run `%load_ext nbkit` and then `%accel install`.")],
)
def test_an_error_in_a_kernel_names_what_can_be_typed_there(monkeypatch, magic, remedy):
    failure = not_installed("torch")
    assert str(failure).endswith("Run `nbkit install`.")

    shell = SimpleNamespace(kernel=None, find_line_magic=lambda name: magic)
    monkeypatch.setattr("nbkit.display.markup.ipython", lambda: shell)

    assert str(failure).endswith(remedy)
    assert failure._render_traceback_()[-1] == re.sub("`(.*?)`", "\x1b[1m\\1\x1b[0m", remedy)
    assert failure.finding.remedy == "Run `nbkit install`."  # as --json has it


@pytest.mark.parametrize(
    "call",
    [
        lambda data: nbkit.choose_device("gcu"),
        lambda data: nbkit.train(data, device="gcu"),
        lambda data: nbkit.evaluate(
            data, *(torch.ones(n, 1) for n in data.train.shape), device="gcu"
        ),
    ],
    ids=["choose_device", "train", "evaluate"],
)
def test_a_python_call_is_told_of_the_device_keyword(demo, call):
    with pytest.raises(nbkit.NbkitError, match='Use device="'):
        call(demo)


def test_a_finding_has_aligned_evidence_and_its_commands_as_code():
    evidence = {"error": "no `main'\nin a.cpp", "compiler": "g++"}
    remedy = message(
        "Run {} with {}. In a shell, run:\nsource `which env.sh`\nexport A=1",
        command("kernel"),
        option("name", "it's `x`"),
    )

    page = Page(Finding("code", "It failed.", remedy, evidence))

    assert page.texts["code"] == ["%accel kernel", str(option("name", "it's `x`"))]
    assert page.texts["pre"] == [
        "error     no `main'\n          in a.cpp\ncompiler  g++",
        "source `which env.sh`\nexport A=1",
    ]
    assert "`" not in "".join(page.texts["p"])


@given(st.lists(st.sampled_from([MARKUP, "`", "'", '"', "\n", "  ", ":", "&lt;", "x"])))
def test_text_never_becomes_markup(pieces):
    text = "".join(pieces)
    finding, plan = (
        Finding("code", text, text, {text: text}),
        PlanTable(text, [(text, text)], [text]),
    )

    page = Page(text, finding, plan, Code(text), Callout(text), Table(text, [[text]]))

    assert "img" not in page.tags


def test_a_table_and_a_script_are_shown_to_the_letter():
    text = "echo `nbkit install`"

    page = Page(Table(text, [[text]]), Code(text))

    assert page.texts == {"b": [text], "td": [text], "pre": [text]}
