"""A Python caller is told of keywords, where a command line is told of options."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from nbkit.display.message import with_keywords
from nbkit.errors import NbkitError


@contextmanager
def keyword_errors(keywords: Collection[str]) -> Iterator[None]:
    """Spell these options as keywords in an error that leaves the block. Also a decorator."""
    try:
        yield
    except NbkitError as failure:
        old = failure.finding
        summary, remedy = with_keywords(old.summary, keywords), with_keywords(old.remedy, keywords)
        failure.finding = replace(old, summary=summary, remedy=remedy)
        failure.args = (failure.finding,)
        raise
