"""What the engine's functions work on: one installation, its config and its plugins.

`ps` and `result` need neither config nor plugins, which would add a third to their time. So both
are imported on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from aicli_core.plugin.host import Host
from aicli_core.storage.installation import Folder, Installation

if TYPE_CHECKING:
    from aicli_core.model.agents import Agent
    from aicli_core.model.jobs import Job
    from aicli_core.plugin.hooks import Hooks
    from aicli_core.plugin.manager import PluginManager
    from aicli_core.storage.config import ConfigReader


class Engine(Installation):
    """Private to the core. Plugins get a Host, which `host_for` makes for each of them."""

    def __init__(
        self, state_dir: Folder, config_dir: Folder, host_for: Callable[[str], Host]
    ) -> None:
        super().__init__(state_dir, config_dir)
        self._host_for = host_for
        self._hooks: Hooks | None = None
        self.guest: Job | None = None  # the sandboxed job that this process acts for, if any

    @cached_property
    def config(self) -> ConfigReader:
        from aicli_core.storage.config import ConfigReader

        return ConfigReader(self.config_file)

    @property
    def hooks(self) -> Hooks:
        """On first use this loads every plugin, unless `load_plugins` has chosen some."""
        return self._hooks or self.load_plugins()

    @property
    def plugins(self) -> PluginManager:
        return self.hooks.plugins

    @property
    def agents(self) -> dict[str, Agent]:
        return self.plugins.agents

    def load_plugins(self, modules: Mapping[str, str] | None = None) -> Hooks:
        """Load these plugins, given by name and module, or else all. None is ever unloaded."""
        from aicli_core.plugin.discovery import Installed, discover
        from aicli_core.plugin.hooks import Hooks
        from aicli_core.plugin.manager import PluginManager, disabled_names

        hooks = self._hooks or Hooks(PluginManager(self._host_for), self.store, self._host_for)
        if modules is None:
            disabled = disabled_names()
            hooks.plugins.load(p for p in discover(self.state_dir) if p.name not in disabled)
        else:
            hooks.plugins.load(Installed(*plugin) for plugin in modules.items())
        self._hooks = hooks  # only now, so that no other thread sees it half loaded
        return hooks
