"""Options in messages, as a Python caller types them."""

import pytest

from nbkit.errors import ArgumentError, bad_argument
from nbkit.keywords import as_keywords, keyword_errors

KEYWORDS = {"user_column": (), "lr": (), "dates": ("day-first",), "knn": bool, "resume": bool}


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Give --user-column: a name.", "Give user_column=: a name."),
        ("--lr sets it (--lr 1e-3, or --lr -0.5).", "lr= sets it (lr=1e-3, or lr=-0.5)."),
        ("Give --user-column 'buyer id' or --lr 2.", "Give user_column='buyer id' or lr=2."),
        ("Give --dates day-first or --dates.", 'Give dates="day-first" or dates=.'),
        ("--resume continues; --no-knn skips it.", "resume=True continues; knn=False skips it."),
        ("It's --lr 1 that isn't right.", "It's lr=1 that isn't right."),
        ("Run `nbkit train --lr 1`, with --json.", None),
        ("The cell 'a --lr 1' of my--lr or /tmp/--lr.", None),
    ],
)
def test_options_become_keywords_and_other_text_stays(text, wanted):
    assert as_keywords(text, KEYWORDS) == (wanted or text)


def test_an_error_keeps_its_type_and_code():
    with pytest.raises(ArgumentError) as raised, keyword_errors(KEYWORDS):
        raise bad_argument("--lr is too high.", "Give --lr 0.1.")

    assert str(raised.value) == "lr= is too high.\nGive lr=0.1."
    assert raised.value.finding.code == "bad-argument"
