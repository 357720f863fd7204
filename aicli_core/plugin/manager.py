"""Load plugins into pluggy. One that breaks is set aside, and the others go on."""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from functools import partial, reduce
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any

import pluggy

from aicli_core.model.agents import Agent
from aicli_core.model.errors import Interruption, Refused, describe
from aicli_core.plugin import answers, specs
from aicli_core.plugin.discovery import Installed
from aicli_core.plugin.host import Host

JOB_HOOKS = (
    "prepare_job",
    "resume_job",
    "prepare_attempt",
    "brief_agent",
    "wrap_command",
    "review_usage",
    "review_attempt",
    "review_check",
    "complete_job",
    "finish_job",
    "announce_job",
)


def disabled_names() -> set[str]:
    return {name.strip() for name in os.environ.get("AI_CLI_DISABLE_PLUGINS", "").split(",")}


class _Pluggy(pluggy.PluginManager):
    """Reads a module's hooks from its dict. pluggy's careful search is a tenth of a `run`."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        if inspect.ismodule(plugin):
            return _mark(vars(plugin).get(name), "aicli_impl")
        return super().parse_hookimpl_opts(plugin, name)

    def parse_hookspec_opts(self, module_or_class: object, name: str) -> Any:
        return _mark(vars(module_or_class).get(name), "aicli_spec")


def _mark(member: object, attribute: str) -> Any:
    return getattr(member, attribute, None) if type(member) in (FunctionType, MethodType) else None


class PluginManager:
    """Knows which plugins are loaded and what they implement. `Hooks` makes the calls."""

    def __init__(self, host_for: Callable[[str], Host]) -> None:
        self._host_for = host_for
        self.loaded: dict[str, Installed] = {}  # by name, in the order of precedence
        self.errors: dict[str, str] = {}  # why a plugin is disabled
        self.refusals: dict[str, str] = {}  # why a loaded one's tools or commands are left out
        self.agents: dict[str, Agent] = {}
        self.local: set[str] = set()  # those that see to a job here, even if it runs on a pool
        self.at_both_ends: set[str] = set()  # and those that do so on its worker too
        self.left_out: list[str] = []  # a sentence for each listed agent whose id cannot be used
        self._listed: dict[str, str] = {}  # the ids that came in a list, by their lower case
        self._owners: dict[str, str] = {}
        self._by_hook: dict[str, dict[str, pluggy.HookImpl]] = {}  # and then by plugin
        self._pluggy = _Pluggy("aicli")
        self._pluggy.add_hookspecs(specs)

    def load(self, plugins: Iterable[Installed]) -> None:
        """Add those that have not been tried yet."""
        for plugin in plugins:
            if plugin.name not in self.loaded and plugin.name not in self.errors:
                with self.disabling_on_error(plugin.name):
                    self._load(plugin)

    def _load(self, plugin: Installed) -> None:
        module, _, attributes = plugin.module.partition(":")
        namespace = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
        if (needed := getattr(namespace, "AICLI_API", 0)) > specs.API_VERSION:
            raise Refused(f"It needs plugin API {needed}. Upgrade ai-cli.")
        self._pluggy.register(namespace, plugin.name)
        self._pluggy.check_pending()
        self.loaded[plugin.name] = plugin
        if getattr(namespace, "AICLI_STAYS_LOCAL", False):
            self.local.add(plugin.name)
        if getattr(namespace, "AICLI_AT_BOTH_ENDS", False):
            self.at_both_ends.add(plugin.name)
        for hook, caller in vars(self._pluggy.hook).items():
            for found in caller.get_hookimpls():
                if found.plugin is namespace:
                    _check_is_plain(hook, found)
                    self._by_hook.setdefault(hook, {})[plugin.name] = found
        if describe_agent := self.caller(plugin.name, "describe_agent"):
            answer = describe_agent(host=self._host_for(plugin.name))
            if isinstance(answer, list | tuple):
                for agent in answers.each(answer, Agent):
                    self._add_listed(agent, plugin.name)
            else:
                self._add(answers.agent(answer), plugin.name)

    def _add(self, agent: Agent, plugin: str) -> None:
        if rival := self._listed.get(agent.id.lower()):
            self._leave_out(rival, self.owner(rival), f"plugin {plugin} has one of that name")
            self._remove(rival)
        if agent.id in self._owners:
            raise Refused(f"Plugin {self._owners[agent.id]} already adds agent {agent.id}.")
        self.agents[agent.id], self._owners[agent.id] = agent, plugin

    def _add_listed(self, agent: Agent, plugin: str) -> None:
        """A list may come from the user's config, so a bad id in it costs only that agent."""
        rivals = [owner for id, owner in self._owners.items() if id.lower() == agent.id.lower()]
        try:
            if rivals:
                raise answers.BadAnswer(f"plugin {rivals[0]} has one of that name")
            self._add(answers.agent(agent), plugin)
        except answers.BadAnswer as error:
            self._leave_out(agent.id, plugin, str(error))
        else:
            self._listed[agent.id.lower()] = agent.id

    def _leave_out(self, agent: str, plugin: str, reason: str) -> None:
        self.left_out.append(f"The agent {agent!r} of plugin {plugin} is left out: {reason}.")

    def _remove(self, agent: str) -> None:
        del self.agents[agent], self._owners[agent]
        self._listed.pop(agent.lower(), None)

    def disabling_on_error(self, name: str) -> AbstractContextManager[None]:
        return _on_error(partial(self._disable, name))

    def refusing_on_error(self, name: str, hook: str) -> AbstractContextManager[None]:
        """For a hook that declares names. If it fails, what it declares is left out.

        Only `run_options` is called for every job. Were the others to disable their plugin, it
        would apply to the jobs of one interface and not to those of another.
        """
        if hook == "run_options":
            return self.disabling_on_error(name)
        return _on_error(partial(self.refusals.__setitem__, name))

    def _disable(self, name: str, reason: str) -> None:
        self.errors[name] = reason
        self.loaded.pop(name, None)
        for implementations in self._by_hook.values():
            implementations.pop(name, None)
        if self._pluggy.has_plugin(name):
            self._pluggy.unregister(name=name)
        for agent in self.agents_of(name):
            self._remove(agent)

    def owner(self, agent: str) -> str:
        """The name of the plugin that adds an agent."""
        if agent not in self._owners:
            raise Refused(
                f"The {agent} agent's plugin is not installed, is disabled or failed to load. "
                "See `ai-cli plugins`."
            )
        return self._owners[agent]

    def agents_of(self, name: str) -> tuple[str, ...]:
        return tuple(agent for agent, owner in self._owners.items() if owner == name)

    def hooks_of(self, name: str) -> list[str]:
        return sorted(hook for hook, found in self._by_hook.items() if name in found)

    def implementing(self, hook: str, agent: str | None = None) -> list[str]:
        """The plugins that have `hook`. Given an agent, other agents' plugins are left out."""
        others = {*self._owners.values()} - {self._owners.get(agent)} if agent else set()
        names = self._implementations(hook).keys() - others
        return [name for name in self.loaded if name in names]

    def needed_by(self, agent: str) -> dict[str, str]:
        """The modules, by plugin name, that a supervisor of this agent has to load."""
        names = {name for hook in JOB_HOOKS for name in self.implementing(hook, agent)}
        names.add(self.owner(agent))
        return {name: plugin.module for name, plugin in self.loaded.items() if name in names}

    def implementation(self, name: str, hook: str) -> pluggy.HookImpl | None:
        return self._implementations(hook).get(name)

    def caller(self, name: str, hook: str) -> pluggy.HookCaller | None:
        """Calls the hook on this plugin alone. None if the plugin lacks it."""
        implementations = self._implementations(hook)
        if name not in implementations:
            return None
        others = [it.plugin for other, it in implementations.items() if other != name]
        return self._pluggy.subset_hook_caller(hook, others)

    def _implementations(self, hook: str) -> dict[str, pluggy.HookImpl]:
        return self._by_hook.get(hook, {})


@contextmanager
def _on_error(record: Callable[[str], None]) -> Iterator[None]:
    # Stdout may carry JSON. It is shared, so with other threads about it is left alone.
    alone = threading.active_count() == 1
    try:
        with redirect_stdout(sys.stderr) if alone else nullcontext():
            yield
    except (Interruption, KeyboardInterrupt):
        raise
    except BaseException as error:
        record(describe(error))


def _check_is_plain(hook: str, found: pluggy.HookImpl) -> None:
    """Refuse what pluggy offers but cannot work here, so that it is not silently ignored."""
    if found.wrapper or found.hookwrapper:
        raise Refused(
            f"Its {hook} is a wrapper, and a plugin cannot wrap another's hook. "
            "To change what a job runs, implement wrap_command."
        )
    if inspect.iscoroutinefunction(found.function) or inspect.isasyncgenfunction(found.function):
        raise Refused(f"Its {hook} is async. A hook must be a plain function.")
