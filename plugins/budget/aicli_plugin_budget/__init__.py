"""Cap what a job, a batch and a day may spend, and estimate the costs that agents do not give."""

from typing import Any

from aicli_core.api import Arg, Option, Setting, hookimpl, lazy_hook
from aicli_plugin_budget.settings import DAILY_COST, MAX_COST, MAX_TOKENS, PRICES

AICLI_AT_BOTH_ENDS = True  # a worker holds its job to the cap too, for when it is out of reach

check_run = lazy_hook("aicli_plugin_budget.admission.check_run")
check_installation = lazy_hook("aicli_plugin_budget.admission.check_installation")
review_usage = lazy_hook("aicli_plugin_budget.metering.review_usage")
finish_job = lazy_hook("aicli_plugin_budget.metering.finish_job")


@hookimpl
def run_options() -> list[Option]:
    return [
        _cap(MAX_COST, float, "dollars", "Cap in USD, subjobs included; a batch's total."),
        _cap(MAX_TOKENS, int, "tokens"),
    ]


def _cap(name: str, kind: type, unit: str, for_models: str = "") -> Option:
    text = f"Stop the job at this many {unit}, with all that it starts. For a batch, the total."
    return Option(name, kind, Arg(for_models, cli_help=text, preset="limit", for_retry=True))


@hookimpl
def config_settings() -> list[Setting[Any]]:
    return [DAILY_COST, PRICES]
