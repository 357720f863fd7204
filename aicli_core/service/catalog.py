"""The `models` operation. Where a name leads is always asked of `routing`."""

import os
import time
from typing import Any

from aicli_core.engine import routing
from aicli_core.engine.host import Host
from aicli_core.model.agents import Agent, Model
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import Target
from aicli_core.model.text import iso_time
from aicli_core.storage.config import Config, Snapshot
from aicli_core.system.binaries import is_installed

REFRESH_TIMEOUT_SEC = 20  # some CLIs fetch their list over the network


def models(host: Host, refresh: bool = False) -> dict[str, Any]:
    snapshot = host.config.read()
    if refresh:
        _refresh(host, snapshot.config)
    return describe(host, snapshot)


def describe(host: Host, snapshot: Snapshot) -> dict[str, Any]:
    agents = host.agents.values()
    listings = host.load(routing.MODELS_CACHE_KEY) or {}
    return {
        "aliases": aliases(host, snapshot.config),
        **{agent.id: _names(agent, listings.get(agent.id, {})) for agent in agents},
        "dynamicModelBackends": routing.dynamic_backends(host),
        "default": _default(host, snapshot),
        "agents": {a.id: _abilities(a) | _freshness(a, listings.get(a.id, {})) for a in agents},
        "userConfig": config_status(snapshot) | _overrides(host, snapshot.config),
    }


def aliases(host: Host, config: Config) -> list[dict[str, Any]]:
    builtin = routing.builtin_aliases(host)
    added = [name for name in config.alias_model if not routing.find_ignoring_case(builtin, name)]
    entries = []
    for name in [*builtin, *added]:
        original = builtin[name].model if name in builtin else None
        chosen = routing.find_ignoring_case(config.alias_model, name)
        entry: dict[str, Any] = {"name": name, "resolvesTo": chosen or original}
        try:
            entry |= _destination(routing.route(host, config, name))
        except Refused as error:
            entry |= {"agent": None, "error": str(error)}
        entry["source"] = "config" if chosen else "builtin"
        entries.append(entry | known(builtinResolvesTo=chosen and original))
    return entries


def all_efforts(host: Host) -> list[str]:
    """Every effort that some model takes."""
    efforts: list[str] = []
    for agent in host.agents.values():
        if agent.efforts:
            live = routing.live_models(host, agent.id).values()
            efforts += [*agent.efforts, *(effort for listed in live for effort in listed)]
    return list(dict.fromkeys(efforts))


def config_status(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "path": snapshot.path and str(snapshot.path),
        "exists": snapshot.state != "missing",
        "status": known(
            state=snapshot.state,
            errorCode=snapshot.error_code,
            reason=snapshot.reason,
            message=snapshot.problem,
        ),
    }


def known(**values: object) -> dict[str, Any]:
    """The contract leaves out what has no value."""
    return {name: value for name, value in values.items() if value not in (None, "", [], {})}


def _destination(target: Target) -> dict[str, Any]:
    return known(agent=target.agent, defaultReasoningEffort=target.effort)


def _default(host: Host, snapshot: Snapshot) -> dict[str, Any]:
    """Where a run that names no model would go."""
    try:
        target = routing.choose_target(host, snapshot.usable(), None, None, None)
    except Refused as error:
        return {"agent": None, "error": str(error)}
    return _destination(target) | known(model=target.name)


def _overrides(host: Host, config: Config) -> dict[str, Any]:
    builtin = routing.builtin_aliases(host)
    return known(
        defaultModel=config.default_model,
        aliasModel=config.alias_model,
        envOverride=os.environ.get(routing.EFFORT_VARIABLE, "").strip().lower(),
        defaultReasoningEffort=config.default_reasoning_effort,
        aliasReasoningEffort=config.alias_reasoning_effort,
    ) | {
        "builtinAliasReasoningEffort": {name: a.effort for name, a in builtin.items() if a.effort},
        "builtinAliasModel": {name: alias.model for name, alias in builtin.items()},
    }


def _names(agent: Agent, listing: dict[str, Any]) -> list[str]:
    live = [model.get("runAs", model["name"]) for model in listing.get("models", ())]
    return list(dict.fromkeys([*live, *agent.models]))


def _abilities(agent: Agent) -> dict[str, Any]:
    return {
        "installed": is_installed(agent),
        "efforts": list(agent.efforts),
        "access": list(agent.access),
    }


def _freshness(agent: Agent, listing: dict[str, Any]) -> dict[str, Any]:
    """What the last refresh found. `unconfirmed` are built-in names that the CLI did not list."""
    live = {model["name"]: model["efforts"] for model in listing.get("models", ())}
    usual = set(agent.efforts)
    return known(
        refreshedAt=listing.get("at"),
        refreshError=listing.get("error"),
        unconfirmed=[name for name in agent.models if live and name not in (agent.id, *live)],
        modelEfforts={
            name: own for name, own in live.items() if usual and own and set(own) != usual
        },
    )


def _refresh(host: Host, config: Config) -> None:
    """An agent that fails to answer keeps its last list."""
    from aicli_core.engine.health import check_agents

    installed = list(filter(is_installed, host.agents.values()))
    updates: dict[str, dict[str, Any]] = {}
    for agent, health in check_agents(host, installed, REFRESH_TIMEOUT_SEC, True).items():
        updates[agent] = {"error": " ".join(health.problems) or None}
        if health.models is not None:
            entries = [_cache_entry(host, config, agent, model) for model in health.models]
            updates[agent] |= {"models": entries, "at": iso_time(time.time())}
    with host.transaction():
        listings = host.load(routing.MODELS_CACHE_KEY) or {}
        merged = {agent: listings.get(agent, {}) | update for agent, update in updates.items()}
        host.save(routing.MODELS_CACHE_KEY, listings | merged)


def _cache_entry(host: Host, config: Config, agent: str, model: Model) -> dict[str, Any]:
    """A name that would not lead to its agent is shown as AGENT:MODEL."""
    entry = {"name": model.name, "efforts": model.efforts}
    try:
        leads_there = routing.match(host, config, model.name)[0] == agent
    except Refused:
        leads_there = False
    return entry if leads_there else entry | {"runAs": f"{agent}:{model.name}"}
