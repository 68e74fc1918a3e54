"""One line on stderr for each thing that the bridge does unasked.

These are not warnings, because many published programs silence all of those.
"""

from __future__ import annotations

import os
import sys

ANNOUNCED = "NBKIT_DGL_ANNOUNCED"  # the topics so far; in the environment, so workers stay quiet


def notify(topic: str, text: str) -> None:
    topics = os.environ.get(ANNOUNCED, "").split()
    if topic not in topics:
        os.environ[ANNOUNCED] = " ".join([*topics, topic])
        sys.stderr.write(f"nbkit: {text}\n")
