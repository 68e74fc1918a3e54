"""Where wheels come from: the meaning of --index."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from nbkit.display.message import message, option
from nbkit.errors import error, without_secrets
from nbkit.machine import numbers

PADDLE = "https://www.paddlepaddle.org.cn/packages"

Options = tuple[str, ...]  # for pip; they end in the address, if there is one


@dataclass(frozen=True)
class Index:
    general: Options = ()  # for ordinary packages; none means pip's own sources
    torch_tree: Options = ()  # a place with a folder for each build of torch
    only_build: str | None = None
    paddle_tree: str | None = None  # one with a folder for each channel and device
    like_pypi: bool = False  # torch comes from PyPI or a copy, with its one build a release
    torch_wheels: tuple[str, ...] = ()  # in a folder, newest first

    @property
    def has_builds(self) -> bool:
        return bool(self.torch_tree)

    def for_torch(self, build: str) -> Options:
        if not self.torch_tree:
            return self.general
        return (*self.torch_tree[:-1], f"{self.torch_tree[-1]}/{build}")

    def for_paddle(self, channel: str, device: str) -> Options | None:
        """None where that would mean PyPI."""
        if self.paddle_tree:
            return "--index-url", f"{self.paddle_tree}/{channel}/{device}"
        return None if self.like_pypi else self.general

    def without_torch_tree(self) -> Index:
        return replace(self, torch_tree=(), only_build=None, like_pypi=True)


PIP = Index(like_pypi=True)
PYTORCH = Index((), ("--index-url", "https://download.pytorch.org/whl"), paddle_tree=PADDLE)

# Copies of PyPI in China. They have no +cpu or +cuNNN wheels, so torch comes from Aliyun's copy
# of PyTorch's index, a flat list.
PYPI_MIRRORS = {
    "aliyun": "https://mirrors.aliyun.com/pypi/simple",
    "tsinghua": "https://pypi.tuna.tsinghua.edu.cn/simple",
    "huawei": "https://repo.huaweicloud.com/repository/pypi/simple",
    "ustc": "https://mirrors.ustc.edu.cn/pypi/simple",
    "tencent": "https://mirrors.cloud.tencent.com/pypi/simple",
}
UNVERIFIED = {PYPI_MIRRORS[name] for name in ("huawei", "ustc", "tencent")}
ALIYUN_TORCH = "https://mirrors.aliyun.com/pytorch-wheels"

NAMED = {
    "pytorch": PYTORCH,
    "pip": PIP,
    **{
        name: Index(
            ("--index-url", url), ("--index-url", url, "--find-links", ALIYUN_TORCH), None, PADDLE
        )
        for name, url in PYPI_MIRRORS.items()
    },
}


def parse_index(text: str) -> Index:
    if text in NAMED:
        return NAMED[text]
    if is_url(text):
        return _from_url(text.rstrip("/"))
    folder = os.path.abspath(os.path.expanduser(text))
    if os.path.isdir(folder):
        torches = sorted(map(str, Path(folder).glob("torch-[0-9]*.whl")), key=numbers, reverse=True)
        return Index(("--no-index", "--find-links", folder), torch_wheels=tuple(torches))
    raise error(
        "bad-option",
        f"The index {without_secrets(text)!r} is not a known name, a URL or a folder.",
        message(
            "Give {} (or NBKIT_INDEX) one of {}, a URL, or a folder of wheels.",
            option("index"),
            ", ".join(NAMED),
        ),
    )


def is_url(text: str) -> bool:
    return bool(re.match(r"(https?|file)://[^\s\[\]]+$", text))


def parse_dgl_index(text: str) -> str:
    """A URL, or the absolute path of a folder that exists."""
    folder = os.path.abspath(os.path.expanduser(text))
    if not is_url(text) and not os.path.isdir(folder):
        summary = message(
            "{} {!r} is not a URL or a folder.", option("dgl_index"), without_secrets(text)
        )
        remedy = "Give one like https://data.dgl.ai/wheels, or a folder of wheels."
        raise error("bad-option", summary, remedy)
    return text if is_url(text) else folder


def _from_url(url: str) -> Index:
    if tree := re.fullmatch(r"(.*/(?:whl|pytorch-wheels))(?:/(cpu|cu[0-9]+|rocm[0-9.]+))?", url):
        option = "--find-links" if tree[1] == ALIYUN_TORCH else "--index-url"
        return replace(PYTORCH, torch_tree=(option, tree[1]), only_build=tree[2])
    if url.endswith("/packages"):
        return replace(PYTORCH, paddle_tree=url)
    parts = urlsplit(url)
    return Index(("--index-url", url), like_pypi="pypi" in f"{parts.hostname}{parts.path}".lower())
