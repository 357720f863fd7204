"""The `query_usage` operation, for MCP, the CLI and Python."""

import time
from typing import TYPE_CHECKING, Annotated, Any

from aicli_core.api import Arg, iso_time, operation

if TYPE_CHECKING:
    from aicli_core.api import Client


@operation("query_usage", read_only=True, open_world=True)
def query_usage(
    client: "Client",
    agents: Annotated[list[str] | None, Arg("Default: all.", flags=("--agent",))] = None,
    refresh: Annotated[bool, Arg("Skip the 120 s cache.")] = False,
) -> dict[str, Any]:
    """Show each agent's quota, and the tokens and cost of recent jobs. Spends no tokens."""
    from aicli_plugin_usage import quota, spend

    providers = quota.query(client.host, agents or (), refresh)
    chosen = {provider["agent"] for provider in providers} if agents else None
    now = time.time()
    return {
        "ok": True,
        "capturedAt": iso_time(now),
        "providers": providers,
        "spend": spend.report(client.host, now, chosen),
    }
