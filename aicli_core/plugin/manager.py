"""Load plugins and call their hooks. One that breaks is set aside; the others go on."""

import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import reduce
from importlib import import_module
from typing import Any, cast

import pluggy

from aicli_core import hookspecs
from aicli_core.model.agents import Agent
from aicli_core.model.errors import Refused, describe
from aicli_core.plugin.discovery import Installed

Parser = Callable[[str, dict[str, Any]], Any]

JOB_HOOKS = ("prepare_job", "review_attempt", "finish_job")


def disabled_names() -> set[str]:
    return {name.strip() for name in os.environ.get("AI_CLI_DISABLE_PLUGINS", "").split(",")}


class Plugins:
    """Hooks are called on one plugin at a time, so that every error has an owner."""

    def __init__(self, installed: Iterable[Installed]) -> None:
        self.installed = sorted(installed, key=lambda plugin: (plugin.name, plugin.distribution))
        self.errors: dict[str, str] = {}
        self.agents: dict[str, Agent] = {}
        self._owners: dict[str, str] = {}
        self._manager = pluggy.PluginManager("aicli")
        self._manager.add_hookspecs(hookspecs)
        for plugin in self.installed:
            with self._disabling_on_error(plugin.name):
                self._load(plugin)

    def _load(self, plugin: Installed) -> None:
        module, _, attributes = plugin.module.partition(":")
        loaded = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
        if (needed := getattr(loaded, "AICLI_API", 0)) > hookspecs.API_VERSION:
            raise Refused(f"It needs plugin API {needed}. Upgrade ai-cli.")
        self._manager.register(loaded, plugin.name)
        self._manager.check_pending()
        if agent := self.call(plugin.name, "describe_agent"):
            if agent.id in self._owners:
                raise Refused(f"Plugin {self._owners[agent.id]} already adds agent {agent.id}.")
            self.agents[agent.id] = agent
            self._owners[agent.id] = plugin.name

    @contextmanager
    def _disabling_on_error(self, name: str) -> Iterator[None]:
        # Stdout may carry JSON. It is shared, so with other threads about it is left alone.
        alone = threading.active_count() == 1
        try:
            with redirect_stdout(sys.stderr) if alone else nullcontext():
                yield
        except (Exception, SystemExit) as error:
            self.errors[name] = describe(error)
            if self._manager.has_plugin(name):
                self._manager.unregister(name=name)
            for agent in [agent for agent, owner in self._owners.items() if owner == name]:
                del self.agents[agent], self._owners[agent]

    def owner(self, agent: str) -> str:
        """The name of the plugin that adds an agent."""
        if agent not in self._owners:
            raise Refused(
                f"The {agent} agent's plugin is not installed, is disabled or failed to load. "
                "See `ai-cli plugins`."
            )
        return self._owners[agent]

    def hooks_of(self, name: str) -> list[str]:
        plugin = self._manager.get_plugin(name)
        return sorted(caller.name for caller in self._manager.get_hookcallers(plugin) or ())

    def implementing(self, hook: str, agent: str | None = None) -> list[str]:
        """The plugins that have `hook`. Given an agent, other agents' plugins are left out."""
        others = {name for other, name in self._owners.items() if agent not in (None, other)}
        return sorted(self._implementations(hook).keys() - others)

    def _implementations(self, hook: str) -> dict[str, pluggy.HookImpl]:
        caller: pluggy.HookCaller = getattr(self._manager.hook, hook)
        return {impl.plugin_name: impl for impl in caller.get_hookimpls()}

    def call(self, name: str, hook: str, /, **arguments: object) -> Any:
        """Call one plugin's hook, giving None if it has none. Any error becomes Refused."""
        impl = self._implementations(hook).get(name)
        if impl is None:
            return None
        try:
            result = impl.function(*(arguments[argument] for argument in impl.argnames))
            return list(result) if isinstance(result, Iterator) else result
        except Refused:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, sqlite3.Error) and "host" in impl.argnames:  # not its fault
                from aicli_core.plugin.declarations import explain

                raise explain(error, cast(Any, arguments["host"]).store.path) from error
            raise Refused(
                f"Plugin {name} failed in {hook}: {describe(error)}. "
                f"Upgrade it, or turn it off with AI_CLI_DISABLE_PLUGINS={name}."
            ) from error

    def declared(self, hook: str) -> list[Any]:
        """Everything that the plugins declare through `hook`. One that raises is disabled."""
        items: list[Any] = []
        for name in self.implementing(hook):
            with self._disabling_on_error(name):
                items += self.call(name, hook)
        return items

    def check_declarations(self) -> None:
        """A plugin that loaded can still break in these hooks. This puts it in `errors`."""
        for hook in ("run_options", "register_commands", "register_tools"):
            self.declared(hook)

    def line_parser(self, agent: str, hook: str = "parse_output") -> Parser | None:
        """The agent's hook with no layer around it, since it runs for every line."""
        name = self.owner(agent)
        impl = self._implementations(hook).get(name)
        if impl is None or impl.argnames == ("line", "state"):
            return impl and impl.function
        return lambda line, state: self.call(name, hook, line=line, state=state)

    def needed_by(self, agent: str) -> dict[str, str]:
        """The modules, by plugin name, that a supervisor of this agent has to load."""
        names = {name for hook in JOB_HOOKS for name in self.implementing(hook, agent)}
        names.add(self.owner(agent))
        return {plugin.name: plugin.module for plugin in self.installed if plugin.name in names}


def describe_plugins(loaded: Plugins, installed: Iterable[Installed]) -> list[dict[str, Any]]:
    loaded.check_declarations()
    rows = []
    for plugin in sorted(installed, key=lambda plugin: plugin.name):
        error = loaded.errors.get(plugin.name)
        disabled = plugin.name in disabled_names()
        row = {
            "name": plugin.name,
            "distribution": plugin.distribution,
            "version": plugin.version,
            "status": "disabled" if disabled else "error" if error else "loaded",
            "hooks": [] if disabled or error else loaded.hooks_of(plugin.name),
        }
        rows.append(row | ({"error": error} if error else {}))
    return rows
