"""Pi's version, and the models that it has a login for."""

from typing import Any

from aicli_core.api import Health, Model, Probe
from aicli_plugin_pi import EFFORTS


def check_agent(probe: Probe, list_models: bool) -> Health:
    version = probe.version()
    with probe.talk("--mode", "rpc", "--no-session", "--no-mcp", "--offline") as pi:
        pi.send({"id": "models", "type": "get_available_models"})
        listed = pi.receive(id="models").get("data", {}).get("models", [])
    models = tuple(Model(f"pi-{it['provider']}/{it['id']}", _efforts(it)) for it in listed)
    return Health(
        version=version,
        logged_in=bool(listed),
        models=models if list_models else None,
        problems=() if listed else ("Pi has no login. Run `pi auth login PROVIDER`.",),
        details={"providers": sorted({it["provider"] for it in listed})} if listed else {},
    )


def _efforts(model: dict[str, Any]) -> tuple[str, ...]:
    """A model's map has null for a level that it lacks. The two highest must be in it."""
    if not model.get("reasoning"):
        return ()
    levels = dict.fromkeys(EFFORTS[:-2], True) | (model.get("thinkingLevelMap") or {})
    return tuple(level for level in EFFORTS if levels.get(level) is not None)
