"""Daily totals by agent, model and project, kept apart from the jobs so `cleanup` leaves them."""

import time
from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from aicli_core.api import Host, Job, Usage, project_of, tokens_of

KEY = "usage/spend"
PERIODS = {"today": 1, "last7Days": 7, "last30Days": 30}


class Total(msgspec.Struct, frozen=True):
    day: int
    agent: str
    model: str | None
    runs: int
    usage: Usage
    project: str | None = None


class Ledger(msgspec.Struct, frozen=True):
    totals: list[Total] = []
    # Jobs counted here that had not yet ended: a successor may finish them a second time.
    counted: list[int] = []


def finish_job(job: Job, host: Host) -> None:
    record(host, job, time.time())


def record(host: Host, job: Job, now: float) -> None:
    project = str(project_of(job.request.folder))
    runs = [
        Total(_day(it.ended or now), it.target.agent, it.target.model, 1, it.usage, project)
        for it in job.attempts
        if it.process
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


def report(
    host: Host, now: float, agents: Collection[str] | None = None, *, by_project: bool = False
) -> dict[str, Any]:
    totals = [total for total in _load(host).totals if agents is None or total.agent in agents]
    rows = _rows_by_project if by_project else _rows_by_model
    return {period: rows(_within(totals, days, now)) for period, days in PERIODS.items()}


def _rows_by_model(totals: list[Total]) -> list[dict[str, Any]]:
    merged = _merged(replace(total, day=0, project=None) for total in totals)
    merged.sort(key=lambda total: (total.agent, total.model or ""))
    return [{"agent": total.agent, "model": total.model, **_figures(total)} for total in merged]


def _rows_by_project(totals: list[Total]) -> list[dict[str, Any]]:
    """The costliest first."""
    merged = _merged(replace(total, day=0, agent="", model=None) for total in totals)
    merged.sort(key=lambda total: (-(total.usage.dollars or 0), total.project or ""))
    return [{"project": total.project, **_figures(total)} for total in merged]


def _figures(total: Total) -> dict[str, Any]:
    return {"runs": total.runs, **tokens_of(total.usage)}


def _merged(totals: Iterable[Total]) -> list[Total]:
    merged: dict[tuple[object, ...], Total] = {}
    for total in totals:
        key = (total.day, total.agent, total.model, total.project)
        if before := merged.get(key):
            total = replace(total, runs=before.runs + total.runs, usage=before.usage + total.usage)
        merged[key] = total
    return list(merged.values())


def _within(totals: Iterable[Total], days: int, now: float) -> list[Total]:
    first = _day(now) - days + 1
    return [total for total in totals if total.day >= first]


def _day(moment: float) -> int:
    """The number of the local calendar day."""
    return int(moment + time.localtime(moment).tm_gmtoff) // 86400


def _load(host: Host) -> Ledger:
    return msgspec.convert(host.load(KEY) or {}, Ledger)
