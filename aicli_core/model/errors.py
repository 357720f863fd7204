"""The two ways that things go wrong: a call is refused, or a job fails."""

import os
import sys

from msgspec import Struct

from aicli_core.model.text import plain

ErrorKind = str
"""A short word for why a job failed, such as `auth` or `timeout`. Plugins may add their own."""


class Refused(Exception):
    """A call that was not carried out. The text names the cause and the fix."""


class Interruption(BaseException):
    """The core stops a plugin's code with this. It is no Exception, which that code might catch."""


class Failure(Struct, frozen=True, omit_defaults=True):
    """Why a job, or one attempt at it, failed.

    `kind` is a word in lower case that programs act on: `auth` and `rate_limit`, for example, let
    another model take over. `message` tells a person the cause and the fix. `retry_at` is when to
    try again, in seconds since the epoch, if that is known.
    """

    kind: ErrorKind
    message: str
    retry_at: float | None = None


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Refused) else f"{type(error).__name__}: {error}"


def debugging() -> bool:
    return os.environ.get("MCP_CLAUDE_DEBUG", "").lower() in ("true", "1")


def debug(text: str) -> None:
    if debugging():
        print(f"ai-cli: {plain(text)}", file=sys.stderr, flush=True)
