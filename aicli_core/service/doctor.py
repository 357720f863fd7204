"""The `doctor` operation: what is installed, what is wrong, and how to fix it."""

import os
import sqlite3
from typing import cast

from aicli_core.engine import access, routing
from aicli_core.engine.context import Engine
from aicli_core.model.agents import Health
from aicli_core.model.errors import Refused
from aicli_core.model.replies import filled
from aicli_core.model.reports import (
    AgentReport,
    Doctor,
    PluginsReport,
    SandboxReport,
    StateReport,
    with_agents,
)
from aicli_core.service import catalog
from aicli_core.service.health import check_agents
from aicli_core.service.plugin_list import list_plugins
from aicli_core.storage.config import Snapshot
from aicli_core.system.binaries import Location, installed_first, locate

PROBE_TIMEOUT_SEC = 15
_CHECKS = {
    "binaryAvailability": True,
    "pathResolution": True,
    "loginState": True,
    "termsAcceptance": False,
}


def doctor(engine: Engine) -> Doctor:
    plugins, state = _plugins(engine), _state(engine)
    agents = installed_first(engine.agents.values())
    locations = {agent.id: locate(agent.binary) for agent in agents if agent.binary}
    present = [agent for agent in agents if not agent.binary or locations[agent.id].path]
    health = check_agents(engine, present, PROBE_TIMEOUT_SEC)
    snapshot = engine.config.read()
    config = catalog.config_file(snapshot)
    # Routing reads the store, so with a broken one only the file itself can be judged.
    judge = _file_problems if "problems" in state else config_problems
    if problems := judge(engine, snapshot):
        config["problems"] = problems
    reply: Doctor = {
        "checks": dict(_CHECKS),
        "backends": {a.id: _health(a.id, health[a.id]) for a in agents if not a.binary},
        "sandbox": _sandbox(engine, snapshot),
        "config": config,
        "state": state,
        "plugins": plugins,
        "others": engine.hooks.check_installation(),
    }
    reports = {
        agent: _health(agent, health.get(agent, Health())) | _location(location)
        for agent, location in locations.items()
    }
    return with_agents(reply, reports)


def _sandbox(engine: Engine, snapshot: Snapshot) -> SandboxReport:
    try:
        sandbox = engine.hooks.find_sandbox(refresh=True)
    except Refused as error:
        return {"name": None, "problems": [str(error)]}
    report: SandboxReport = {"name": sandbox.name}
    if sandbox.gaps:
        report["gaps"] = list(sandbox.gaps)
    if sandbox.name is None and not snapshot.settles_access:
        report["problems"] = [access.advice_without(sandbox)]
    elif sandbox.advice:
        report["advice"] = sandbox.advice
    return report


def _file_problems(engine: Engine, snapshot: Snapshot) -> list[str]:
    settings = engine.hooks.config_settings()
    problems = [
        f"{key!r} is ignored: it is not a setting." for key in snapshot.unknown_keys(settings)
    ]
    for setting in settings if snapshot.state != "error" else ():
        try:
            snapshot.value_of(setting)
        except Refused as error:
            problems.append(str(error))
    return [*problems, *snapshot.ignored]


def config_problems(engine: Engine, snapshot: Snapshot) -> list[str]:
    """Settings that are well formed, but lead nowhere or have no effect."""
    config = snapshot.config
    problems = _file_problems(engine, snapshot)
    problems += [alias["error"] for alias in catalog.aliases(engine, config) if "error" in alias]
    if config.default_model is not None:
        try:
            routing.choose_target(engine, config, None, None, None)
        except Refused as error:
            problems.append(str(error))
    for name, effort in config.alias_reasoning_effort.items():
        try:
            routing.choose_target(engine, config, name, effort, None)
        except Refused as error:
            problems.append(f"aliasReasoningEffort.{name} has no effect. {error}")
    efforts = catalog.all_efforts(engine)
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


def _location(location: Location) -> AgentReport:
    report: AgentReport = {
        "configuredCommand": location.command,
        "resolvedPath": location.path,
        "available": location.path is not None,
        "lookup": location.lookup,
    }
    if location.error:
        report["error"] = location.error
    return report


def _health(agent: str, health: Health) -> AgentReport:
    problems = list(health.problems)
    if health.logged_in is False and not problems:
        problems.append(f"{agent} is not logged in. Start it in a terminal and log in.")
    report: AgentReport = {
        "version": health.version or "",
        "billing": health.billing or "",
        "problems": problems,
    }
    if health.logged_in is not None:
        report["loggedIn"] = health.logged_in
    return cast(AgentReport, {**health.details, **filled(report)})


def _plugins(engine: Engine) -> PluginsReport:
    rows = list_plugins(engine)
    report: PluginsReport = {"loaded": sorted(engine.plugins.loaded)}
    problems = [
        f"Plugin {row['name']} is {'partly ' if row['hooks'] else ''}disabled until its package is "
        f"upgraded or repaired. {row['error']}"
        for row in rows
        if "error" in row
    ]
    if problems := [*problems, *engine.plugins.left_out]:
        report["problems"] = problems
    return report


def _state(engine: Engine) -> StateReport:
    state: StateReport = {"path": str(engine.state_dir)}
    try:
        engine.store.save_shared("core/doctor", None)  # a write that changes nothing
    except (OSError, sqlite3.Error) as error:
        state["problems"] = [str(engine.store.explain(error))]
    except Refused as error:
        state["problems"] = [str(error)]
    return state
