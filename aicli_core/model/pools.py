"""Running a job elsewhere: a kind of pool's interface, and what comes back from a worker."""

from abc import ABC, abstractmethod
from typing import Literal

from msgspec import Struct

from aicli_core.model.errors import Failure
from aicli_core.model.jobs import Job
from aicli_core.model.messages import InboxMessage
from aicli_core.model.updates import Update


class WorkerState(Struct, frozen=True):
    """How a worker is doing. `detail` says why it is pending or dead, and `name` which it is."""

    status: Literal["pending", "ready", "dead"]
    detail: str = ""
    name: str = ""


class Pool(ABC):
    """A source of workers: machines on which `ai-cli worker` can be run.

    `key` names one job's worker, and is a valid host name. Any method may be called again with the
    same key, by another process. Each raises ConnectionError for trouble that may pass, and
    Refused for trouble that will not.
    """

    is_sandbox = False  # a worker is one job's alone and confines it, so it needs no other sandbox
    is_permanent = False  # its worker can be reached with any key, without `acquire`
    unreachable_sec: float = 600  # how long it is waited for, unless its config says otherwise

    @abstractmethod
    def acquire(self, key: str, timeout: float) -> None:
        """Ask for a worker, without waiting for it. `timeout` is the job's, or 0 for none."""

    @abstractmethod
    def state(self, key: str) -> WorkerState:
        """`dead` means that it will never answer again, or was never acquired."""

    @abstractmethod
    def command(self, key: str) -> list[str]:
        """The argv that runs `ai-cli worker` there, with its stdin and stdout passed through."""

    @abstractmethod
    def release(self, key: str) -> None:
        """Give the worker back, with all that is on it."""

    def problems(self) -> list[str]:
        """For `doctor`: what would keep jobs from running, each with its fix."""
        return []


class Progress(Struct, frozen=True, kw_only=True):
    """News of a job that runs elsewhere.

    `record` is the worker's own record of it, which the core does not trust. `activity` is for
    the times when there is none. Once it has `ended`, `error` is None if it completed, and
    `may_still_run` says that the worker could not be told to stop.
    """

    record: Job | None = None
    activity: str = ""
    update: Update = Update()
    ended: bool = False
    error: Failure | None = None
    may_still_run: bool = False


class RemoteJob(ABC):
    """A job on a worker, as its local supervisor follows it."""

    @abstractmethod
    def poll(self, job: Job, messages: list[InboxMessage], stop: bool) -> Progress:
        """Pass on the messages and a request to stop, and copy new output into the job's files."""

    @abstractmethod
    def release(self) -> None:
        """The job's end has been saved, so nothing more is needed from the worker."""
