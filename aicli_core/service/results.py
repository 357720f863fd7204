"""Turn stored jobs into results. The cost does not depend on the size of their logs."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from aicli_core.engine import queue
from aicli_core.engine.context import Engine
from aicli_core.model.errors import Failure
from aicli_core.model.events import ToolEnded, ToolStarted
from aicli_core.model.jobs import Job, Status
from aicli_core.model.redaction import Secrets
from aicli_core.model.replies import Error, JobResult, Result, Row, tokens_of
from aicli_core.model.text import iso_time, one_line
from aicli_core.service import shortening
from aicli_core.storage import joblog
from aicli_core.storage.job_files import JobFiles

_STDOUT_BYTES = 2000
_STDERR_BYTES = 4000


def results(
    engine: Engine,
    pids: Sequence[int],
    limit: int | None,
    *,
    verbose: bool = False,
    offset: int = 0,
    timed_out: bool = False,
    mark_read: bool = True,
) -> list[Result]:
    """Results within `limit` bytes together. A finished job's whole answer counts as read."""
    jobs = {job.pid: job for job in engine.store.jobs(pids)}
    whole: list[Result] = [
        _result(engine, jobs[pid], verbose, offset, limit, timed_out)
        if pid in jobs
        else {"pid": pid, "status": "not_found"}
        for pid in pids
    ]
    data_keys = {key for job in jobs.values() for key in job.output}
    replies = shortening.shorten(whole, limit, offset, data_keys) if limit else whole
    engine.store.mark_read(
        reply["pid"]
        for reply in (replies if mark_read else ())
        # One that has lost even its agent was cut too hard to count as read.
        if reply["status"] in ("completed", "failed")
        and "agent" in reply
        and "nextOffset" not in reply
    )
    return replies


def status_of_batch(counts: Mapping[str, int]) -> Status:
    """It has completed only if all of its jobs have."""
    ranked: tuple[Status, ...] = ("running", "queued", "failed")
    return next((status for status in ranked if counts.get(status)), "completed")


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
    if job.batch:
        listed["batch"] = job.batch.pid
    if job.item:
        listed["item"] = one_line(job.item)
    if usage := tokens_of(job.usage):
        listed["usage"] = usage
    if job.error:
        listed["errorKind"] = job.error.kind
    elif job.status == "running":
        listed["lastActivity"] = job.last_activity or "starting"
    elif job.status == "queued" and job.resumes_at:
        listed["resumesAt"] = iso_time(job.resumes_at)
        listed["lastActivity"] = time.strftime(
            "waits until %a %H:%M", time.localtime(job.resumes_at)
        )
    return listed


def _result(
    engine: Engine, job: Job, verbose: bool, offset: int, limit: int | None, timed_out: bool
) -> Result:
    files = engine.files(job.pid)
    attempt = job.attempts[-1] if job.attempts else None
    result: Result = {
        "pid": job.pid,
        "agent": job.target.agent,
        "status": job.status,
        "exitCode": attempt.exit_code if attempt and job.ended else None,
        "model": job.target.name,
        "workdir": job.workdir,
    }
    message = joblog.read_answer(files, job, offset, limit)
    unread = attempt is not None and offset + len(message) < attempt.answer_chars
    warnings = list(job.warnings)
    if job.request.name:
        result["name"] = job.request.name
    if job.batch:
        result["batch"] = job.batch.pid
    if job.item:
        result["item"] = job.item
    if job.previous:
        result["previous"] = job.previous
    if job.request.sandbox:
        result["sandbox"] = job.request.sandbox
    if job.session_id:
        result["session_id"] = job.session_id
    if handoffs := [tried.handoff_from for tried in job.attempts if tried.handoff_from]:
        result["handoffFrom"] = handoffs[-1]
    if output := _agent_output(files, job, message, verbose):
        result["agentOutput"] = output
    if unread and len(message) == limit:
        result["nextOffset"] = offset + len(message)
    elif unread:
        warnings.append(f"Some of the answer is missing: {files.answer} is damaged or gone.")
    if job.error:
        result["error"] = _error(job.error)
    if usage := tokens_of(job.usage):
        result["usage"] = usage
    if job.started:
        result["durationSec"] = round((job.ended or time.time()) - job.started, 2)
    if warnings:
        result["warnings"] = warnings
    if job.undelivered:
        result["undelivered"] = list(job.undelivered)
    if len(job.attempts) > 1:
        result["attempts"] = _attempts(job)
    if timed_out and job.ended is None:
        result["timedOut"] = True
    if job.status == "running":
        result["idleSec"] = _idle(files, job)
        result["lastActivity"] = job.last_activity or "starting"
    elif job.status == "queued":
        result["lastActivity"] = f"waiting for {queue.causes_of_wait(engine, job)}"
        if job.resumes_at:
            result["resumesAt"] = iso_time(job.resumes_at)
    elif job.ended and attempt and not attempt.answer_chars:
        secrets, tail = Secrets(fingerprints=job.secrets), joblog.redacted_tail
        result["stdout"] = tail(files.stdout, _STDOUT_BYTES, attempt.stdout_start, secrets)
        result["stderr"] = tail(files.stderr, _STDERR_BYTES, attempt.stderr_start, secrets)
    if verbose:
        result["startTime"] = iso_time(job.created)
        result["workFolder"] = job.request.folder
        result["prompt"] = joblog.read_prompt(files)
        result["logDir"] = str(files.folder)
        result["osPid"] = attempt.process.pid if attempt and attempt.process else None
    from_plugins = {
        key: job.result[key] for key in job.result if key not in JobResult.__annotations__
    }
    return cast(Result, {**result, **_present(from_plugins)})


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


def _present(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
