"""JSON-RPC with `codex app-server`, which knows the account and spends no tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from aicli_core.api import Probe, Refused
from aicli_plugin_codex.command import WITHOUT_PARENT_SESSION

Ask = Callable[[str, dict[str, Any] | None], dict[str, Any]]


class Declined(Refused):
    """The server answered a request with an error."""


@contextmanager
def connect(probe: Probe) -> Iterator[Ask]:
    ids = count(1)
    with probe.talk(
        "app-server", "-c", "features.plugins=false", env=WITHOUT_PARENT_SESSION
    ) as server:

        def ask(method: str, params: dict[str, Any] | None) -> dict[str, Any]:
            number = next(ids)
            server.send({"id": number, "method": method, "params": params})
            reply = server.receive(id=number)
            if "error" in reply:
                raise Declined(f"Codex answered {method} with: {reply['error'].get('message')}")
            return dict(reply["result"])

        ask("initialize", {"clientInfo": {"name": "ai-cli", "version": "1"}})
        server.send({"method": "initialized"})
        yield ask


def read_account(ask: Ask) -> dict[str, Any]:
    """The account. Offline, `account/read` fails for a ChatGPT login, so give only its kind."""
    try:
        return ask("account/read", {})
    except Declined:
        status = ask("getAuthStatus", {})
        return status | {"account": status.get("authMethod") and {"type": status["authMethod"]}}
