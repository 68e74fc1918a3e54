"""How `%accel` reads its line."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit._ipython import words_of


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("info  # the user's machine", ["info"]),
        ('info ## a 5" disk', ["info"]),
        ("# nothing else", []),
        ("data 'my # file.csv' --separator '#' #", ["data", "my # file.csv", "--separator", "#"]),
        ("install --wheel a.whl#sha256=0", ["install", "--wheel", "a.whl#sha256=0"]),
        ("recommend m --user #1001", ["recommend", "m", "--user", "#1001"]),
    ],
)
def test_a_comment_is_ignored_and_any_other_hash_is_text(line, words):
    assert words_of(line) == words


@given(st.lists(st.text()), st.text())
def test_quoted_words_come_back_whatever_the_comment(words, comment):
    assert words_of(f"{shlex.join(words)} # {comment}") == words


def test_a_tilde_is_the_home_folder_unless_it_is_quoted(monkeypatch):
    monkeypatch.setenv("HOME", "/home/a b")
    assert words_of("run ~/x.py  ~ '~/y' a~") == ["run", "/home/a b/x.py", "/home/a b", "~/y", "a~"]
