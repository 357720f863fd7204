"""The `query_usage` operation, for MCP, the CLI and Python."""

import time
from typing import Annotated, Any

from aicli_core.api import Arg, Client, Operation, iso_time, operation, operation_of
from aicli_plugin_usage import spend


@operation("query_usage", read_only=True, open_world=True)
def query_usage(
    client: Client,
    agents: Annotated[list[str] | None, Arg("Default: all.", flags=("--agent",))] = None,
    refresh: Annotated[bool, Arg("Skip the 120 s cache.")] = False,
) -> dict[str, Any]:
    """Show each agent's quota, and the tokens and cost of recent jobs. Spends no tokens."""
    from aicli_plugin_usage import quota  # late, as every plugin's command loads this module

    providers = quota.query(client.host, agents or (), refresh)
    chosen = {provider["agent"] for provider in providers} if agents else None
    now = time.time()
    reply = {
        "ok": True,
        "capturedAt": iso_time(now),
        "providers": providers,
        "spend": spend.report(client.host, now, chosen),
    }
    if not (client.inside and client.inside.access != "full"):  # it may not know other projects
        reply["spendByProject"] = spend.report(client.host, now, chosen, by_project=True)
    return reply


def register_tools() -> list[Operation]:
    return [operation_of(query_usage)]
