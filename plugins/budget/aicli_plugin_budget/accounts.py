"""Running totals in the store: one for each day, and one for each job or batch that has a cap.

They are kept apart from the jobs, so `cleanup` leaves them, and no step adds up other jobs.
"""

import time
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from aicli_core.api import Host, Job, Usage
from aicli_plugin_budget.settings import MAX_COST, MAX_TOKENS, NAME


class Cap(Struct, frozen=True):
    """`account` is the pid of the job or batch whose total it limits."""

    account: int
    dollars: float | None = None
    tokens: int | None = None


class Note(Struct, frozen=True, omit_defaults=True):
    """What was known when the job was accepted."""

    inherited: list[Cap] = []
    daily: float | None = None  # for when config.json cannot be read

    @staticmethod
    def of(job: Job) -> "Note":
        return msgspec.convert(job.notes[NAME], Note) if NAME in job.notes else Note()


def caps_of(job: Job, host: Host) -> list[Cap]:
    """Those of the jobs that it was started from, and its own."""
    caps = Note.of(job).inherited
    dollars, tokens = map(job.request.options.get, (MAX_COST, MAX_TOKENS))
    return [*caps, Cap(account_of(job, host), dollars, tokens)] if dollars or tokens else caps


def account_of(job: Job, host: Host) -> int:
    """A retry goes on with the total of the job that it retries. 0 until that has a pid."""
    if job.batch:
        return job.batch.pid
    if job.step and job.step.first and job.item:  # or each would get its batch's whole total
        return job.step.first
    if not job.is_retry:
        return job.pid
    return next((it.pid for it in host.previous_jobs(job) if not it.is_retry), job.first or 0)


def tokens_in(usage: Usage) -> int:
    return (usage.input_tokens or 0) + (usage.output_tokens or 0)


def charge(host: Host, caps: Iterable[Cap], dollars: float, tokens: int) -> None:
    """Call it in a transaction. The dollars are negative when an estimate was too high."""
    for key in {_today(), *(_key(cap) for cap in caps)}:
        spent, used = host.load(key) or (0, 0)
        host.save(key, (max(round(spent + dollars, 10), 0), max(used + tokens, 0)))


def spent_today(host: Host) -> float:
    return float((host.load(_today()) or (0, 0))[0])


def exceeded(host: Host, job: Job, caps: Iterable[Cap], daily: float | None) -> str | None:
    """Which cap has been reached, and how to go on."""
    if daily is not None and (spent := spent_today(host)) >= daily:
        return (
            f"Today's jobs have cost {_money(spent)}, and dailyCostUsd is {daily:g}. "
            "Wait until tomorrow, or raise it with `ai-cli config set dailyCostUsd`."
        )
    for cap in caps:
        spent, used = host.load(_key(cap)) or (0, 0)
        if cap.dollars is not None and spent >= cap.dollars:
            return _explain(host, job, cap, f"cost {_money(spent)}", MAX_COST, f"{cap.dollars:g}")
        if cap.tokens is not None and used >= cap.tokens:
            return _explain(host, job, cap, f"used {used:,} tokens", MAX_TOKENS, f"{cap.tokens:,}")
    return None


def _explain(host: Host, job: Job, cap: Cap, spent: str, option: str, limit: str) -> str:
    if cap.account != account_of(job, host):
        return (
            f"Job {cap.account}, with all that it started, has {spent}, and its {option} is "
            f"{limit}. Only a `run` from outside it can go on with this session."
        )
    whose = "The batch" if job.batch else "Its queue" if job.step and job.item else "The job"
    flag = option.replace("_", "-")
    ref = cap.account if job.batch else job.pid or job.previous
    return (
        f"{whose} has {spent}, and its {option} is {limit}. "
        f"To go on, give it a higher total: `ai-cli retry {ref} --{flag} N`."
    )


def _money(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 1 else f"${dollars:.3g}"


def _key(cap: Cap) -> str:
    return f"{NAME}/account/{cap.account}"


def _today() -> str:
    return f"{NAME}/day/{time.strftime('%Y-%m-%d')}"
