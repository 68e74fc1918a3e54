"""The published data sets, from a local server."""

import hashlib

import pytest

from nbkit import NbkitError, load_dataset
from nbkit.recsys.data import published
from support import shared, write_dataset
from support.web import Files, dead_server, serving

FILES = {"train.txt": b"0 1 2\n1 2 3\n", "test.txt": b"0 3\n"}


class BreaksOff(Files):
    def copyfile(self, source, output):
        output.write(source.read(4))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NBKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A small data set of ours, published under Gowalla's name."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setitem(published.SHA256, "gowalla", digests)
    return write_dataset(tmp_path / "site/gowalla", *FILES.values()).parent


def refusal(monkeypatch, url, cache):
    monkeypatch.setenv("NBKIT_DATA_URL", url)
    with pytest.raises(NbkitError) as raised:
        load_dataset("gowalla")
    assert not [path for path in cache.rglob("*") if path.is_file()]
    assert "NBKIT_DATA_URL" in str(raised.value)
    return str(raised.value)


@pytest.mark.slow
def test_the_real_yelp2018_has_the_published_checksums(monkeypatch):
    with serving(shared("data")) as server:
        monkeypatch.setenv("NBKIT_DATA_URL", server.url)
        data = load_dataset("yelp2018")

    assert (*data.train.shape, data.train.nnz, data.test.nnz) == (31668, 38048, 1237259, 324147)


def test_only_what_is_missing_or_damaged_is_downloaded(site, cache, monkeypatch):
    with serving(site) as server:
        monkeypatch.setenv("NBKIT_DATA_URL", server.url)
        load_dataset("gowalla")
        load_dataset("gowalla")
        (cache / "data/gowalla/test.txt").write_text("1 1\n")
        data = load_dataset("gowalla")

    assert server.requests == [f"/gowalla/{name}.txt" for name in ("train", "test", "test")]
    assert data.test[0].nnz == 1


def test_the_second_source_is_tried_when_the_first_fails(site, monkeypatch):
    with serving(site) as server:
        urls = [server.url + "/gone/{hub_name}", server.url + "/{name}/{file}"]
        monkeypatch.setattr(published, "SOURCES", urls)
        assert load_dataset("gowalla").train.nnz == 4


def test_a_file_with_another_checksum_is_not_kept(site, cache, monkeypatch):
    (site / "gowalla/train.txt").write_text("<html>Please log in</html>")
    with serving(site) as server:
        assert "published SHA-256" in refusal(monkeypatch, server.url, cache)


def test_a_download_that_breaks_off_is_not_kept(site, cache, monkeypatch):
    with serving(site, BreaksOff) as server:
        message = refusal(monkeypatch, server.url, cache)
    assert "broke off" in message or "SHA-256" in message  # urllib3 1 does not count the bytes


def test_a_missing_file_names_the_status_and_no_password(site, cache, monkeypatch, capsys):
    with serving(site) as server:
        message = refusal(monkeypatch, server.url.replace("//", "//me:s3cret@") + "/gone", cache)

    assert "404" in message
    assert "s3cret" not in message + "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("listening", "words"), [(False, "cannot be reached"), (True, "no answer")]
)
def test_a_dead_server_is_named(site, cache, monkeypatch, listening, words):
    monkeypatch.setattr(published, "TIMEOUT_SECONDS", 0.2)
    with dead_server(listening) as url:
        assert words in refusal(monkeypatch, url, cache)
