"""Ask agents for their quota, through a cache that all processes share."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

import msgspec
from filelock import FileLock, Timeout

from aicli_core.api import Agent, Host, Probe, QuotaReport, QuotaWindow, Refused, installed_first
from aicli_plugin_usage.windows import windows_of

TTL_SEC = 120
FAILURE_TTL_SEC = 30
PROBE_TIMEOUT_SEC = 20
LOCK_TIMEOUT_SEC = 45


class Answer(msgspec.Struct, frozen=True):
    status: str
    error: str | None = None
    usage: dict[str, Any] | None = None
    transport: str = "none"
    at: float = 0
    windows: tuple[QuotaWindow, ...] = ()

    @property
    def ttl(self) -> int:
        return TTL_SEC if self.status == "ok" else FAILURE_TTL_SEC


def query(
    host: Host, names: Sequence[str], refresh: bool, clock: Callable[[], float] = time.time
) -> list[dict[str, Any]]:
    """One entry for each name, or, given none, for each agent that can report a quota."""
    able = (agent for p in host.plugins if "query_usage" in p.hooks for agent in p.agents)
    reporting = [agent.id for agent in installed_first(host.agents[name] for name in able)]
    asked_at = clock()

    def entry(name: str) -> dict[str, Any]:
        agent = host.agents.get(name)
        if agent and name in reporting:
            answer, hit = _shared_answer(host, agent, asked_at if refresh else 0, clock)
        else:
            known = ", ".join(reporting) or "none"
            reason = f"{name} reports no quota. The agents that do: {known}."
            answer, hit = Answer("unavailable", reason), False
        age = round(clock() - answer.at) if hit else 0
        return {
            "provider": _provider_name(agent) if agent else name,
            "agent": agent and agent.id,
            "transport": answer.transport,
            "status": answer.status,
            "cache": {"hit": hit, "ageSeconds": age, "ttlSeconds": answer.ttl},
            "usage": answer.usage,
            "windows": [
                {"name": window.name, "percentUsed": window.percent_used, "resetAt": window.resets}
                for window in answer.windows
            ],
            "error": answer.error,
        }

    ids = {_provider_name(agent).lower(): agent.id for agent in host.agents.values()}
    wanted = [ids.get(key := name.strip().lower(), key) for name in names] or reporting
    with ThreadPoolExecutor(max(1, len(host.agents))) as pool:
        return list(pool.map(entry, dict.fromkeys(wanted)))


def _provider_name(agent: Agent) -> str:
    """Providers go by the name of their CLI: Antigravity is `agy`."""
    return agent.binary.name if agent.binary else agent.id


def _shared_answer(
    host: Host, agent: Agent, not_before: float, clock: Callable[[], float]
) -> tuple[Answer, bool]:
    """The answer, and whether it was cached. Callers that ask at once share one probe."""
    try:
        probe = Probe(agent, PROBE_TIMEOUT_SEC)
    except Refused as not_installed:
        return Answer("unavailable", str(not_installed)), False
    key = f"usage/quota/{agent.id}"

    def cached() -> Answer | None:
        answer = msgspec.convert(host.load(key), Answer | None)
        fresh = answer and answer.at >= not_before and 0 <= clock() - answer.at < answer.ttl
        return answer if fresh else None

    if answer := cached():
        return answer, True
    try:
        with FileLock(host.state_dir / f"usage-{quote(agent.id, '')}.lock", LOCK_TIMEOUT_SEC):
            if answer := cached():
                return answer, True
            answer = msgspec.structs.replace(_ask(host, agent, probe), at=clock())
            host.save(key, answer)
            return answer, False
    except Timeout:
        return Answer("error", f"Another query is still asking {agent.id}. Try again."), False


def _ask(host: Host, agent: Agent, probe: Probe) -> Answer:
    try:
        report = host.query_usage(agent.id, probe)
    except Refused as error:
        return Answer("error", str(error))
    report = report or QuotaReport("none")
    if report.usage or report.windows:
        return Answer("ok", None, report.usage, report.transport, windows=windows_of(report))
    reason = report.reason or f"{agent.id} gave no figures."
    return Answer("unavailable", reason, None, report.transport)
