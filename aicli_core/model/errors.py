"""The two ways that things go wrong: a call is refused, or a job fails."""

import os
from typing import Literal

from msgspec import Struct

ErrorKind = Literal[
    "auth",
    "rate_limit",
    "session_not_found",
    "timeout",
    "killed",
    "lost",
    "dependency",
    "verify",
    "schema",
    "limit",
    "agent",
]


class Refused(Exception):
    """A call that was not carried out. The text names the cause and the fix."""


class Failure(Struct, frozen=True, omit_defaults=True):
    """Why a job failed. `retry_at` is in seconds since the epoch."""

    kind: ErrorKind
    message: str
    retry_at: float | None = None


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Refused) else f"{type(error).__name__}: {error}"


def debugging() -> bool:
    return os.environ.get("MCP_CLAUDE_DEBUG", "").lower() in ("true", "1")
