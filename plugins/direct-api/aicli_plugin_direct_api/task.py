"""What the agent's process is asked to do, and how it fails."""

from typing import Any

from msgspec import Struct

from aicli_core.api import Access, ErrorKind, Failure

Json = dict[str, Any]


class Task(Struct, frozen=True, kw_only=True):
    """Sent on stdin, which is kept with the job: so it says where keys are, and holds none."""

    providers_file: str
    sessions_dir: str
    model: str
    workdir: str
    prompt: str
    quoted_chars: int = 0
    access: Access = "full"
    effort: str | None = None
    system_prompt: str | None = None
    answer_is_data: bool = False  # so the answer is the last message alone
    session_id: str | None = None
    fork: bool = False


class Failed(Exception):
    """Ends the job."""

    def __init__(self, kind: ErrorKind, message: str, retry_at: float | None = None) -> None:
        super().__init__(message)
        self.failure = Failure(kind, message, retry_at)
