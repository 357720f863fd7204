"""The `doctor` operation: what is installed, what is wrong, and how to fix it."""

import os
import sqlite3
from typing import Any

from aicli_core.engine import routing
from aicli_core.engine.health import check_agents
from aicli_core.engine.host import Host
from aicli_core.model.agents import Health
from aicli_core.model.errors import Refused
from aicli_core.plugin.declarations import explain
from aicli_core.service import catalog
from aicli_core.service.catalog import known
from aicli_core.storage.config import Snapshot
from aicli_core.system.binaries import Location, locate

PROBE_TIMEOUT_SEC = 15
_CHECKS = {
    "binaryAvailability": True,
    "pathResolution": True,
    "loginState": True,
    "termsAcceptance": False,
}


def doctor(host: Host) -> dict[str, Any]:
    plugins, state = _plugins(host), _state(host)
    agents = host.agents.values()
    locations = {agent.id: locate(agent.binary) for agent in agents if agent.binary}
    present = [agent for agent in agents if not agent.binary or locations[agent.id].path]
    health = check_agents(host, present, PROBE_TIMEOUT_SEC)
    snapshot = host.config.read()
    # Routing reads the store, so with a broken one only the file itself can be judged.
    problems = list(snapshot.ignored) if "problems" in state else config_problems(host, snapshot)
    return {
        "checks": dict(_CHECKS),
        **{
            agent: _location(location) | _health(agent, health.get(agent, Health()))
            for agent, location in locations.items()
        },
        "backends": {a.id: _health(a.id, health[a.id]) for a in agents if not a.binary},
        "config": catalog.config_status(snapshot) | known(problems=problems),
        "state": state,
        "plugins": plugins,
    }


def config_problems(host: Host, snapshot: Snapshot) -> list[str]:
    """Settings that are well formed, but lead nowhere or have no effect."""
    config = snapshot.config
    problems = list(snapshot.ignored)
    problems += [alias["error"] for alias in catalog.aliases(host, config) if "error" in alias]
    if config.default_model is not None:
        try:
            routing.choose_target(host, config, None, None, None)
        except Refused as error:
            problems.append(str(error))
    for name, effort in config.alias_reasoning_effort.items():
        try:
            routing.choose_target(host, config, name, effort, None)
        except Refused as error:
            problems.append(f"aliasReasoningEffort.{name} has no effect. {error}")
    efforts = catalog.all_efforts(host)
    defaults = {
        "defaultReasoningEffort": config.default_reasoning_effort or "",
        routing.EFFORT_VARIABLE: os.environ.get(routing.EFFORT_VARIABLE, ""),
    }
    problems += [
        f"{name} is {effort!r}, which no agent takes. Use one of: {', '.join(efforts)}."
        for name, effort in defaults.items()
        if effort.strip().lower() not in ("", *efforts)
    ]
    return problems


def _location(location: Location) -> dict[str, Any]:
    return {
        "configuredCommand": location.command,
        "resolvedPath": location.path,
        "available": location.path is not None,
        "lookup": location.lookup,
    } | known(error=location.error)


def _health(agent: str, health: Health) -> dict[str, Any]:
    problems = list(health.problems)
    if health.logged_in is False and not problems:
        problems.append(f"{agent} is not logged in. Start it in a terminal and log in.")
    return health.details | known(
        version=health.version, loggedIn=health.logged_in, billing=health.billing, problems=problems
    )


def _plugins(host: Host) -> dict[str, Any]:
    plugins = host.plugins
    plugins.check_declarations()
    problems = [
        f"Plugin {name} is disabled until its package is upgraded or repaired. {error}"
        for name, error in plugins.errors.items()
    ]
    loaded = [plugin.name for plugin in plugins.installed if plugin.name not in plugins.errors]
    return {"loaded": loaded} | known(problems=problems)


def _state(host: Host) -> dict[str, Any]:
    state = {"path": str(host.state_dir)}
    try:
        host.save("core/doctor", None)  # a write that changes nothing
    except (OSError, sqlite3.Error) as error:
        return state | {"problems": [str(explain(error, host.store.path))]}
    except Refused as error:
        return state | {"problems": [str(error)]}
    return state
