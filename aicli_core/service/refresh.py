"""`models --refresh`: ask the installed CLIs for their own lists, and keep them in the store."""

import time
from typing import Any

from aicli_core.engine import routing
from aicli_core.engine.context import Engine
from aicli_core.model.agents import Model
from aicli_core.model.errors import Refused
from aicli_core.model.text import iso_time
from aicli_core.service.health import check_agents
from aicli_core.storage.config import Config
from aicli_core.system.binaries import is_installed

REFRESH_TIMEOUT_SEC = 20  # some CLIs fetch their list over the network


def refresh_models(engine: Engine) -> None:
    """An agent that fails to answer keeps its last list."""
    config, store = engine.config.read().config, engine.store
    installed = list(filter(is_installed, engine.agents.values()))
    updates: dict[str, dict[str, Any]] = {}
    for agent, health in check_agents(engine, installed, REFRESH_TIMEOUT_SEC, True).items():
        updates[agent] = {"error": " ".join(health.problems) or None}
        if health.models is not None:
            entries = [_cache_entry(engine, config, agent, model) for model in health.models]
            updates[agent] |= {"models": entries, "at": iso_time(time.time())}
    with store.transaction():
        listings = store.load_shared(routing.MODELS_CACHE_KEY) or {}
        merged = {agent: listings.get(agent, {}) | update for agent, update in updates.items()}
        store.save_shared(routing.MODELS_CACHE_KEY, listings | merged)


def _cache_entry(engine: Engine, config: Config, agent: str, model: Model) -> dict[str, Any]:
    """A name that would not lead to its agent is shown as AGENT:MODEL."""
    entry = {"name": model.name, "efforts": model.efforts}
    try:
        leads_there = routing.match(engine, config, model.name)[0] == agent
    except Refused:
        leads_there = False
    return entry if leads_there else entry | {"runAs": f"{agent}:{model.name}"}
