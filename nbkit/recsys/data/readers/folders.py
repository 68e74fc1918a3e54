"""Which files of a folder or an archive hold the interactions, and which the items' names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from nbkit.errors import NbkitError, error
from nbkit.recsys.data.splits import TEST, TRAIN, VALIDATION

_FILE = r"(?!readme|licen[cs]e|[._~])(?P<stem>.*?)\.(?P<kind>{})(\.(gz|bz2|xz|zst))?"
_KINDS = "csv|tsv|tab|txt|dat|data|inter|item|jsonl?|ndjson|parquet|pq|xls[xmb]?|ods"
_FOLDS = "base|train|valid|test|rating"  # u1.base and u1.test; ml-1m.train.rating
_PARTS = {TRAIN: "train|training", VALIDATION: "val|valid|validation|dev", TEST: "test|testing"}
_INTERACTIONS = "inter|interactions?|ratings?|events|transactions|orders|purchases|reviews|clicks"
_NAMES = "items?|products?|movies?|books?|articles|artists|games|titles|names"


class Choice(NamedTuple):
    files: dict[PurePosixPath, int | None]  # and the part of the split that each holds
    names: PurePosixPath | None = None
    paper: bool = False  # train.txt and test.txt, which are lists unless they clearly are not


def choose(label: str, members: Iterable[PurePosixPath]) -> Choice:
    members = list(members)
    try:
        return _choose(label, members, _KINDS)
    except NbkitError:
        return _choose(label, members, f"{_KINDS}|{_FOLDS}")


def _choose(label: str, members: list[PurePosixPath], kinds: str) -> Choice:
    data = re.compile(_FILE.format(kinds))
    found = {path: match for path in members if (match := data.fullmatch(path.name.lower()))}

    def called(words: str) -> list[PurePosixPath]:
        pattern = rf"(^|[^a-z])({words})($|[^a-z])"
        return [p for p, m in found.items() if re.search(pattern, f"{m['stem']}.{m['kind']}")]

    parts = {part: called(words) for part, words in _PARTS.items()}
    pairs = [p for p in found if p.name == "train.txt" and p.with_name("test.txt") in found]
    split = [path for paths in parts.values() for path in paths]
    of_pairs = called(_INTERACTIONS) + called("users?")
    names = [path for path in called(_NAMES) if path not in of_pairs + split]
    rest = [path for path in found if path not in names]
    catalogue = names[0] if len(names) == 1 else None

    if len(pairs) == 1:
        beside = [pairs[0].with_name(f"{word}.txt") for word in _PARTS[VALIDATION].split("|")]
        parts = {TRAIN: pairs, TEST: [pairs[0].with_name("test.txt")]}
        parts[VALIDATION] = [path for path in beside if path in found][:1]
    elif len(rest) == 2 and len(parts[TEST]) == len(split) == 1:
        parts[TRAIN] = [path for path in rest if path not in split]  # data1.txt and test1.txt
    if len(parts[TRAIN]) == len(parts[TEST]) == 1 >= len(parts[VALIDATION]):
        files: dict[PurePosixPath, int | None] = {p: k for k in _PARTS for p in parts[k]}
        if len(files) == sum(map(len, parts.values())):
            return Choice(files, catalogue, paper=bool(pairs))

    listing = ", ".join(map(str, ([p.parent for p in pairs] or list(found) or members)[:8]))
    remedy = "Give the file or folder that you mean; an archive must be unpacked first."
    if pairs:
        summary = f"{label} must hold one train.txt with a test.txt beside it, not {len(pairs)}."
    elif len(rest) == len(split) == 1 and rest[0].name in ("train.txt", "test.txt"):
        summary = f"{label} has no {'test' if parts[TRAIN] else 'train'}.txt."
        remedy = f"Add it, or give {rest[0].name} itself to have it split."
    elif rest and all(re.match(r"part[-.]\d", path.name) for path in rest):  # Spark, Dask
        return Choice(dict.fromkeys(sorted(rest)), catalogue)
    elif len(found) == 1 and (rest or _FOLDS in kinds):
        return Choice(dict.fromkeys(found))
    else:
        for likely in (rest, called(_INTERACTIONS), [p for p in rest if p.name == "u.data"]):
            if len(likely) == 1:
                return Choice({likely[0]: None}, catalogue)
        summary = f"{label} has {'more than one' if rest else 'no'} file that may be interactions."
        if rest:
            remedy += (
                " To read several, rename them: train, valid and test if they are a split, or "
                "part-0, part-1 and so on if they are pieces of one table."
            )
    raise error("no-data", summary, remedy, found=listing or "nothing")
