"""One line for each thing that a bridge does unasked.

These are not warnings, because many published programs silence all of those.
"""

from __future__ import annotations

import os

from nbkit.display import console

ANNOUNCED = "NBKIT_DGL_ANNOUNCED"  # the topics so far; in the environment, so workers stay quiet


def notify(topic: str, text: str) -> None:
    topics = os.environ.get(ANNOUNCED, "").split()
    if topic not in topics:
        os.environ[ANNOUNCED] = " ".join([*topics, topic])
        console.notify("nbkit: " + text)
