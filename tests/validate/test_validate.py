"""`nbkit validate` at small size: on the CPU through its notebook, and on the mock GPUs."""

import json

import nbformat
import papermill
import pytest
import torch

from nbkit import NbkitError, dgl_bridge, ops
from nbkit.display.report import Table
from nbkit.host import Host, Outcome
from nbkit.validate import layers, runner, timings
from nbkit.validate.markdown import markdown_of
from nbkit.validate.stage import FAILED, PASSED, Job, Verdict, within
from support import ROOT, here, mock_cuda, nbkit_command, need, shell
from support.dgl_cases import need_dgl

OPTIONS = "--small --minutes 120"  # no test may depend on the machine's load


def results_in(report):
    headings = [line[3:] for line in report.read_text().splitlines() if line.startswith("## ")]
    return dict(heading.split(": ") for heading in headings)


def markdown_in(cell):
    return "".join(output.get("data", {}).get("text/markdown", "") for output in cell.outputs)


def all_passed_but(*skipped):
    return {name: "skipped" if name in skipped else "passed" for name in runner.SHARES}


@pytest.mark.slow
def test_the_notebook_validates_the_cpu(native, tmp_path, monkeypatch):
    need_dgl()
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    parameters = {"device": "cpu", "options": OPTIONS, "report": "my report.md"}

    done = papermill.execute_notebook(
        ROOT / "notebooks/08_validate.ipynb", None, parameters, cwd=tmp_path, progress_bar=False
    )

    assert results_in(tmp_path / "my report.md") == all_passed_but("CUDA graph", "sanitizer")
    shown = markdown_in(done.cells[-1])
    assert all(peer in shown for peer in ("torch-csr", "tuned-torch", "authors-coo", "| dgl |"))


@pytest.mark.slow
def test_the_notebook_shows_the_report_of_a_run_that_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    parameters = {"device": "cpu", "options": "--minutes 0.00001"}
    source, result = ROOT / "notebooks/08_validate.ipynb", tmp_path / "result.ipynb"

    with pytest.raises(papermill.PapermillExecutionError, match="validation of cpu failed"):
        papermill.execute_notebook(source, result, parameters, cwd=tmp_path, progress_bar=False)

    assert "## float32 kernels: TIMED OUT" in markdown_in(nbformat.read(result, 4).cells[-1])


@pytest.mark.slow
def test_make_validate_on_the_second_mock_gpu(tmp_path):
    need_dgl()
    report = tmp_path / "report.md"
    words = f"VALIDATE_OPTIONS={OPTIONS} --out {report}", "DEVICE=cuda:1"
    command = shell(need("make"), "-sn", "validate", *words, cwd=ROOT).stdout.splitlines()[-1]

    done = nbkit_command(*command.split()[1:], **mock_cuda())

    assert done.returncode == 0, done.stderr
    assert results_in(report) == all_passed_but("CUDA graph", "several ranks")
    assert "on native-cuda" in report.read_text()
    assert "Not timed: cusparse" in report.read_text()


def test_it_goes_on_after_a_crash_and_a_hang_within_the_time_limit(tmp_path, monkeypatch):
    limits, passed = [], json.dumps(Verdict(PASSED, "").pack())
    endings = iter([Outcome(-11, "| <b>"), Outcome(None, "")])

    def call(host, function, seconds, *_, **arguments):
        limits.append(seconds)
        return next(endings, Outcome(0, f"nbkit-answer {passed}"))

    monkeypatch.setattr(Host, "call", call)
    with pytest.raises(NbkitError, match=r"(?s)killed by signal 11.*raise --minutes"):
        here("validate", "--device", "cpu", "--out", tmp_path / "report.md")

    results = list(results_in(tmp_path / "report.md").values())
    assert results == ["FAILED", "TIMED OUT", *["passed"] * 7]
    assert max(limits) <= 8 * 60


def test_another_file_is_not_overwritten(tmp_path):
    (tmp_path / "notes.md").write_text("# My notes")

    with pytest.raises(NbkitError, match="not a validation report"):
        here("validate", "--device", "cpu", "--out", tmp_path / "notes.md")

    assert (tmp_path / "notes.md").read_text() == "# My notes"


@pytest.mark.slow
def test_the_timings_leave_out_what_does_not_fit(native, monkeypatch):
    monkeypatch.setattr(timings, "free_memory", lambda device: 2000)

    verdict = timings.beside_the_peers(torch.device("cpu"), Job("cpu", None, small=True))

    assert verdict.status == PASSED
    assert "Too little memory for 8 features." in verdict.notes


@pytest.mark.parametrize(
    ("operator", "cases"),
    [
        ("gspmm", "GraphConv, GATConv, SAGEConv pool, a sampled block"),
        ("gsddmm", "GATConv"),
        ("edge_softmax", "GATConv"),
        ("attention", "fused GATConv, fused GATv2Conv, fused DotGatConv"),
    ],
)
def test_the_dgl_stage_sees_a_wrong_operator_on_the_cpu(native, monkeypatch, operator, cases):
    need_dgl()
    right = getattr(ops, operator)
    monkeypatch.setattr(ops, operator, lambda *args, **named: 2 * right(*args, **named))

    with dgl_bridge.enabled():
        verdict = layers.against_dgl(torch.device("cpu"), Job("cpu", None, small=True))

    assert (verdict.status, verdict.detail) == (FAILED, f"wrong: {cases}")


def test_a_wrong_number_fails_and_what_a_tool_printed_stays_text():
    verdict = Verdict(FAILED, "<img src=x>\n# [a](b)", [Table("Log", [["a|b `c`"]], [""])])

    text = markdown_of({}, {"DGL": verdict})

    assert r"\<img src=x\><br>\# \[a\](b)" in text
    assert r"| a\|b \`c\` |" in text
    assert within(1, "", {"near": 0.5, "lost": float("nan")}).detail == "wrong: lost"
