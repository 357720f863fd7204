"""The `models` operation. Where a name leads is always asked of `routing`."""

import os
from typing import Any

from aicli_core.engine import routing
from aicli_core.engine.access import levels_of
from aicli_core.engine.context import Engine
from aicli_core.model.agents import Agent
from aicli_core.model.errors import Refused
from aicli_core.model.replies import filled
from aicli_core.model.reports import (
    Abilities,
    AliasRow,
    ConfigFile,
    FileStatus,
    Models,
    Route,
    UserConfig,
    with_agents,
)
from aicli_core.storage.config import Config, Snapshot
from aicli_core.system.binaries import installed_first, is_installed


def describe(engine: Engine, snapshot: Snapshot) -> Models:
    agents = installed_first(engine.agents.values())
    listings = engine.store.load_shared(routing.MODELS_CACHE_KEY) or {}
    sandboxed = bool(engine.hooks.find_sandbox().name)
    reply: Models = {
        "aliases": aliases(engine, snapshot.config),
        "dynamicModelBackends": routing.dynamic_backends(engine),
        "default": _default(engine, snapshot),
        "agents": {a.id: _abilities(a, listings.get(a.id, {}), sandboxed) for a in agents},
        "userConfig": _user_config(engine, snapshot),
    }
    return with_agents(reply, {a.id: _names(a, listings.get(a.id, {})) for a in agents})


def aliases(engine: Engine, config: Config) -> list[AliasRow]:
    builtin, standing = routing.builtin_aliases(engine), routing.standing_aliases(engine, config)
    added = [name for name in config.alias_model if not routing.find_ignoring_case(standing, name)]
    rows = []
    for name in [*standing, *added]:
        chosen = routing.find_ignoring_case(config.alias_model, name)
        is_users = bool(chosen) or name in config.npm_aliases
        row: AliasRow = {
            "name": name,
            "resolvesTo": chosen or standing[name].model,
            "agent": None,
            "source": "config" if is_users else "builtin",
        }
        try:
            target = routing.route(engine, config, name)
        except Refused as error:
            row["error"] = str(error)
        else:
            row["agent"] = target.agent
            if target.effort:
                row["defaultReasoningEffort"] = target.effort
        if is_users and name in builtin:
            row["builtinResolvesTo"] = builtin[name].model
        rows.append(row)
    return rows


def all_efforts(engine: Engine) -> list[str]:
    """Every effort that some model takes."""
    efforts: list[str] = []
    for agent in engine.agents.values():
        if agent.efforts:
            lists = (*agent.model_efforts.values(), *routing.live_models(engine, agent.id).values())
            efforts += [*agent.efforts, *(effort for listed in lists for effort in listed)]
    return list(dict.fromkeys(efforts))


def config_file(snapshot: Snapshot) -> ConfigFile:
    status: FileStatus = {
        "state": snapshot.state,
        "errorCode": snapshot.error_code or "",
        "reason": snapshot.reason or "",
        "message": snapshot.problem or "",
    }
    return {
        "path": str(snapshot.path) if snapshot.path else None,
        "exists": snapshot.state != "missing",
        "status": filled(status),
    }


def _default(engine: Engine, snapshot: Snapshot) -> Route:
    """Where a run that names no model would go."""
    try:
        target = routing.choose_target(engine, snapshot.usable(), None, None, None)
    except Refused as error:
        return {"agent": None, "error": str(error)}
    effort, model = target.effort or "", target.name or ""
    return filled(Route(agent=target.agent, defaultReasoningEffort=effort, model=model))


def _user_config(engine: Engine, snapshot: Snapshot) -> UserConfig:
    config, builtin, file = snapshot.config, routing.builtin_aliases(engine), config_file(snapshot)
    settings: UserConfig = {
        "path": file["path"],
        "exists": file["exists"],
        "status": file["status"],
        "defaultModel": config.default_model or "",
        "aliasModel": config.alias_model,
        "envOverride": os.environ.get(routing.EFFORT_VARIABLE, "").strip().lower(),
        "defaultReasoningEffort": config.default_reasoning_effort or "",
        "aliasReasoningEffort": config.alias_reasoning_effort,
    }
    return {
        **filled(settings),
        "path": file["path"],
        "builtinAliasReasoningEffort": {name: a.effort for name, a in builtin.items() if a.effort},
        "builtinAliasModel": {name: alias.model for name, alias in builtin.items()},
    }


def _names(agent: Agent, listing: dict[str, Any]) -> list[str]:
    live = [model.get("runAs", model["name"]) for model in listing.get("models", ())]
    return list(dict.fromkeys([*live, *agent.models]))


def _abilities(agent: Agent, listing: dict[str, Any], sandboxed: bool) -> Abilities:
    """With what the last refresh found. `unconfirmed` are our names that the CLI did not list."""
    live = {model["name"]: model["efforts"] for model in listing.get("models", ())}
    usual = set(agent.efforts)
    abilities: Abilities = {
        "installed": is_installed(agent),
        "efforts": list(agent.efforts),
        "access": [*levels_of(agent, sandboxed=sandboxed)],
        "refreshedAt": listing.get("at", ""),
        "refreshError": listing.get("error") or "",
        "unconfirmed": [name for name in agent.models if live and name not in (agent.id, *live)],
        "modelEfforts": {
            name: own for name, own in live.items() if usual and own and set(own) != usual
        },
    }
    return {**filled(abilities), "efforts": list(agent.efforts)}
