"""One installation's folders, store, config and plugins, as the engine and hooks see them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aicli_core.model.errors import Refused
from aicli_core.model.events import Event
from aicli_core.model.jobs import Job, Request, Session, Target
from aicli_core.storage import joblog
from aicli_core.storage.store import Store
from aicli_core.system import folders
from aicli_core.system.files import JobFiles

if TYPE_CHECKING:
    from aicli_core.model.agents import Agent
    from aicli_core.model.updates import Update
    from aicli_core.plugin.manager import Plugins
    from aicli_core.storage.config import ConfigReader


class Host:
    """Safe to share between threads. Parts are imported on first use, to keep `ps` quick."""

    def __init__(
        self,
        state_dir: str | os.PathLike[str] | None = None,
        config_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        chosen = folders.chosen_folder(state_dir, folders.STATE_VARIABLE)
        self.state_dir = chosen or folders.default_state_dir()
        self.chosen_config_dir = folders.chosen_folder(config_dir, folders.CONFIG_VARIABLE)
        self.jobs_dir = self.state_dir / "jobs"
        self.store = Store(self.state_dir)
        self.fork_supervisor: Callable[..., bool] | None = None  # a server's quicker way

    @cached_property
    def plugins(self) -> Plugins:
        """A supervisor sets this to the few that its job needs."""
        return self._every_plugin

    @cached_property
    def _every_plugin(self) -> Plugins:
        from aicli_core.plugin.discovery import discover
        from aicli_core.plugin.manager import Plugins, disabled_names

        disabled = disabled_names()
        return Plugins(found for found in discover(self.state_dir) if found.name not in disabled)

    def load_every_plugin(self) -> None:
        self.plugins = self._every_plugin

    @cached_property
    def config(self) -> ConfigReader:
        from aicli_core.storage.config import ConfigReader

        return ConfigReader(self.config_file)

    @property
    def agents(self) -> dict[str, Agent]:
        return self.plugins.agents

    def config_file(self, name: str) -> Path:
        if self.chosen_config_dir:
            return self.chosen_config_dir / name
        return folders.default_config_file(name)

    def files(self, pid: int) -> JobFiles:
        return JobFiles(self.jobs_dir / str(pid))

    def job(self, pid: int) -> Job | None:
        return self.store.job(pid)

    def unfinished_jobs(self) -> list[Job]:
        return self.store.unfinished()

    def session(self, session_id: str | None) -> Session | None:
        return self.store.session(session_id) if session_id else None

    def prompt(self, job: Job) -> str:
        return joblog.read_prompt(self.files(job.pid))

    def answer(self, job: Job, limit: int | None = None) -> str:
        return joblog.read_answer(self.files(job.pid), job, limit=limit)

    def events(self, job: Job, offset: int = 0) -> Iterator[tuple[Event, int]]:
        """The job's events after `offset`, each with the offset that follows it."""
        return joblog.read_events(self.files(job.pid), job, offset)

    def route(self, model: str, request: Request) -> Target:
        """Where `model` leads, if it can serve `request`. An effort that it lacks is dropped."""
        from aicli_core.engine.routing import route_substitute

        self.load_every_plugin()
        return route_substitute(self, model, request)

    def call_agent(self, agent: str, hook: str, **arguments: object) -> Any:
        """Call a hook on one agent's plugin. None if it has no such hook."""
        return self.plugins.call(self.plugins.owner(agent), hook, host=self, **arguments)

    def update(self, pid: int, plugin: str, update: Update) -> None:
        """Change a job that has ended. Until then only its hooks can."""
        from aicli_core.model.updates import apply_update

        with self.transaction():
            job = self.job(pid)
            if job is None or job.ended is None:
                raise Refused(f"Job {pid} has not ended, or is gone. See `ai-cli ps`.")
            self.store.save(apply_update(job, plugin, update))

    def transaction(self) -> AbstractContextManager[None]:
        """Make `load` and `save` one step across processes. Every other writer waits: be brief."""
        return self.store.transaction()

    def load(self, key: str) -> Any:
        """JSON data shared by all processes, or None. Start keys with the plugin's name."""
        return self.store.load_shared(key)

    def save(self, key: str, value: object) -> None:
        """Store data for `load`. None deletes it."""
        self.store.save_shared(key, value)
