"""Know when a call comes from inside a job."""

from __future__ import annotations

import os

import msgspec

from aicli_core import system
from aicli_core.model.jobs import Access

VARIABLE = "AI_CLI_JOB"


class Mark(msgspec.Struct, frozen=True):
    """Set in the environment of a job's supervisor and agent."""

    state_dir: str
    pid: int
    config_dir: str | None = None
    depth: int = 0
    access: Access = "full"
    workdir: str = ""

    @staticmethod
    def parse(value: str | None) -> Mark | None:
        try:
            return msgspec.json.decode(value, type=Mark) if value else None
        except (msgspec.DecodeError, UnicodeError):
            return None

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def enclosing_job() -> Mark | None:
    """Some agents strip the environment of their MCP servers, so ancestors are asked too."""
    return Mark.parse(os.environ.get(VARIABLE)) or Mark.parse(system.ancestors_variable(VARIABLE))
