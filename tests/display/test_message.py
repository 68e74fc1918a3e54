"""Options and commands are fields of a message, and are spelt for whoever reads it."""

import ast
import json
import pickle
import re
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit.commands import COMMANDS
from nbkit.display.console import Console, Pane
from nbkit.display.message import (
    Command,
    Option,
    command,
    excerpt,
    filled,
    joined,
    message,
    option,
    with_keywords,
    with_magics,
)
from nbkit.display.report import Callout, Report
from nbkit.display.steps import Conclusion
from nbkit.errors import FallbackWarning, Finding, NbkitError, fall_back
from support import ROOT

FINDING = Finding(
    "code",
    message("{} failed.", option("split", "time")),
    message("Run {}.", command("undo")),
    {"error": "see `nbkit install`"},
)
PIECES = st.lists(st.text(max_size=4) | st.sampled_from([command("undo"), option("lr", 0.5)]))


def source_trees():
    for path in (ROOT / "nbkit").rglob("*.py"):
        yield path.relative_to(ROOT), ast.parse(path.read_text())


@pytest.mark.parametrize(
    ("name", "value", "in_a_shell", "in_python"),
    [
        ("user_column", None, "--user-column", "user_column="),
        ("user_column", 'a "b"', "--user-column 'a \"b\"'", r'user_column="a \"b\""'),
        ("lr", 0.001, "--lr 0.001", "lr=0.001"),
        ("knn", True, "--knn", "knn=True"),
        ("knn", False, "--no-knn", "knn=False"),
    ],
)
def test_an_option_is_a_flag_or_a_keyword(name, value, in_a_shell, in_python):
    assert option(name, value) == with_keywords(option(name, value), ["other"]) == in_a_shell
    assert with_keywords(option(name, value), [name]) == in_python


@pytest.mark.parametrize(
    ("program", "arguments", "in_a_notebook"),
    [
        ("nbkit", "slurm --submit -- nbkit check", "%accel slurm --submit -- nbkit check"),
        ("nbkit", "info --json > machine.json", "nbkit info --json > machine.json"),
        ("pip", 'install "numpy<2"', '%pip install "numpy<2"'),
        ("pip", "uninstall dgl", "%pip uninstall -y dgl"),
        ("conda", "install libstdcxx-ng", "%conda install libstdcxx-ng"),
        ("uv", "pip install pip", "uv pip install pip"),
    ],
)
def test_a_command_becomes_its_magic(program, arguments, in_a_notebook):
    assert command(arguments, program) == f"`{program} {arguments}`"
    assert with_magics(command(arguments, program)) == f"`{in_a_notebook}`"


def test_the_extension_is_loaded_once_before_the_first_magic_that_needs_it():
    text = joined(", ", [command("check", "pip"), command("install"), command("undo")])

    spelt = with_magics(with_magics(text, is_loaded=False), is_loaded=False)

    assert spelt == "`%pip check`, `%load_ext nbkit` and then `%accel install`, `%accel undo`"


def test_text_that_only_looks_like_a_field_is_never_respelt():
    text = message("There is no user {}.", "`nbkit install` --lr {0}")

    assert with_magics(with_keywords(text, ["lr"])) == "There is no user `nbkit install` --lr {0}."


def test_a_template_is_filled_in_its_commands_too():
    text = filled("For {name}, run " + command("install {name}", "pip"), {"name": "dgl"})

    assert with_magics(text) == "For dgl, run `%pip install dgl`"


@given(PIECES, st.integers(0, 40), st.integers(0, 40))
def test_an_excerpt_reads_as_the_slice(pieces, start, stop):
    text = joined("", pieces)

    assert excerpt(text, start, stop) == "".join(pieces)[start:stop]
    assert excerpt(text, 0, len(text)).parts == text.parts


@pytest.mark.parametrize(
    "carried",
    [
        lambda finding: Finding.unpack(json.loads(json.dumps(finding.pack()))),
        lambda finding: pickle.loads(pickle.dumps(NbkitError(finding))).finding,
    ],
    ids=["json", "pickle"],
)
def test_a_finding_keeps_its_fields_on_the_way_from_another_process(carried):
    finding = carried(FINDING)

    assert finding == FINDING
    assert (finding.options, finding.commands) == ([Option("split", "time")], [Command("undo")])


def test_the_documented_json_has_only_text():
    record = json.loads(json.dumps(asdict(FINDING)))

    assert record == {
        "code": "code",
        "summary": "--split time failed.",
        "remedy": "Run `nbkit undo`.",
        "evidence": {"error": "see `nbkit install`"},
    }
    assert Finding.unpack(record) == FINDING


def test_a_fallback_keeps_the_fields_whether_it_is_announced_or_refused(monkeypatch):
    monkeypatch.setattr("nbkit.errors._announced", [])
    monkeypatch.setenv("NBKIT_STRICT", "0")
    with pytest.warns(FallbackWarning) as caught:
        fall_back(FINDING, "Going on.")
    monkeypatch.setenv("NBKIT_STRICT", "1")
    with pytest.raises(NbkitError) as refused:
        fall_back(FINDING, "Going on.")

    for finding in (caught[0].message.args[0], refused.value.finding):
        assert (finding.options, finding.commands) == (FINDING.options, FINDING.commands)


def test_reports_and_widgets_show_the_magic():
    remedy, pane = FINDING.remedy, Pane()
    Console(pane).say(remedy)

    assert pane.getvalue() == "Run `%accel undo`.\n"
    for report in (
        *map(Report, (remedy, FINDING, Callout(remedy))),
        Conclusion(result=remedy, needs_action=True),
    ):
        assert ">%accel undo</code>" in report._repr_html_()
        assert "`nbkit undo`" in str(report)


def test_every_command_that_a_message_names_exists():
    named = set()
    for _, tree in source_trees():
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "command":
                first = call.args[0]
                first = first.values[0] if isinstance(first, ast.JoinedStr) else first
                if len(call.args) == 1 and not call.keywords and isinstance(first, ast.Constant):
                    named.add(first.value.split()[0])

    assert {"install", "undo"} <= named <= {*COMMANDS, "help"}


def text_of(node):
    return str(node.value) if isinstance(node, ast.Constant) else ""


def test_no_string_spells_a_command_that_should_be_a_field():
    """Documentation is exempt: docstrings, --help, and the comment in a job's script."""
    spelt = []
    for path, tree in source_trees():
        exempt = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr):
                exempt.add(node.value)
            elif isinstance(node, ast.FunctionDef) and node.name.startswith("add_"):
                exempt.update(ast.walk(node))
            elif node not in exempt and re.search(r"(?m)^(?!#).*`nbkit ", text_of(node)):
                spelt.append(f"{path}:{node.lineno}")

    assert not spelt
