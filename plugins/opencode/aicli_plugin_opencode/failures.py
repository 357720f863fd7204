"""What OpenCode's errors mean, and which of its retries are not worth waiting for."""

import re
import time

from aicli_core.api import Failure, kind_of_error, retry_time
from aicli_plugin_opencode.wire import Error, Retry

_LONGEST_WAIT_MS = 120_000  # a limit per minute lifts sooner
_LONGEST_WAIT_WITH_FALLBACK_MS = 3000  # allows its first retry, which comes after about 2 s
_SPENT = re.compile(
    r"usage[ _](limit|exceeded)|insufficient[ _](quota|balance|credit|funds)|credit balance"
    r"|out of credits|credits are depleted|exceeded your current quota|spend(ing)? (cap|limit)",
    re.IGNORECASE,
)
_PASSING = re.compile(r"rate[ _-]?limit|per[ _]?min", re.IGNORECASE)


def of_error(error: Error) -> Failure:
    message = error.data.message or error.name
    if error.name == "ProviderAuthError":
        return Failure("auth", message)
    if error.name == "ContextOverflowError":
        return Failure("limit", f"The conversation outgrew the model's context window: {message}")
    kind = kind_of_error(message, error.data.status_code)
    if kind == "rate_limit":
        pause = error.data.response_headers.get("retry-after", "")
        retry_at = time.time() + int(pause) if pause.isdecimal() else retry_time(message)
        return Failure(kind, message, retry_at)
    if error.name == "UnknownError":
        message += (
            " OpenCode also says this of an unknown model and of a provider with no key: "
            "see `opencode models` and `opencode auth login`."
        )
    return Failure(kind, message)


def of_retry(retry: Retry, has_fallback: bool) -> Failure | None:
    """The failure to stop with, if this retry is not worth waiting for.

    OpenCode retries five times, and sleeps for as long as the provider says, even for days.
    """
    message = retry.message
    if retry.wait > _LONGEST_WAIT_MS:
        return Failure("rate_limit", message, retry.next / 1000)
    if kind_of_error(message, retry.status) != "rate_limit":
        return None
    retry_at = retry_time(message)
    if retry_at:
        hopeless = retry_at > time.time() + _LONGEST_WAIT_MS / 1000
    else:
        # Some providers word a limit per minute like an empty account, so let it try again first.
        hopeless = (
            retry.attempt > 2 and bool(_SPENT.search(message)) and not _PASSING.search(message)
        )
    slow = retry.attempt > 1 or retry.wait > _LONGEST_WAIT_WITH_FALLBACK_MS
    if hopeless or (has_fallback and slow):
        return Failure("rate_limit", message, retry_at)
    return None
