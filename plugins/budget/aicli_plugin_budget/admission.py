"""Refuse a job whose cap cannot be enforced, or is already reached."""

import math
from typing import Any

from aicli_core.api import Batch, Host, Job, Refused, Target, Update
from aicli_plugin_budget import accounts
from aicli_plugin_budget.accounts import Cap
from aicli_plugin_budget.settings import DAILY_COST, MAX_COST, MAX_TOKENS, NAME, PRICES, Price

MAX_UNCAPPED_BATCH = 100  # over MCP


def check_run(job: Job, host: Host) -> Update | None:
    for option in (MAX_COST, MAX_TOKENS):
        if not 0 < job.request.options.get(option, 1) < math.inf:
            raise Refused(f"{option} must be a number above 0. Leave it out for no cap.")
    config = host.config.read()
    daily, configured = config.value_of(DAILY_COST), config.value_of(PRICES)
    inherited = _inherited(job, host)
    caps = [*inherited, *accounts.caps_of(job, host)]
    batch = job.batch
    if batch and batch.over_mcp and not (batch.pid or caps):
        _check_is_small(batch)
    if reason := accounts.exceeded(host, job, caps, daily):
        raise Refused(reason)
    for target in host.targets(job.request) if caps else ():
        _check_can_be_metered(host, target, caps, configured)
    return Update(note=accounts.Note(inherited, daily)) if inherited or daily else None


def _inherited(job: Job, host: Host) -> list[Cap]:
    """A retry or a follow-up keeps the caps of starters that have been cleaned up since."""
    previous = host.job(job.previous) if job.previous and job.ancestors else None
    kept = accounts.Note.of(previous).inherited if previous else []
    above = (cap for other in host.jobs(job.ancestors) for cap in accounts.caps_of(other, host))
    # Of two caps on one account the later holds, as a retry may have raised it.
    return list({cap.account: cap for cap in (*kept, *above)}.values())


def _check_is_small(batch: Batch) -> None:
    if batch.size > MAX_UNCAPPED_BATCH:
        raise Refused(
            f"A batch of more than {MAX_UNCAPPED_BATCH} jobs needs {MAX_COST} or {MAX_TOKENS}, "
            f"and this has {batch.size:,}. Ask the user how much it may spend in all."
        )


def _check_can_be_metered(
    host: Host, target: Target, caps: list[Cap], configured: dict[str, Price]
) -> None:
    from aicli_plugin_budget import prices  # late, as most jobs have no cap

    reports = host.agents[target.agent].running_usage
    if reports == "none":
        raise Refused(
            f"A cap cannot be enforced on {target.agent}, which reports no usage during a turn. "
            "Use another agent, or run it with no cap and from no job that has one."
        )
    # An agent that chooses its model, or may know its price, is judged at its first call.
    needs_price = reports == "tokens" and any(cap.dollars for cap in caps)
    if needs_price and target.model and not prices.tiers_of(host, configured, target):
        raise Refused(f"{MAX_COST} cannot be enforced. {prices.no_price(target.model)}")


def check_installation(host: Host) -> dict[str, dict[str, Any]]:
    try:
        daily = host.config.read().value_of(DAILY_COST)
    except Refused:  # `doctor` reports that under the config
        return {}
    if daily is None:
        return {}
    blind = [agent.id for agent in host.agents.values() if agent.running_usage == "none"]
    notes = [f"${accounts.spent_today(host):,.2f} of ${daily:,.2f} spent today"]
    notes += [f"cannot meter {', '.join(blind)}"] if blind else []
    return {NAME: {"notes": notes, "cannotMeter": blind}}
