"""Give way to a fallback when Codex is held up: it sleeps for as long as the server asks.

Codex retries at two levels. Its server tells of the outer one. The inner one, which takes every
HTTP 5xx, shows only in its log, so a job that has a fallback asks for those lines on stderr.
"""

import os
import re
import time
from collections.abc import Iterator

from aicli_core.api import Event, Failure, Notice, Outcome, Refused, kind_of_error, one_line
from aicli_plugin_codex import config
from aicli_plugin_codex.failures import explain
from aicli_plugin_codex.state import State

_PATIENCE_SEC = 10
# Each response's status, and each retry. These lines hold no prompt, header or URL.
_LOG_FILTER = (
    "codex_otel.trace_safe[{http.response.status_code}]=trace,"
    "codex_otel.trace_safe[{retry.delay_ms}]=trace"
)
_RESPONSE = re.compile(r"\bhttp\.response\.status_code=(\d{3}) .*\bconversation\.id=(\S+)")
_RETRY = re.compile(r'\bretry\.attempt=(\d{1,9}) retry\.delay_ms=(\d{1,12}) retry\.layer="http"')


def logging(workdir: str) -> tuple[list[str], dict[str, str | None]]:
    """The flags and variables that turn that log on for Codex, and not for its commands."""
    own = os.environ.get("RUST_LOG")
    level = own or "error"  # Rust's usual default
    # A filter of ours would replace the user's lists, and let through what those withhold.
    if own or _may_list_variables(workdir):
        hide = {"shell_environment_policy.set.RUST_LOG": level}
    else:
        hide = {"shell_environment_policy.filters.RUST_LOG": "exclude"}
    return config.overrides(hide), {"RUST_LOG": f"{level},{_LOG_FILTER}"}


def _may_list_variables(workdir: str) -> bool:
    try:
        configs = config.every_config(workdir)
    except Refused:  # Codex itself reports a broken config, if it is one that it reads
        return True
    policies = (each.get("shell_environment_policy") for each in configs)
    return any(isinstance(p, dict) and p.keys() & {"exclude", "include_only"} for p in policies)


def parse_stderr(line: str, state: State) -> Iterator[Event]:
    if state.get("ended"):  # stdout is read first, so this retry is over
        return
    if response := _RESPONSE.search(line):
        # A sub-agent's trouble is for its parent to handle.
        state["status"] = int(response[1]) if response[2] == state.get("thread") else None
    elif (retry := _RETRY.search(line)) and (status := state.pop("status", None)):
        attempt, wait = int(retry[1]), int(retry[2]) / 1000
        reason = f"Codex was held up by HTTP {status}."
        failure = Failure(kind_of_error("", status), reason, time.time() + wait)
        yield from _retrying(failure, f"HTTP {status}", attempt, state)


def reconnecting(message: str, state: State) -> Iterator[Event]:
    """Read an error such as "Reconnecting... 2/5 (why)". Offline, they never end."""
    if found := re.match(r"(?s)Reconnecting\.* ?(?:(\d{1,9})/\d+ )?(.*)", message):
        yield from _retrying(explain(found[2]), found[2], int(found[1] or 1), state)


def _retrying(failure: Failure, cause: str, attempt: int, state: State) -> Iterator[Event]:
    wait = None if failure.retry_at is None else failure.retry_at - time.time()
    is_brief = wait is not None and attempt * wait < _PATIENCE_SEC
    if state.get("has_fallback") and failure.kind == "rate_limit" and not is_brief:
        yield Outcome(failure, abort=True)
    else:
        yield Notice(f"Codex retried a request: {one_line(cause)}")
