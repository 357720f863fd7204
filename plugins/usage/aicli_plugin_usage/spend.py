"""Daily totals by agent and model. They are kept apart from the jobs, so `cleanup` leaves them."""

import time
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from aicli_core.api import Host, Job, Usage, tokens_of

KEY = "usage/spend"
PERIODS = {"today": 1, "last7Days": 7, "last30Days": 30}


class Total(msgspec.Struct, frozen=True):
    day: int
    agent: str
    model: str | None
    runs: int
    usage: Usage


class Ledger(msgspec.Struct, frozen=True):
    totals: list[Total] = []
    # Jobs counted here that had not yet ended: a successor may finish them a second time.
    counted: list[int] = []


def finish_job(job: Job, host: Host) -> None:
    record(host, job, time.time())


def record(host: Host, job: Job, now: float) -> None:
    runs = [
        Total(
            _day(attempt.ended or now), attempt.target.agent, attempt.target.model, 1, attempt.usage
        )
        for attempt in job.attempts
        if attempt.process
    ]
    if not runs:
        return
    with host.transaction():
        ledger = _load(host)
        if job.pid in ledger.counted:
            return
        totals = _merged(_within([*ledger.totals, *runs], max(PERIODS.values()), now))
        counted = [pid for pid in ledger.counted if (other := host.job(pid)) and not other.ended]
        host.save(KEY, Ledger(totals, [*counted, job.pid]))


def report(host: Host, now: float, agents: Collection[str] | None = None) -> dict[str, Any]:
    totals = [total for total in _load(host).totals if agents is None or total.agent in agents]
    return {period: _rows(_within(totals, days, now)) for period, days in PERIODS.items()}


def _rows(totals: list[Total]) -> list[dict[str, Any]]:
    merged = _merged(msgspec.structs.replace(total, day=0) for total in totals)
    return [_row(total) for total in sorted(merged, key=lambda t: (t.agent, t.model or ""))]


def _row(total: Total) -> dict[str, Any]:
    return {
        "agent": total.agent,
        "model": total.model,
        "runs": total.runs,
        **tokens_of(total.usage),
    }


def _merged(totals: Iterable[Total]) -> list[Total]:
    merged: dict[tuple[int, str, str | None], Total] = {}
    for total in totals:
        key = (total.day, total.agent, total.model)
        before = merged.get(key)
        merged[key] = (
            Total(*key, before.runs + total.runs, before.usage + total.usage) if before else total
        )
    return list(merged.values())


def _within(totals: Iterable[Total], days: int, now: float) -> list[Total]:
    first = _day(now) - days + 1
    return [total for total in totals if total.day >= first]


def _day(moment: float) -> int:
    """The number of the local calendar day."""
    return int(moment + time.localtime(moment).tm_gmtoff) // 86400


def _load(host: Host) -> Ledger:
    return msgspec.convert(host.load(KEY) or {}, Ledger)
