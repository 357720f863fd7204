"""Turn stored jobs into results. The cost does not depend on the size of their logs."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, cast

from aicli_core.engine.host import Host
from aicli_core.model.errors import Failure
from aicli_core.model.events import ToolEnded, ToolStarted, Usage
from aicli_core.model.jobs import Job
from aicli_core.model.replies import Error, Result, Row, Tokens
from aicli_core.model.text import iso_time
from aicli_core.service import paging
from aicli_core.storage import joblog
from aicli_core.system.files import JobFiles, read_tail

_STDOUT_BYTES = 2000
_STDERR_BYTES = 4000
_LEAST_LEVEL = 100  # below this, the other keys would crowd out the answers

_Form = Callable[[dict[str, Any], int, int], dict[str, Any]]  # of a result, a level and an offset


def results(
    host: Host,
    pids: Sequence[int],
    limit: int | None,
    *,
    verbose: bool = False,
    offset: int = 0,
    timed_out: bool = False,
) -> list[Result]:
    """Results within `limit` bytes together. A finished job's whole answer counts as read."""
    jobs = {job.pid: job for job in host.store.jobs(pids)}
    whole: list[dict[str, Any]] = [
        _result(host, jobs[pid], verbose, offset, limit, timed_out)
        if pid in jobs
        else {"pid": pid, "status": "not_found"}
        for pid in pids
    ]
    replies = whole
    if limit and paging.size(whole) > limit:
        if not _fits(whole, _shortened, _LEAST_LEVEL, offset, limit):
            return cast(list[Result], _fitted(whole, _brief, offset, limit))
        replies = _fitted(whole, _shortened, offset, limit)
    host.store.mark_read(
        reply["pid"]
        for reply in replies
        if reply["status"] in ("completed", "failed") and "nextOffset" not in reply
    )
    return cast(list[Result], replies)


def row(job: Job) -> Row:
    listed: Row = {
        "pid": job.pid,
        "agent": job.target.agent,
        "status": job.status,
        "model": job.target.name,
        "workFolder": job.request.folder,
        "ageSec": round(time.time() - job.created, 1),
    }
    if job.request.name:
        listed["name"] = job.request.name
    if usage := tokens(job.usage):
        listed["usage"] = usage
    if job.error:
        listed["errorKind"] = job.error.kind
    elif job.status == "running":
        listed["lastActivity"] = job.last_activity or "starting"
    return listed


def tokens(usage: Usage) -> Tokens:
    figures = {
        "inputTokens": usage.input_tokens,
        "cachedInputTokens": usage.cached_input_tokens,
        "outputTokens": usage.output_tokens,
        "costUsd": usage.cost_usd and round(usage.cost_usd, 8),
    }
    return cast(Tokens, _present(figures))


def _result(
    host: Host, job: Job, verbose: bool, offset: int, limit: int | None, timed_out: bool
) -> dict[str, Any]:
    files = host.files(job.pid)
    attempt = job.attempts[-1] if job.attempts else None
    result: dict[str, Any] = {
        "pid": job.pid,
        "agent": job.target.agent,
        "status": job.status,
        "exitCode": attempt.exit_code if attempt and job.ended else None,
        "model": job.target.name,
    }
    message = joblog.read_answer(files, job, offset, limit)
    more = attempt is not None and len(message) == limit and offset + limit < attempt.answer_chars
    warnings = list(job.warnings)
    if attempt and len(message) != limit and offset + len(message) < attempt.answer_chars:
        warnings.append(f"Some of the answer is missing: {files.answer} is damaged or gone.")
    duration = job.started and round((job.ended or time.time()) - job.started, 2)
    handoffs = [tried.handoff_from for tried in job.attempts if tried.handoff_from]
    optional = {
        "name": job.request.name,
        "session_id": job.session_id,
        "handoffFrom": handoffs[-1] if handoffs else None,
        "agentOutput": _agent_output(files, job, message, verbose),
        "nextOffset": offset + len(message) if more else None,
        "error": job.error and _error(job.error),
        "usage": tokens(job.usage) or None,
        "durationSec": duration,
        "warnings": warnings or None,
        "attempts": _attempts(job) if len(job.attempts) > 1 else None,
        "timedOut": True if timed_out and job.ended is None else None,
    }
    result |= _present(optional | job.result)
    if job.status == "running":
        result |= {"idleSec": _idle(files, job), "lastActivity": job.last_activity or "starting"}
    elif job.ended and attempt and not attempt.answer_chars:
        result["stdout"] = read_tail(files.stdout, _STDOUT_BYTES, attempt.stdout_start)
        result["stderr"] = read_tail(files.stderr, _STDERR_BYTES, attempt.stderr_start)
    if verbose:
        result |= {
            "startTime": iso_time(job.created),
            "workFolder": job.request.folder,
            "prompt": host.prompt(job),
            "logDir": str(files.folder),
            "osPid": attempt.process.pid if attempt and attempt.process else None,
        }
    return result


def _agent_output(files: JobFiles, job: Job, message: str, verbose: bool) -> dict[str, Any] | None:
    if not job.attempts:
        return None
    attempt = job.attempts[-1]
    output = {"message": message if attempt.answer_chars else None, **attempt.details}
    if verbose and attempt.tool_calls:
        output["tools"] = [_tool(call) for call in joblog.read_tools(files)]
    if not _present(output):
        return None
    output["session_id"] = attempt.session_id
    return (output if verbose else _present(output)) | job.output


def _tool(call: ToolStarted | ToolEnded) -> dict[str, Any]:
    tool = {"tool": call.tool, "input": call.input, "output": None}
    if isinstance(call, ToolEnded):
        tool |= _present(
            {"output": call.output, "status": call.status, "exit_code": call.exit_code}
        )
    return tool | _present({"server": call.server})


def _attempts(job: Job) -> list[dict[str, Any]]:
    return [
        {"agent": attempt.target.agent, "model": attempt.target.name}
        | _present(
            {"session_id": attempt.session_id, "error": attempt.error and _error(attempt.error)}
        )
        for attempt in job.attempts
    ]


def _error(failure: Failure) -> Error:
    error: Error = {"kind": failure.kind, "message": failure.message}
    if failure.retry_at:
        error["retryAt"] = iso_time(failure.retry_at)
    return error


def _idle(files: JobFiles, job: Job) -> float:
    moments = [job.started or job.created]
    for log in (files.stdout, files.stderr, files.check_output):
        with suppress(OSError):
            moments.append(log.stat().st_mtime)
    return round(max(time.time() - max(moments), 0), 1)


def _fitted(
    whole: list[dict[str, Any]], form: _Form, offset: int, limit: int
) -> list[dict[str, Any]]:
    level = paging.largest(int, limit, lambda level: _fits(whole, form, level, offset, limit))
    return [form(result, level, offset) for result in whole]


def _fits(whole: list[dict[str, Any]], form: _Form, level: int, offset: int, limit: int) -> bool:
    """Gives up at the first result that is too many."""
    sizes = (paging.size(form(result, level, offset)) + 1 for result in whole)
    return all(total < limit for total in accumulate(sizes))


def _brief(result: dict[str, Any], level: int, offset: int) -> dict[str, Any]:
    """For a crowd of jobs. Level 0 leaves only what is needed to ask for this one by itself."""
    brief = _present({key: result.get(key) for key in ("pid", "status", "timedOut")})
    if result["status"] == "not_found":
        return brief
    if level == 0:
        return brief | {"nextOffset": offset}
    if error := result.get("error"):
        brief["error"] = error | {"message": error["message"][:level]}
    if message := result.get("agentOutput", {}).get("message"):
        brief["agentOutput"] = {"message": message[:level]}
        if len(message) > level:
            brief["nextOffset"] = offset + level
    return brief | {"truncated": True}


def _shortened(result: dict[str, Any], level: int, offset: int) -> dict[str, Any]:
    """Every key, with `level` characters of the answer and less of the rest."""
    output = dict(result.get("agentOutput", {}))
    message = output.pop("message", None)
    others = result | {"agentOutput": output} if "agentOutput" in result else result
    short: dict[str, Any] = paging.shrink(others, level // 4)
    if warnings := result.get("warnings"):
        short["warnings"] = _first_warnings(warnings, max(level // 4, 200))
    if "data" in output:  # structured data is given whole or not at all
        del short["agentOutput"]["data"]
        if paging.size(output["data"]) <= level:
            short["agentOutput"]["data"] = output["data"]
    if short != others:
        short["truncated"] = True
    if message is not None:
        short["agentOutput"] = {"message": message[:level], **short["agentOutput"]}
        if len(message) > level:
            short["nextOffset"] = offset + level
    return short


def _first_warnings(warnings: list[str], chars: int) -> list[str]:
    count = max(sum(total <= chars for total in accumulate(map(len, warnings))), 1)
    more = [f"And {len(warnings) - count} more."] if count < len(warnings) else []
    return [paging.shrink(text, chars) for text in warnings[:count]] + more


def _present(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
