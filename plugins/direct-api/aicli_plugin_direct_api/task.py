"""What the agent's process is asked to do, and how it fails."""

from typing import Any

from msgspec import Struct

from aicli_core.api import Access, ErrorKind, Failure

Json = dict[str, Any]


class SessionFiles(Struct, frozen=True, kw_only=True):
    id: str
    path: str  # what the result names: `target`, or a link to it
    target: str
    source: str | None  # of the session that is continued or forked
    write_lock: str  # jobs change files in turn, under this


class Task(Struct, frozen=True, kw_only=True):
    """Sent on stdin, which is kept with the job: so it holds no key."""

    files: SessionFiles
    workdir: str
    dirs: tuple[str, ...] = ()
    quoted_chars: int = 0  # of the prompt
    access: Access = "full"
    sandboxed: bool = False
    effort: str | None = None
    system_prompt: str | None = None
    answer_is_data: bool = False  # so the answer is the last message alone
    session_id: str | None = None
    fork: bool = False


class Said(Struct, frozen=True):
    """The prompt, or a later message."""

    id: str
    text: str
    images: dict[str, str] = {}  # the media type of each file


class Failed(Exception):
    """Ends the job."""

    def __init__(self, kind: ErrorKind, message: str, retry_at: float | None = None) -> None:
        super().__init__(message)
        self.failure = Failure(kind, message, retry_at)
