"""Options in errors, as a Python caller types them."""

import pytest

from nbkit.display.message import message, option
from nbkit.errors import ArgumentError, bad_argument
from nbkit.keywords import keyword_errors


def test_an_error_names_keywords_and_keeps_its_type_and_code():
    remedy = message("Give {}, not {}.", option("lr", 0.1), option("json"))

    with pytest.raises(ArgumentError) as raised, keyword_errors({"lr"}):
        raise bad_argument("The cell --lr is not a number.", remedy)

    assert str(raised.value) == "The cell --lr is not a number.\nGive lr=0.1, not --json."
    assert raised.value.finding.code == "bad-argument"
