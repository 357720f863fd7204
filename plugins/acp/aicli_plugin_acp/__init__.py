"""Run agents that speak the Agent Client Protocol: the known ones, and those in `acpAgents`."""

from typing import Any

from aicli_core.api import Agent, Host, Job, Refused, Setting, hookimpl, lazy_hook
from aicli_plugin_acp import configured

AICLI_API = 2


@hookimpl
def describe_agent(host: Host) -> list[Agent]:
    return [row.describe(name) for name, row in configured.rows(host).items()]


@hookimpl
def config_settings() -> list[Setting[Any]]:
    return [configured.SETTING]


@hookimpl
def check_run(job: Job, host: Host) -> None:
    if problem := configured.row_of(host, job.target.agent).problem:
        raise Refused(problem)


describe_variables = lazy_hook("aicli_plugin_acp.needs.describe_variables")
build_command = lazy_hook("aicli_plugin_acp.command.build_command")
parse_output = lazy_hook("aicli_plugin_acp.dialect.parse_output")
parse_exit = lazy_hook("aicli_plugin_acp.ending.parse_exit")
send_message = lazy_hook("aicli_plugin_acp.dialect.send_message")
interrupt_turn = lazy_hook("aicli_plugin_acp.dialect.interrupt_turn")
check_agent = lazy_hook("aicli_plugin_acp.health.check_agent")
