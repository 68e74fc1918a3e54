"""Requirements files as people write them."""

import pytest

from nbkit import NbkitError
from nbkit.install.project.requirements import read_project
from support import here

MESSY = """\
# Tested on CUDA 11.3
-f https://data.dgl.ai/wheels/repo.html
--extra-index-url=https://download.pytorch.org/whl/cu113
-i https://user:${TOKEN}@mirror.invalid/simple
-r base/more.txt

Torch==1.12.1+cu113  # from the page above
dgl-cu113 -f https://data.dgl.ai/wheels/cu113/repo.html
ogb [extra] >= 1.3 ; python_version >= "3"
pywin32; sys_platform == "never"
tqdm==4.66.0 \\
    --hash=sha256:ab \\
    --hash sha256:cd
sklearn==0.0
six @ file:///no/such/conda/build/work
git+https://host.invalid/logger.git#egg=logger
git+https://host.invalid/nameless.git
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_messy_file(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setenv("TOKEN", "secret")
    (tmp_path / "base").mkdir()
    (tmp_path / "base/more.txt").write_text("-c limits.txt\nrdkit")
    (tmp_path / "base/limits.txt").write_text("pillow<11")
    (tmp_path / "r.txt").write_bytes(MESSY.replace("\n", newline).encode(encoding))

    project = read_project([tmp_path / "r.txt"], ["matgl==1.3.0"])

    names = "rdkit torch dgl-cu113 ogb tqdm scikit-learn six logger matgl"
    assert [need.name for need in project.needs] == names.split()
    assert project.needs[4].hashes == ("--hash=sha256:ab", "--hash=sha256:cd")
    assert [str(need.requirement) for need in project.constraints] == ["pillow<11"]
    assert list(project.places) == ["git+https://host.invalid/nameless.git"]
    assert project.pip_options == [("--index-url", "https://user:secret@mirror.invalid/simple")]
    assert [r.instead for r in project.revisions] == [*["not used"] * 3, "scikit-learn", "six"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("numpy=1.19.2=py38h54aff64_0", "conda's spelling"),
        ("pip install torch", "line 2 of"),
        ("--upgrade", "cannot have the option --upgrade"),
        ("-r", "needs a value"),
        ("-r r.txt", "includes itself"),
        ("-r absent.txt", "absent.txt cannot be read"),
        ("./no/folder", "no such file or folder"),
        ("x --install-option=y", "cannot pass on the option"),
        ("a b @ https://user:secret@host.invalid/x", r"\*\*\*\*@host"),
    ],
)
def test_a_line_that_cannot_be_read_is_named(tmp_path, line, cause):
    (tmp_path / "r.txt").write_text(f"tqdm\n{line}\n")

    with pytest.raises(NbkitError, match=cause) as raised:
        here("install", "-r", tmp_path / "r.txt")

    assert raised.value.finding.code == "bad-requirements"


@pytest.mark.parametrize(("word", "option"), [("requirements.txt", "-r"), ("npu:0", "--device")])
def test_a_value_without_its_option_is_not_looked_for_on_an_index(word, option):
    with pytest.raises(NbkitError, match=f"put {option} before it"):
        here("install", word)


def test_a_conda_file_is_refused_with_the_way_forward():
    with pytest.raises(NbkitError, match=r"(?s)is for conda.*Name what the project imports"):
        read_project(["environment.yml"], [])
