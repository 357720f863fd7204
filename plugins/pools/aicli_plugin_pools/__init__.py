"""`run --on POOL`: have ai-cli on another machine run the job, and mirror it here.

This plugin is both ends of the protocol. Other plugins add the kinds of pool.
"""

from typing import Any

from aicli_core.api import (
    Arg,
    Command,
    Host,
    Job,
    Option,
    Setting,
    Stage,
    Update,
    hookimpl,
    lazy_hook,
)

SETTING: Setting[dict[str, dict[str, Any]]] = Setting("pools", dict[str, dict[str, Any]], {})
SHIPPED = "shipped_as"  # on a worker, the option that holds the key of the job that it was sent

run_on_pool = lazy_hook("aicli_plugin_pools.following.run_on_pool")
check_installation = lazy_hook("aicli_plugin_pools.health.check_installation")
register_commands = lazy_hook("aicli_plugin_pools.command.register_commands")


@hookimpl
def config_settings() -> list[Setting[Any]]:
    return [SETTING]


@hookimpl
def run_options() -> list[Option]:
    return [Option(SHIPPED, str, Arg(internal=True))]


@hookimpl
def check_run(job: Job, host: Host) -> Update | None:
    if job.request.pool is None:
        return None
    from aicli_plugin_pools.settings import open_pool

    return Update(max_concurrent=open_pool(job.request.pool, host)[0].max_concurrent)


@hookimpl
def wrap_command(command: Command, stage: Stage, job: Job, host: Host) -> None:
    if stage is Stage.ENVIRONMENT and (key := job.request.options.get(SHIPPED)):
        from aicli_plugin_pools.checkout import Checkout

        Checkout(host, key).note_command(is_check=command.purpose != "agent")
