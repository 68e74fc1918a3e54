"""The splits and the k-core, against plain Python."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError, load_dataset
from nbkit.commands import run
from nbkit.recsys.data.splits import hold_out
from support.data import pairs, read, saved

logs = st.lists(
    st.tuples(st.sampled_from("abcdef"), st.sampled_from("stuvwxyz")), min_size=12, max_size=50
).map(lambda rows: [(*row, (n * 37) % 53) for n, row in enumerate(rows)])  # no two at one time


def load(log, **options):
    return load_dataset(dict(zip(["user", "item", "time"], map(list, zip(*log)))), **options)


def first_times(log):
    return {(user, item): time for user, item, time in sorted(log, key=lambda row: -row[2])}


def parts(data):
    return [pairs(data, matrix) for matrix in (data.train, data.validation, data.test)]


def check(log, split, train, validation, test, **options):
    users, items = map(set, zip(*train))
    held = [{(u, i) for u, i in part if u in users and i in items} for part in (validation, test)]
    if held[1]:
        assert parts(load(log, split=split, **options)) == [train, *held]
    else:
        with pytest.raises(NbkitError):
            load(log, split=split, **options)


@given(logs, st.integers(0, 9))
def test_a_random_split_loses_nothing_shares_nothing_and_ignores_the_rows_order(log, seed):
    undated = [(user, item, None) for user, item, _ in log]
    data = load(undated, split_seed=seed)

    assert sorted(pair for part in parts(data) for pair in part) == sorted(first_times(log))
    assert parts(load(undated[::-1], split_seed=seed)) == parts(data)
    assert data.train.has_canonical_format


def test_a_random_split_has_the_shares_asked_for_and_favours_no_item(demo):
    data = load_dataset(demo, split="random", test_share=0.25, validation_share=0.15)
    degrees = (demo.train + demo.test).getnnz(axis=1)

    assert np.abs(data.test.getnnz(axis=1) - 0.25 * degrees).max() <= 0.5
    assert np.abs(data.validation.getnnz(axis=1) - 0.15 * degrees).max() <= 0.5
    assert data.test.indices.mean() == pytest.approx(data.train.indices.mean(), abs=6)
    assert (data.item_names, data.benchmark) == (demo.item_names, False)
    assert (data.test != load_dataset(demo, split="random", test_share=0.25, split_seed=1).test).nnz


@given(logs)
def test_leave_last_out(log):
    first, wanted = first_times(log), (set(), set(), set())
    for user in {user for user, _ in first}:
        own = sorted((pair for pair in first if pair[0] == user), key=first.get)
        for part in wanted[2], wanted[1]:
            if len(own) > 1:
                part.add(own.pop())
        wanted[0].update(own)
    check(log, "last", *wanted)


def test_a_tie_for_last_is_drawn_and_said():
    data = load([(user, item, 1) for user in range(200) for item in "wxyz"], split="last")
    assert data.test.getnnz(axis=0).min() > 30
    assert "200 users is drawn" in data.notes[0]


@given(logs.filter(lambda log: len(first_times(log)) > 7))
def test_a_split_by_time_trains_on_the_past_alone(log):
    first = first_times(log)
    ordered = sorted(first, key=first.get)
    early, late = (-round(share * len(ordered)) for share in (0.5, 0.25))
    wanted = map(set, (ordered[:early], ordered[early:late], ordered[late:]))
    check(log, "time", *wanted, test_share=0.25, validation_share=0.25)


STEADY = [(f"u{n % 7}", f"p{n % 11}", n) for n in range(70)]


def test_auto_splits_dated_data_by_time_and_trains_on_undated_rows():
    data = load([*STEADY, ("u0", "undated", None)], split_seed=1)

    train, *held = parts(load(STEADY, split="time"))
    assert (data.split, parts(data)) == ("time", [{*train, ("u0", "undated")}, *held])
    assert "split_seed= has no effect" in data.notes[0]


@pytest.mark.parametrize(
    ("row", "why"),
    [
        (lambda user, item, n: (user, item, 5), "at the same time"),
        (lambda user, item, n: (user, item, n if n < 9 else None), "have no date"),
        (lambda user, item, n: (user, item, min(n, 3)), "few would be left to train on"),
        (lambda user, item, n: (f"visit {n // 7}", item, n), "hardly any late interaction"),
        (lambda user, item, n: (user, item, "soon"), "no dates could be read"),
    ],
)
def test_auto_says_why_it_cannot_split_by_time(row, why):
    log = [row(*each) for each in STEADY]

    data = load(log)

    assert (data.split, parts(data)) == ("random", parts(load(log, split="random")))
    assert why in data.notes[-1]


@pytest.mark.parametrize(("tested", "warned"), [(3, True), (69, False)])
def test_auto_keeps_the_datas_own_split_and_says_if_it_trains_on_the_future(tested, warned):
    rows = [(*row, "test" if row[2] == tested else "train") for row in STEADY]
    data = load_dataset(dict(zip(["user", "item", "time", "split"], map(list, zip(*rows)))))
    assert (data.split, 'split="time"' in "".join(data.notes)) == ("given", warned)


def test_the_command_describes_the_late_users_and_items_too(tmp_path):
    rows = [*STEADY, *((f"late {n}", "new", 70) for n in range(12))]
    text = "user,item,time\n" + "".join(f"{u},{i},{t}\n" for u, i, t in rows)
    shown = []

    run("nbkit", ["data", str(saved(tmp_path, text)), "--split", "time"], shown.append)

    assert "1 to 10 items each, median 1" in str(shown[0])
    assert "6 to 12 users each" in str(shown[0])


def test_a_given_split_is_kept_and_a_pair_in_two_parts_is_scored_in_neither_twice(tmp_path):
    rows = "a,x,train a,x,test b,y,Train b,z,train a,y,valid a,y,test a,z,val c,x,test"
    text = "\n".join(["user,item,split", *rows.split()])

    data = read(tmp_path, text, split="auto")

    assert parts(data) == [{("a", "x"), ("b", "y"), ("b", "z")}, {("a", "z")}, {("a", "y")}]
    with pytest.raises(NbkitError, match="line 10: 'tset' in column split"):
        read(tmp_path, text + "\nb,x,tset", split="auto")


@given(logs, st.integers(2, 4))
def test_the_core_is_what_peeling_leaves(log, k):
    core = set(first_times(log))
    for _ in log:
        degrees = Counter(node for pair in core for node in pair)
        core = {pair for pair in core if min(map(degrees.get, pair)) >= k}
    if core:
        assert pairs(load(log, core=k).for_refit()) == core
    else:
        with pytest.raises(NbkitError, match="Lower core="):
            load(log, core=k)


def test_a_long_chain_is_peeled_to_its_end():
    chain = [(f"u{n}", f"i{n + k}", 0) for n in range(300) for k in (0, 1)]
    block = [(user, item, 0) for user in ("a", "b") for item in ("x", "i0")]
    assert pairs(load(chain + block, core=2, split="none")) == {row[:2] for row in block}


def test_hold_out_divides_a_matrix_and_leaves_it_alone(demo):
    before = demo.train.copy()

    kept, held = hold_out(demo.train, 0.1, 2**63)

    assert ((kept + held) != before).nnz == (demo.train != before).nnz == 0
    assert held.nnz == pytest.approx(0.1 * before.nnz, rel=0.05)
    assert kept.getnnz(axis=0).all()
    assert (hold_out(demo.train, 0.1, 2**63)[1] != held).nnz == 0
