"""Price a running job's usage, add it to its accounts, and stop the job at a cap."""

import sqlite3

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aicli_core.api import Failure, Host, Job, Refused, Update, Usage
from aicli_plugin_budget import accounts, prices
from aicli_plugin_budget.accounts import Cap, tokens_in
from aicli_plugin_budget.settings import DAILY_COST, MAX_COST, NAME, PRICES, Price


class Tally(Struct, frozen=True, omit_defaults=True):
    """What a job has been charged for. It is saved with its accounts, so nothing counts twice."""

    attempts: int = 0
    usage: Usage = Usage()  # the latest attempt's, with its estimate
    prompt_tokens: int = 0  # of its latest model call, on which the price may depend
    has_price: bool = True
    dollars: float = 0  # these two are over all attempts
    tokens: int = 0


def review_usage(job: Job, host: Host) -> Update:
    caps = accounts.caps_of(job, host)
    try:
        config = host.config.read()
        daily, configured = config.value_of(DAILY_COST), config.value_of(PRICES)
    except Refused:  # `run` refuses such a file, and a slip in an editor must not end every job
        daily, configured = accounts.Note.of(job).daily, {}
    try:
        tally = _bring_up_to_date(job, host, caps, configured)
        reason = accounts.exceeded(host, job, caps, daily)
    except sqlite3.OperationalError as error:
        reason = f"Its spending could not be counted: {error}. Free some disk space, and retry it."
        return Update(verdict=Failure("budget", reason) if caps or daily is not None else None)
    warnings: tuple[str, ...] = ()
    if not tally.has_price:
        unknown = prices.no_price(_model_of(job))
        if any(cap.dollars for cap in caps):
            reason = reason or f"{MAX_COST} cannot be enforced. {unknown}"
        elif daily is not None:
            warnings = (f"dailyCostUsd does not count all of this job. {unknown}",)
    return Update(
        estimated_usd=tally.usage.estimated_usd,
        warnings=warnings,
        verdict=Failure("budget", reason) if reason else None,
    )


def finish_job(job: Job, host: Host) -> None:
    if tokens_in(job.usage) or job.usage.dollars:
        host.save(_key(job), None)


def _bring_up_to_date(job: Job, host: Host, caps: list[Cap], configured: dict[str, Price]) -> Tally:
    if not (tokens_in(job.usage) or job.usage.dollars):
        return Tally()
    before = tally = msgspec.convert(host.load(_key(job)) or {}, Tally)
    if tally.attempts != len(job.attempts):
        tally = Tally(len(job.attempts))
    tally = _priced(tally, job, host, configured)
    total = sum((attempt.usage for attempt in job.attempts[:-1]), tally.usage)
    tally = replace(tally, dollars=total.dollars or 0, tokens=tokens_in(total))
    if tally != before:
        with host.transaction():
            dollars, tokens = tally.dollars - before.dollars, tally.tokens - before.tokens
            accounts.charge(host, caps, dollars, tokens)
            host.save(_key(job), tally)
    return tally


def _priced(tally: Tally, job: Job, host: Host, configured: dict[str, Price]) -> Tally:
    """An agent's own figure covers all so far. Only the tokens that come after it are estimated."""
    attempt, before = job.attempts[-1], tally.usage
    usage = replace(attempt.usage, estimated_usd=before.estimated_usd)
    if usage.cost_usd is not None and (usage.cost_usd != before.cost_usd or not usage.cost_usd):
        return replace(tally, usage=replace(usage, estimated_usd=None), has_price=True)
    if usage == before:
        return tally
    if not (tiers := prices.tiers_of(host, configured, attempt.target, attempt.model_used)):
        return replace(tally, usage=usage, has_price=False)
    prompt_tokens = (usage.input_tokens or 0) - (before.input_tokens or 0) or tally.prompt_tokens
    agent = host.agents.get(attempt.target.agent)
    if agent and agent.running_usage == "none":  # it is the sum of many prompts
        prompt_tokens = 0
    estimate = (before.estimated_usd or 0) + prices.cost_of(before, usage, tiers, prompt_tokens)
    usage = replace(usage, estimated_usd=max(estimate, 0))
    return replace(tally, usage=usage, prompt_tokens=prompt_tokens)


def _model_of(job: Job) -> str:
    attempt = job.attempts[-1]
    return attempt.model_used or attempt.target.model or attempt.target.name or attempt.target.agent


def _key(job: Job) -> str:
    return f"{NAME}/job/{job.pid}"
