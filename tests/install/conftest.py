import pytest

from support.environments import Environment, fill_indexes
from support.web import serving


@pytest.fixture
def server(tmp_path):
    with serving(fill_indexes(tmp_path / "site")) as running:
        yield running


@pytest.fixture
def env(tmp_path, server):
    """With nothing installed."""
    return Environment(tmp_path / "env", server.url)


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """After a first `nbkit install`, whose JSON is its `result`. Tests change only copies."""
    folder = tmp_path_factory.mktemp("template")
    with serving(fill_indexes(folder / "site")) as running:
        made = Environment(folder / "env", running.url)
        made.has_warm_pip = False
        made.result = made.install()
    return made


@pytest.fixture
def ready(template, tmp_path, server):
    return template.copy(tmp_path / "env", server.url)
