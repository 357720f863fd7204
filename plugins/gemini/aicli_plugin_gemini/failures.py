"""What Gemini CLI's errors mean, and which of its retries are not worth waiting for."""

import re

from aicli_core.api import Failure, kind_of_error, one_line, retry_time

OVERFLOW = (
    "It does that when a conversation outgrows the context window, or a hook stops it: "
    "shorten the prompt, or start a new session."
)
_LONGEST_WAIT_MS = 10_000  # allows its first retry, which comes after about 5 s
_NO_CREDIT = re.compile(r"credits are depleted|billing (account|is not enabled|to be enabled)")
_ATTEMPT = re.compile(r"Attempt (\d+) failed(?: with (?:status )?(\d+))?")
# Only after a quota error, whose message may take several lines.
_QUOTA_WAIT = re.compile(r"\. Retrying after (\d+)ms\.\.\.$")


def of_error(message: str, status: int | None = None) -> Failure:
    kind = "rate_limit" if _NO_CREDIT.search(message) else kind_of_error(message, status)
    return Failure(kind, message, retry_time(message) if kind == "rate_limit" else None)


def of_retry(line: str, has_fallback: bool) -> Failure | None:
    """The failure to stop with, if this line of stderr tells of a retry not worth its minutes."""
    attempt, wait = _ATTEMPT.match(line), _QUOTA_WAIT.search(line)
    if wait:
        slow = int(wait[1]) > _LONGEST_WAIT_MS
        failure = of_error(f"Gemini was held up: {one_line(line[: wait.start()], 1000)}", 429)
    elif attempt and "Retrying with backoff" in line:
        slow = int(attempt[1]) > 1
        failure = of_error(f"Gemini was held up: {one_line(line, 1000)}", int(attempt[2] or 0))
    else:
        return None
    if _NO_CREDIT.search(line) or (has_fallback and slow and failure.kind == "rate_limit"):
        return failure
    return None
