"""A new library needs one registration, and its patches can be listed and taken back."""

import importlib
import os
import pickle
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec

import pytest

from nbkit.hooks import children, registry
from nbkit.hooks.library import Library
from nbkit.hooks.patches import Patcher, Patches


class Toy(Library):
    name, module, variable = "Toy", "toy", "NBKIT_TOY"

    def tables(self):
        if not self.patcher.on:
            table = Patches("Count from ten.")
            table.around(sys.modules["toy"], "count")(lambda original: original() + 10)
            table.around(sys.modules["toy"], "count", "Count twice.")(lambda count: count() * 2)
            yield table

    def supply(self, name, path, find):
        return ModuleSpec(name, None, is_package=True) if name == "toy_companion" else None


LIBRARY = Toy(Patcher("toy"))


@pytest.fixture(autouse=True)
def _toy(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/__init__.py").write_text("from toy.inner import count")
    (tmp_path / "toy/inner.py").write_text("def count(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("PYTHONPATH", children.AUTOLOAD):
        monkeypatch.setenv(name, "")  # so that it is put back
        monkeypatch.delenv(name)
    monkeypatch.setattr(registry, "_declined", set())
    yield
    registry.disable(LIBRARY)
    for name in ("toy", "toy.inner"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_it_is_patched_under_every_name_until_it_is_disabled(is_imported_first):
    if is_imported_first:
        importlib.import_module("toy")
    registry.enable(LIBRARY)
    toy = importlib.import_module("toy")
    kept = toy.count

    assert (toy.count(), toy.inner.count()) == (22, 22)
    assert [(p.owner_name, p.name, p.purpose) for p in LIBRARY.patches()] == [
        ("toy", "count", "Count from ten."),
        ("toy", "count", "Count twice."),
    ]
    assert find_spec("toy_companion")

    registry.disable(LIBRARY)

    assert (toy.count.__module__, kept(), hasattr(toy.inner.count, "__wrapped__")) == (
        "toy.inner",
        1,
        False,
    )
    assert (LIBRARY.patches(), find_spec("toy_companion")) == ([], None)


def test_its_variable_or_an_earlier_disable_keeps_it_off_by_default(monkeypatch):
    monkeypatch.setenv("NBKIT_TOY", "0")
    registry.enable_by_default(LIBRARY)
    monkeypatch.delenv("NBKIT_TOY")
    assert not registry.is_enabled(LIBRARY)

    registry.disable(LIBRARY)
    registry.enable_by_default(LIBRARY)
    assert importlib.import_module("toy").count() == 1


def test_child_processes_follow_it_off_and_on_again():
    def is_inherited():
        has_startup = str(children.STARTUP) in os.environ["PYTHONPATH"]
        return has_startup and "toy" in os.environ[children.AUTOLOAD].split()

    states = []
    for change in (registry.enable_by_default, registry.disable, registry.enable):
        change(LIBRARY)
        states.append(is_inherited())

    assert states == [True, False, True]
    assert pickle.loads(pickle.dumps(LIBRARY)) is LIBRARY  # as a spawned worker gets it
