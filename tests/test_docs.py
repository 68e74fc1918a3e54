"""The manual's examples run, its commands exist, and its links lead somewhere."""

import ast
import re
import shlex

import numpy as np
import openpyxl
import pytest

import nbkit
from nbkit.commands import COMMANDS, make_parser
from nbkit.vendors import ascend, hsa, nvidia
from nbkit.vendors.tools import UNREADABLE
from support import ROOT, here, in_ipython
from support.dgl_cases import need_dgl

PAGES = [*ROOT.glob("README*.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_all(page):
    """The page's commands, and then its Python. Returns the names that this left."""
    for line in "".join(examples(page, "sh")).splitlines():
        here(*shlex.split(line, comments=True)[1:], *["--epochs", 2] * (" train " in line))
    names = {"nbkit": nbkit}
    for code in examples(page, "python"):
        exec(code, names)
    return names


@pytest.fixture
def shop(tmp_path, monkeypatch, native):
    monkeypatch.chdir(tmp_path)
    pairs = np.random.default_rng(0).integers(40, size=(900, 2))
    rows = [f"{12340 + user},p{item},5,{1700000000 + i}" for i, (user, item) in enumerate(pairs)]
    for name in ("orders.csv", "sales.csv"):
        (tmp_path / name).write_text("\n".join(["user_id,item_id,rating,timestamp", *rows]))
    book = openpyxl.Workbook()
    for row in [("item_id", "name"), *((f"p{item}", f"Product {item}") for item in range(40))]:
        book.active.append(row)
    book.save("products.xlsx")


def test_the_data_page(shop):
    assert run_all("docs/data.md")["data"].item_names[0].startswith("Product ")


def test_the_models_page(shop):
    assert len(run_all("docs/models.md")["model"].recommend("12347")) == 10


def test_the_reference_page(native, capsys):
    names = run_all("docs/reference.md")
    assert names["name"] in capsys.readouterr().out


def test_the_operators_page(native):
    names = run_all("docs/operators.md")
    assert names["out"].shape == names["x"].grad.shape == (3, 4, 16)


def test_the_sampling_page(native):
    names = run_all("docs/sampling.md")
    assert names["h"].shape == (3, 16)


@pytest.mark.slow
def test_the_readmes_cell_and_the_dgl_page(native):
    need_dgl()
    cells = [*examples("README.md", "python"), *examples("docs/dgl.md", "python")]
    lines = "".join(cells).replace('.to("cuda")', '.to("cpu")').splitlines()
    lines = [line for line in lines if line != "%accel install"]  # the suite installs nothing here

    output = in_ipython(*lines, "print('gradient', layer.fc.weight.grad.shape)")

    assert "Top 10 for user reader-0" in output
    assert "gradient torch.Size([32, 16])" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text()
    code = "".join(examples(page, "(?:sh|python)"))
    for line in re.findall(r"^(?:NBKIT_\S+ )?(?:nbkit|%accel) ([^>\n]*)", code, re.MULTILINE):
        assert make_parser("nbkit").parse_args(shlex.split(line, comments=True)).command
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_reference_lists_every_command_option_and_name():
    text = (ROOT / "docs/reference.md").read_text()
    for name in COMMANDS:
        usage = make_parser("nbkit")._subparsers._group_actions[0].choices[name].format_usage()
        assert f"| `{name}" in text
        assert not [o for o in re.findall(r"--[a-z-]+", usage) if f"`{o}" not in text]
    assert not [name for name in nbkit.__all__ if f"`{name}" not in text]


def test_the_errors_page_lists_every_code_and_no_other():
    texts, raised = set(), set()
    for file in ROOT.glob("nbkit/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant):
                texts.add(node.value)
            elif isinstance(node, ast.Call) and node.args:
                makes_one = ast.unparse(node.func) in ("error", "Finding", "KnownError")
                if makes_one and isinstance(node.args[0], ast.Constant):
                    raised.add(node.args[0].value)
    raised |= {code for tool in (ascend, hsa, nvidia) for _, code, _ in tool.FAILURES}
    raised |= {UNREADABLE, "unknown-item", "unknown-user"}
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/errors.md").read_text(), re.MULTILINE)
    listed = set(re.findall(r"`(.*?)`", "".join(cells)))

    assert not raised - listed
    assert not listed - raised - texts
