"""A new job like one that has ended, on its session: a follow-up, or a retry."""

from msgspec.structs import replace

from aicli_core.engine import access, prompts, submit
from aicli_core.engine.context import Engine
from aicli_core.engine.storing import Draft, caller_of, store_and_start
from aicli_core.model.errors import Refused
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import Access, DamagedJob, Job, Request, Target
from aicli_core.plugin.declarations import convert_arguments
from aicli_core.storage.config import Config


class Overtaken(Exception):
    """Another caller followed the job up first."""


def newest_of(engine: Engine, job: Job) -> int:
    """The pid of its last follow-up or retry, or else its own."""
    return max(engine.store.line(job.first or job.pid), default=job.pid)


def follow_up(engine: Engine, previous: Job, prompt: str, inside: JobMarker | None) -> Job:
    """Start a job with a new prompt, and all else as `previous` had it, but for `after`."""
    config = engine.config.read().usable()
    prompts.check_size("prompt", prompt)
    request = replace(previous.request, target=previous.target, after=(), after_batches=())
    job = next_job(engine, config, previous, request, inside)
    submit.check_length(engine, job, prompt)
    draft = Draft(
        submit.checked_by_plugins(engine, job), prompt, system_prompt_of(engine, previous)
    )

    def require_newest() -> None:
        """Two follow-ups of one job would split its conversation, and share its copy."""
        if newest_of(engine, previous) != previous.pid:
            raise Overtaken

    return store_and_start(engine, config, draft, inside, check=require_newest)


def next_job(
    engine: Engine, config: Config, previous: Job, request: Request, inside: JobMarker | None
) -> Job:
    """The request is checked again, as the caller, the config and the plugins may be others now."""
    if isinstance(previous, DamagedJob):
        raise Refused(f"The record of job {previous.pid} is damaged. Use `run`.")
    submit.existing_folder(request.folder, None, caller_of(engine, inside))
    level = access.level_of(config, request.access, None, inside)
    if request.target.agent != previous.request.target.agent:
        request = replace(request, agent_args=())  # they are flags of another CLI
    request = replace(
        _on_session_of(previous, request),
        options=convert_arguments(engine.hooks.run_options(), request.options),
        sandbox=None if request.pool else _sandbox(engine, request.target, level),
    )
    job = submit.following(previous, submit.new_job(engine, config, request, inside))
    # It stays below the jobs that started the first, which chose its folder and may pay for it.
    ancestors = tuple(sorted({*previous.ancestors, *job.ancestors}))
    return replace(job, ancestors=ancestors, depth=max(job.depth, previous.depth))


def system_prompt_of(engine: Engine, job: Job) -> str | None:
    if not job.request.has_system_prompt:
        return None
    try:
        return engine.files(job.pid).system_prompt.read_bytes().decode(errors="replace")
    except OSError:
        raise Refused(f"The system prompt of job {job.pid} is gone. Use `run`.") from None


def _on_session_of(previous: Job, request: Request) -> Request:
    """If it got no session of its own, the one that it was to continue or fork stays."""
    for attempt in reversed(previous.attempts):
        is_wrong = attempt.error and attempt.error.kind == "session_not_found"
        if attempt.session_id and not is_wrong:
            has_them = attempt.has_begun and attempt.target.agent == request.target.agent
            unseen = () if has_them else request.attachments
            return replace(request, session_id=attempt.session_id, fork=False, attachments=unseen)
    return request


def _sandbox(engine: Engine, target: Target, level: Access) -> str | None:
    engine.plugins.owner(target.agent)  # refuses one that is no longer installed
    agent = engine.agents[target.agent]
    return access.sandbox_for(engine, agent, level, chosen=True, required=bool(engine.guest))
