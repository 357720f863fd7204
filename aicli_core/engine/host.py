"""The Host that programs make and plugins are given. It keeps the engine out of their reach."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from aicli_core.engine.context import Engine
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import Request, Target
from aicli_core.plugin.host import Host, LoadedPlugin
from aicli_core.storage.installation import Folder

if TYPE_CHECKING:
    from aicli_core.model.agents import Agent, QuotaReport, Variables
    from aicli_core.model.needs import Sandbox
    from aicli_core.model.pools import Pool
    from aicli_core.model.updates import Update
    from aicli_core.storage.config import ConfigReader
    from aicli_core.system.probes import Probe


class LocalHost(Host):
    """One installation of ai-cli: its jobs, config and plugins. This is `api.Host`.

    By default the folders are the user's own. Give others for a private list of jobs.
    """

    def __init__(self, state_dir: Folder = None, config_dir: Folder = None) -> None:
        self._engine = Engine(state_dir, config_dir, self._for_plugin)
        super().__init__(self._engine, plugin=None)

    def _for_plugin(self, plugin: str) -> Host:
        host = copy.copy(self)
        host._plugin = plugin
        return host

    def update(self, pid: int, plugin: str, update: Update) -> None:
        if self._plugin not in (None, plugin):
            raise ValueError(f"host.update was given another plugin's name, {plugin!r}")
        hooks = self._engine.hooks
        with self.transaction():
            job = self.job(pid)
            if job is None or job.ended is None:
                raise Refused(f"Job {pid} has not ended, or is gone. See `ai-cli ps`.")
            self._store.save(hooks.apply_late_update(plugin, job, update))

    @property
    def config(self) -> ConfigReader:
        return self._engine.config

    @property
    def agents(self) -> Mapping[str, Agent]:
        return MappingProxyType(self._engine.agents)

    @property
    def plugins(self) -> tuple[LoadedPlugin, ...]:
        plugins = self._engine.plugins
        return tuple(
            LoadedPlugin(
                name, tuple(plugins.hooks_of(name)), plugins.agents_of(name), name in plugins.local
            )
            for name in plugins.loaded
        )

    def route(self, model: str, request: Request) -> Target:
        from aicli_core.engine.routing import route_substitute  # with the plugins, not before

        return route_substitute(self._engine, model, request)

    def targets(self, request: Request) -> list[Target]:
        targets = [request.target]
        for option in self._engine.hooks.run_options():
            if option.arg.names_a_model and (given := request.options.get(option.name)):
                for name in given if option.is_list else [given]:
                    with suppress(Refused):  # that is for the option's own plugin to judge
                        targets.append(self.route(name, request))
        return targets

    def sandbox(self) -> Sandbox:
        return self._engine.hooks.find_sandbox()

    def open_pool(self, settings: dict[str, Any]) -> Pool:
        return self._engine.hooks.open_pool(settings)

    def variables(self, agent: str) -> Variables:
        return self._engine.hooks.describe_variables(agent)

    def query_usage(self, agent: str, probe: Probe) -> QuotaReport | None:
        return self._engine.hooks.query_usage(agent, probe)

    def call_agent(self, agent: str, hook: str, **arguments: object) -> Any:
        plugin = self._engine.plugins.owner(agent)
        if self._engine.plugins.implementation(plugin, hook) is None:
            return None
        if hook == "describe_agent":
            return self.agents[agent]
        method = getattr(self._engine.hooks, hook)
        whose = {"agent": agent, "plugin": plugin}
        takes = inspect.signature(method).parameters
        return method(**{name: whose[name] for name in whose if name in takes}, **arguments)


def engine_of(host: LocalHost) -> Engine:
    """For the core alone."""
    return host._engine
