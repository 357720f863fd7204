"""What a plugin can see and do of the installation that it runs in."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from aicli_core.model.events import Event
from aicli_core.model.jobs import Job, Request, Session, Target
from aicli_core.storage import joblog
from aicli_core.storage.installation import Installation
from aicli_core.storage.job_files import JobFiles

if TYPE_CHECKING:
    from aicli_core.model.agents import Agent, QuotaReport, Variables
    from aicli_core.model.needs import Sandbox
    from aicli_core.model.pools import Pool
    from aicli_core.model.updates import Update
    from aicli_core.storage.config import ConfigReader
    from aicli_core.system.probes import Probe


class LoadedPlugin(Struct, frozen=True):
    """A plugin's name, the hooks that it implements, and the ids of the agents that it adds."""

    name: str
    hooks: tuple[str, ...]
    agents: tuple[str, ...] = ()
    stays_local: bool = False


class Host(ABC):
    """The `host` argument of hooks. It is safe to share between threads.

    A plugin reads jobs through it, and keeps data of its own. It changes an unfinished job only
    by what its hooks return.
    """

    def __init__(self, installation: Installation, plugin: str | None) -> None:
        self._installation = installation
        self._store = installation.store
        self._plugin = plugin

    @property
    def state_dir(self) -> Path:
        """The folder of jobs, logs and caches."""
        return self._installation.state_dir

    def config_file(self, name: str) -> Path:
        """Where a file of this name is, or would be, in the config folder."""
        return self._installation.config_file(name)

    def files(self, pid: int) -> JobFiles:
        """A job's folder, and the paths of its logs."""
        return self._installation.files(pid)

    def job(self, pid: int) -> Job | None:
        """A job as last saved, or None if there is none with this pid."""
        return self._store.job(pid)

    def jobs(self, pids: Iterable[int]) -> list[Job]:
        """Those of these jobs that exist, oldest first."""
        return self._store.jobs(pids)

    def count_jobs(self) -> int:
        """How many jobs there are, finished or not."""
        return self._store.count()

    def unfinished_jobs(self, most_queued: int | None = None) -> list[Job]:
        """The running and queued jobs, oldest first.

        The queue can be long, so in a hook that runs for every job ask for only its newest few.
        """
        return self._store.unfinished(most_queued)

    def previous_jobs(self, job: Job) -> list[Job]:
        """The jobs that this one is a follow-up or a retry of, directly or not, newest first."""
        line = self._store.line(job.first) if job.first else ()
        return self.jobs(pid for pid in line if pid <= (job.previous or 0))[::-1]

    def batch_pids(self, batch: int, *, superseded: bool = False) -> list[int]:
        """The newest job for each item of a batch. With `superseded`, their earlier ones too."""
        return self._store.batch_pids(batch, superseded=superseded)

    def batch_has_ended(self, batch: int) -> bool:
        """Quick for any size. A job in `finish_job` does not count as ended yet."""
        return self._store.last_unfinished(batch) is None

    def session(self, session_id: str | None) -> Session | None:
        """A session's record, or None if no job here has written to it."""
        return self._store.session(session_id)

    def prompt(self, job: Job) -> str:
        """The prompt that the caller gave. It is not stored yet during `check_run`."""
        return joblog.read_prompt(self.files(job.pid))

    def answer(self, job: Job, limit: int | None = None) -> str:
        """The latest attempt's answer so far, or its first `limit` characters."""
        return joblog.read_answer(self.files(job.pid), job, limit=limit)

    def events(self, job: Job, offset: int = 0) -> Iterator[tuple[Event, int]]:
        """The job's events after `offset`, each with the offset that follows it."""
        return joblog.read_events(self.files(job.pid), job, offset)

    def transaction(self) -> AbstractContextManager[None]:
        """Make `load` and `save` one step across processes. Every other writer waits: be brief."""
        return self._store.transaction()

    def load(self, key: str) -> Any:
        """The JSON data that any process saved under this key, or None."""
        return self._store.load_shared(self._own(key))

    def save(self, key: str, value: object) -> None:
        """Store JSON data under a key that starts with the plugin's name. None deletes it."""
        self._store.save_shared(self._own(key), value)

    def _own(self, key: str) -> str:
        if self._plugin and not re.match(rf"{re.escape(self._plugin)}(?![a-z0-9])", key):
            raise ValueError(f"The key {key!r} does not start with the plugin's name")
        return key

    @abstractmethod
    def update(self, pid: int, plugin: str, update: Update) -> None:
        """Change a job that has ended, as `plugin` could have from `finish_job`."""

    @property
    @abstractmethod
    def config(self) -> ConfigReader:
        """Its `read()` gives a snapshot of `config.json`."""

    @property
    @abstractmethod
    def agents(self) -> Mapping[str, Agent]:
        """The agents of the loaded plugins, by id. A supervisor loads only what its job needs."""

    @property
    @abstractmethod
    def plugins(self) -> tuple[LoadedPlugin, ...]:
        """The plugins that are loaded in this process."""

    @abstractmethod
    def route(self, model: str, request: Request) -> Target:
        """Where a model name leads. Raises Refused if that agent cannot serve `request`.

        The request's effort is kept if the model takes it.
        """

    @abstractmethod
    def targets(self, request: Request) -> list[Target]:
        """Every model that a request may run on: its own, and those that its options name."""

    @abstractmethod
    def sandbox(self) -> Sandbox:
        """The sandbox that a job below `full` access would get. If none works, it has no name."""

    @abstractmethod
    def open_pool(self, settings: dict[str, Any]) -> Pool:
        """The Pool that some plugin makes of these settings. Raises Refused if none does."""

    @abstractmethod
    def variables(self, agent: str) -> Variables:
        """The environment variables that an agent needs, as far as its plugin names them."""

    @abstractmethod
    def query_usage(self, agent: str, probe: Probe) -> QuotaReport | None:
        """Ask an agent's plugin for its quota. None if it has no such hook."""

    @abstractmethod
    def call_agent(self, agent: str, hook: str, **arguments: object) -> Any:
        """Call a hook on one agent's plugin, with its arguments by name, leaving out `host`."""
