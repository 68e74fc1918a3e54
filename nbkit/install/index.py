"""Where wheels come from: the meaning of --index."""

from __future__ import annotations

import os
import re
import threading
from dataclasses import dataclass

from nbkit.errors import error, without_secrets

PROBE_SECONDS = 4


@dataclass(frozen=True)
class Index:
    """With no address, pip's own configured sources."""

    address: str = ""
    option: tuple[str, ...] = ()  # what pip needs before the address
    has_builds: bool = False  # a folder for each build of torch, and little besides torch
    only_build: str | None = None

    def url(self, build: str) -> str:
        return f"{self.address}/{build}" if self.has_builds else self.address

    def pip_options(self, build: str) -> tuple[str, ...]:
        return (*self.option, self.url(build)) if self.address else ()


PIP = Index()
NAMED = {
    "pytorch": Index("https://download.pytorch.org/whl", ("--index-url",), has_builds=True),
    "aliyun": Index(
        "https://mirrors.aliyun.com/pytorch-wheels", ("--find-links",), has_builds=True
    ),
    "pip": PIP,
}


def parse_index(text: str) -> Index:
    if text in NAMED:
        return NAMED[text]
    if re.match(r"(https?|file)://\S+$", text):
        url = text.rstrip("/")
        if tree := re.fullmatch(r"(.*/(?:whl|pytorch-wheels))(?:/(cpu|cu[0-9]+))?", url):
            like = next((known for known in NAMED.values() if known.address == tree[1]), None)
            return Index(tree[1], like.option if like else ("--index-url",), True, tree[2])
        return Index(url, ("--index-url",))
    folder = os.path.abspath(os.path.expanduser(text))
    if os.path.isdir(folder):
        return Index(folder, ("--no-index", "--find-links"))
    raise error(
        "bad-option",
        f"The index {without_secrets(text)!r} is not a known name, a URL or a folder.",
        f"Give --index (or NBKIT_INDEX) one of {', '.join(NAMED)}, a URL, or a folder of wheels.",
    )


def why_unreachable(url: str) -> str | None:
    """None if a server answers at `url`. pip would retry for minutes before saying the same."""
    if not url.startswith("http"):
        return None
    import requests

    verdict: list[str | None] = []

    def ask() -> None:
        try:
            status = requests.head(url, timeout=PROBE_SECONDS).status_code
            # 501 only means that it takes no HEAD request.
            verdict.append(f"it answered {status}" if status >= 500 and status != 501 else None)
        except requests.exceptions.SSLError:
            verdict.append(None)  # pip may well be set up to trust this certificate
        except requests.Timeout:
            pass
        except (OSError, ValueError):
            verdict.append("no connection could be made")

    # A name look-up knows no timeout, so it happens in a thread that can be left behind.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(PROBE_SECONDS)
    return verdict[0] if verdict else f"no answer in {PROBE_SECONDS} s"
