"""The environment variable by which a job's processes can be told from all others."""

from __future__ import annotations

import msgspec

from aicli_core.model.jobs import Access

VARIABLE = "AI_CLI_JOB"
NO_JOB = 0  # the pid in the marker of a process that is ours, but no job's, such as a holder


class JobMarker(msgspec.Struct, frozen=True):
    """Set in the environment of a job's supervisor, and inherited by all that the job starts."""

    state_dir: str
    pid: int
    config_dir: str | None = None
    depth: int = 0
    access: Access = "full"
    workdir: str = ""
    created: float | None = None  # tells jobs apart if a deleted store's pids are used again
    socket: str | None = None  # in a sandbox, the way to reach ai-cli outside it

    @staticmethod
    def parse(value: str | None) -> JobMarker | None:
        try:
            return msgspec.json.decode(value, type=JobMarker) if value else None
        except (msgspec.DecodeError, UnicodeError):
            return None

    def is_of_same_job(self, other: JobMarker) -> bool:
        same_number = (self.state_dir, self.pid) == (other.state_dir, other.pid)
        return same_number and (
            self.created == other.created or None in (self.created, other.created)
        )

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()
