"""Find out in seconds that an index is unreachable, and go round it where that is safe."""

from __future__ import annotations

import threading
from dataclasses import replace

from nbkit.display.message import message, option
from nbkit.errors import Finding, NbkitError, fall_back, without_secrets
from nbkit.install.index import PIP
from nbkit.install.pip import Pip
from nbkit.install.plan import Plan, plan_install
from nbkit.install.steps import Request
from nbkit.machine import Machine

PROBE_SECONDS = 4
_OWN = "pip's own sources"


def reachable_plan(plan: Plan, machine: Machine, request: Request, pip: Pip) -> Plan:
    """`plan`, or else the same release from pip's own sources, if PyPI's build of it fits."""
    urls = dict.fromkeys(step.pip_options[-1] for step in plan.steps if step.pip_options)
    for url in (url for url in urls if url.startswith("http")):
        if problem := why_unreachable(url, pip.setting("proxy")):
            break
    else:
        return plan
    remedy = message(
        "Choose another with {}: a mirror such as aliyun, a URL or a folder of wheels.",
        option("index"),
    )
    if request.dgl_index and url.startswith(request.dgl_index.rstrip("/")):
        remedy = message(
            "Give {} another address, or leave out both it and {}.",
            option("dgl_index"),
            option("dgl", "native"),
        )
    cause = Finding(
        "index-unreachable",
        "The index cannot be reached.",
        remedy,
        {"tried": without_secrets(f"{url} ({problem})")},
    )
    index = request.index.without_torch_tree() if url not in request.index.general else PIP
    other = replace(request, index=index, torch=request.torch or plan.torch, pypi_only=True)
    try:
        other_plan = plan_install(machine, other)
        if url in (step.pip_options[-1] for step in other_plan.steps if step.pip_options):
            raise NbkitError(cause)  # it is the only source of these packages
    except NbkitError as misfit:
        reasons = [misfit.finding.summary, *misfit.finding.evidence.values()]
        why = {} if misfit.finding.code == cause.code else {"PyPI": " ".join(reasons)}
        remedy = message("Nothing was changed. {}", cause.remedy)
        raise NbkitError(
            replace(cause, evidence={**cause.evidence, **why}, remedy=remedy)
        ) from None
    fall_back(
        cause, f"Using {'its copy of PyPI' if index.general else _OWN} instead.", every_time=True
    )
    return other_plan


def why_unreachable(url: str, proxy: str | None) -> str | None:
    """None if a server answers at `url`. pip would retry for minutes before saying the same."""
    import requests

    verdict: list[str | None] = []

    def ask() -> None:
        try:
            proxies = {"http": proxy, "https": proxy} if proxy else None
            status = requests.head(url, timeout=PROBE_SECONDS, proxies=proxies).status_code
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
