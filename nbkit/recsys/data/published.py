"""The three data sets of the LightGCN paper, downloaded once and checked against their hashes."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from nbkit.display.console import Console
from nbkit.errors import error, without_secrets
from nbkit.host import Host

if TYPE_CHECKING:  # `%load_ext nbkit` reads SHA256, and must work without NumPy
    from nbkit.recsys.data.interactions import Interactions

TIMEOUT_SECONDS = 15

SOURCES = (
    "https://raw.githubusercontent.com/kuandeng/LightGCN/"
    "b067ec05f16a24e0e1efe63cd82385f0c469af20/Data/{name}/{file}",
    "https://huggingface.co/datasets/reczoo/{hub_name}/resolve/main/{file}",
)
HUB_NAMES = {"gowalla": "Gowalla_m1", "yelp2018": "Yelp18_m1", "amazon-book": "AmazonBooks_m1"}
SHA256 = {
    "gowalla": {
        "train.txt": "7244696fdeb23911319cf7b689f2e15a3c4c92549c873a5677b44e3f13cc3e62",
        "test.txt": "099a2a73924e4b754dc6efd730d764f492321b53c38eb93298850c83acf57be3",
    },
    "yelp2018": {
        "train.txt": "1e9568725a9e833d0ac3bae01c94cd95367f73b3bb6104fd26b5f65ea5054093",
        "test.txt": "9cd9b37926cd1447a06625ffa7914527573fb097c10cb0bbdb1d1b8ded3742fe",
    },
    "amazon-book": {
        "train.txt": "529066026085919381acd4ce19f69e9eafa4af3fef1a10119ea5551cc2ef8530",
        "test.txt": "6250754994dd953b91b48dccdd77a73f318e0634b4757c2abfcc9d33a54ab0f5",
    },
}
SIZES = {  # users, items and interactions
    "gowalla": (29_858, 40_981, 1_027_370),
    "yelp2018": (31_668, 38_048, 1_561_406),
    "amazon-book": (52_643, 91_599, 2_984_108),
}


def is_benchmark(rows: Interactions) -> bool:
    """Whether these are a published data set. Sizes tell, as copies differ in order and packing."""
    sizes = len(rows.users), len(rows.items), len(rows.user)
    return rows.read_as["format"] == "lists" and sizes in SIZES.values()


def fetch(name: str, host: Host, console: Console) -> Path:
    """The cache folder that holds this data set's train.txt and test.txt."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)  # it would print each address, password and all
    folder = host.cache_dir() / "data" / name
    mirror = host.env.get("NBKIT_DATA_URL", "").rstrip("/")
    for file, digest in SHA256[name].items():
        if (folder / file).is_file() and pooch.file_hash(str(folder / file)) == digest:
            continue
        urls = [url.format(name=name, hub_name=HUB_NAMES[name], file=file) for url in SOURCES]
        _download([f"{mirror}/{name}/{file}"] if mirror else urls, digest, folder / file, console)
    return folder


def _download(urls: list[str], digest: str, path: Path, console: Console) -> None:
    import pooch

    failures: dict[str, str] = {}
    for url in urls:
        console.say(f"Downloading {without_secrets(url)}")
        try:  # pooch writes beside the file and moves it into place only if the hash is right
            downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
            pooch.retrieve(url, f"sha256:{digest}", path.name, path.parent, downloader=downloader)
            return
        except (OSError, ValueError) as failure:
            failures[f"tried {len(failures) + 1}"] = without_secrets(f"{url}: {_cause(failure)}")
    raise error(
        "download-failed",
        f"{path.name} of {path.parent.name} could not be downloaded.",
        "Nothing half-written was kept. Try again, set NBKIT_DATA_URL to a mirror, or copy "
        "train.txt and test.txt into a folder and give that folder as the data set.",
        **failures,
    )


def _cause(failure: Exception) -> str:
    from requests import exceptions

    if isinstance(failure, exceptions.HTTPError) and failure.response is not None:
        return f"the server answered {failure.response.status_code} {failure.response.reason}"
    causes = (
        (exceptions.Timeout, f"no answer in {TIMEOUT_SECONDS} s"),
        (exceptions.SSLError, "the server's certificate is not trusted"),
        (exceptions.ProxyError, "the proxy cannot be reached"),
        (exceptions.ChunkedEncodingError, "the connection broke off"),
        (exceptions.ConnectionError, "the server cannot be reached"),
        (OSError, str(failure)),
    )
    wrong_hash = "what arrived does not have the published SHA-256 checksum"
    return next((cause for kind, cause in causes if isinstance(failure, kind)), wrong_hash)
