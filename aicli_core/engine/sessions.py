"""Sessions: continuing one, handing one to another agent, and remembering what was said."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

import msgspec
from msgspec import Struct

from aicli_core.engine.context import Engine
from aicli_core.engine.quoting import brief, quote
from aicli_core.model.agents import Agent
from aicli_core.model.errors import Refused
from aicli_core.model.events import ToolEnded, Usage, tool_summary
from aicli_core.model.jobs import Job, Session, Target
from aicli_core.model.messages import Attachment, InboxMessage
from aicli_core.model.redaction import Secrets
from aicli_core.model.text import clip, one_line
from aicli_core.model.updates import Quote, Retry
from aicli_core.storage import joblog
from aicli_core.storage.inbox import Inbox
from aicli_core.system.paths import text_for

MAX_HISTORY_CHARS = 100_000
MAX_QUOTED_CHARS = 200_000
MAX_QUOTED_JOBS = 200
_MAX_PROMPT_CHARS = 20_000
_MAX_ANSWER_CHARS = 50_000
_USER = "User:\n"


class Turn(Struct, frozen=True):
    """What one attempt is asked, and in which conversation."""

    target: Target
    prompt: str
    quoted: str = ""
    history: tuple[str, ...] = ()  # the conversation, up to and including this prompt
    resume: str | None = None
    fork: bool = False
    handoff_from: str | None = None
    warning: str | None = None
    attachments: tuple[Attachment, ...] = ()
    messages: tuple[str, ...] = ()  # the ids of the inbox's messages that are in the prompt


def can_resume(agent: Agent, session: Session | None, workdir: str) -> bool:
    """An id that was never recorded goes to the agent as it is."""
    return session is None or (
        session.target.agent == agent.id
        and session.pool is None
        and (agent.resumes_elsewhere or session.workdir == workdir)
    )


def plan_turn(
    engine: Engine, job: Job, retry: Retry, job_quotes: Sequence[Quote], briefing: Sequence[str]
) -> Turn:
    """The first attempt is planned as a Retry of the request's own target."""
    target = retry.target or job.target
    agent = engine.agents[target.agent]
    prompt = joblog.read_prompt(engine.files(job.pid)) if retry.prompt is None else retry.prompt
    if not prompt:
        raise Refused(f"The prompt is gone from {engine.files(job.pid).folder}. Run the job again.")
    remembered = _remembered(job, prompt)
    prompt, briefing = text_for(job, prompt), [text_for(job, line) for line in briefing]
    made = job.attempts[1:] if job.skips_agent else job.attempts
    last = made[-1] if made else None
    attachments = job.request.attachments
    quotes = list(dict.fromkeys([*job_quotes, *retry.quotes]))
    warning = None
    began = any(attempt.has_begun for attempt in job.attempts)
    if last and (retry.prompt is not None or began):
        source, fork, history = last.session_id, False, _history_after(engine, job)
        resumes = bool(source) and retry.target is None
        worked = next((it for it in reversed(made) if it.has_begun), None)
        if retry.at and worked and worked.session_id and worked.target == target:
            source, resumes = worked.session_id, True
        if resumes:
            quotes, briefing, attachments = list(retry.quotes), (), ()
    else:
        source, fork = job.request.session_id, job.request.fork
        session = engine.store.session(source)
        history = session.history if session else _history_of_previous(engine, job)
        resumes = bool(source) and can_resume(agent, session, job.workdir)
        quotes += _about_earlier_run(engine, job)
        if job.is_retry and last and last.error and last.error.kind == "session_not_found":
            resumes = False
            warning = f"{agent.id} had lost its session, so the conversation went to a new one."
        elif session and not (resumes or session.pool) and session.target.agent == agent.id:
            warning = (
                f"{agent.id} cannot resume a session outside {session.workdir}, so the "
                "conversation was handed to a new session."
            )
        elif resumes and not agent.keeps_unanswered and (dropped := _unanswered(history)):
            resumes = dropped != history  # or the agent has no session left
            if resumes:
                quotes.insert(0, Quote("what you were asked last", "\n\n".join(dropped)))
    if history and not resumes:
        title = "the conversation so far, which another session had and you now continue"
        quotes.insert(0, Quote(title, "\n\n".join(history)))
    is_told = last and resumes and retry.prompt is not None  # earlier in this job
    if job.request.has_system_prompt and not (agent.system_prompt or is_told):
        text = engine.files(job.pid).system_prompt.read_bytes().decode()
        quotes.append(Quote("your instructions from the user, to follow", text_for(job, text)))
    room = agent.max_prompt_chars - len(prompt) if agent.max_prompt_chars else MAX_QUOTED_CHARS
    told = brief(briefing)
    # A /command has to stay at the very start of the prompt.
    if len(told) > room or (prompt.startswith("/") and not quotes):
        told = ""
    return Turn(
        target,
        prompt,
        told + quote(quotes, min(room - len(told), MAX_QUOTED_CHARS)),
        (*history, remembered),
        resume=source if resumes else None,
        fork=resumes and (fork or agent.forks == "always"),
        handoff_from=None if resumes else source,
        warning=warning,
        attachments=attachments,
    )


def _about_earlier_run(engine: Engine, job: Job) -> list[Quote]:
    """A retry gets the same prompt again, and must not do the work twice."""
    line = engine.store.line(job.first) if job.is_retry and job.first else ()
    for earlier in reversed(engine.store.jobs(pid for pid in line if pid < job.pid)):
        if earlier.attempts and earlier.error:
            text = (
                f"It ended with the error {earlier.error.kind}: {earlier.error.message}\n"
                "Its changes are still in your folder. See what is done, and do only the rest."
            )
            return [Quote("an earlier run of this request did not finish", text)]
        if not earlier.is_retry:
            break
    return []


def _history_of_previous(engine: Engine, job: Job) -> tuple[str, ...]:
    """For a follow-up of a job that got no session, as when it never started."""
    previous = engine.store.job(job.previous) if job.previous and not job.is_retry else None
    if previous is None:
        return ()
    if previous.attempts:
        return _history_after(engine, previous)
    prompt = joblog.read_prompt(engine.files(previous.pid))
    return (*_history_of_previous(engine, previous), _remembered(job, prompt))


def with_messages(turn: Turn, job: Job, messages: Iterable[InboxMessage]) -> Turn:
    """The turn with those of the messages after its prompt that it does not have yet."""
    for message in messages:
        if message.id not in turn.messages:
            turn = msgspec.structs.replace(
                turn,
                prompt=f"{turn.prompt}\n\n{text_for(job, message.text)}",
                history=(*turn.history, _remembered(job, message.text)),
                messages=(*turn.messages, message.id),
            )
    return turn


def _remembered(job: Job, prompt: str) -> str:
    return _USER + clip(Secrets(fingerprints=job.secrets).redact(prompt), _MAX_PROMPT_CHARS)


def _unanswered(history: tuple[str, ...]) -> tuple[str, ...]:
    prompts = takewhile(lambda entry: entry.startswith(_USER), reversed(history))
    return tuple(prompts)[::-1]


def answers_of(engine: Engine, pids: Sequence[int]) -> list[Quote]:
    """Of the jobs in `after`. Those from a batch may have failed."""
    quotes = []
    for job in engine.store.jobs(pids[:MAX_QUOTED_JOBS]):
        which = [job.request.name or job.target.agent]
        if job.batch:
            which += filter(None, [job.target.name if job.batch.rivals else None, job.item])
        text = _bounded_answer(engine, job)
        if job.error:
            text = f"This job failed ({job.error.kind}): {job.error.message}\n{text}"
        quotes.append(Quote(f"the answer of job {job.pid} ({', '.join(which)})", text))
    if rest := pids[MAX_QUOTED_JOBS:]:
        batches = {job.batch.pid: None for job in engine.store.each_job(rest) if job.batch}
        text = f"`ai-cli wait {' '.join(map(str, batches or rest))}` prints them all."
        quotes.append(Quote(f"{len(rest):,} more answers are not shown", text))
    return quotes


def record_session(engine: Engine, job: Job) -> None:
    """Called when the last attempt's session gets its id, and again when the attempt ends."""
    attempt = job.attempts[-1]
    if not attempt.session_id or (attempt.error and attempt.error.kind == "session_not_found"):
        return
    resumed = engine.store.session(attempt.resumed)
    parent = resumed.parent if resumed and attempt.in_place else None
    usage = resumed.usage if resumed else Usage()
    session = Session(
        attempt.session_id,
        attempt.target,
        job.request.access,
        job.request.folder,
        job.workdir,
        job.pid,
        parent if attempt.in_place else attempt.resumed or attempt.handoff_from,
        usage + attempt.usage if attempt.ended else usage,
        job.request.pool,
        _history_after(engine, job),
    )
    engine.store.save_session(session)


def _history_after(engine: Engine, job: Job) -> tuple[str, ...]:
    """The conversation with the last attempt's work added, keeping the newest of it."""
    files = engine.files(job.pid)
    try:
        history = msgspec.json.decode(files.history.read_bytes(), type=list[str])
    except (OSError, msgspec.DecodeError):
        history = []
    if steered_by := job.attempts[-1].steered_by:
        sent = Inbox(files).messages()
        history += [_remembered(job, each.text) for each in sent if each.id in steered_by]
    if job.attempts[-1].tool_calls:
        calls = [
            f"- {call.tool}: {one_line(_subject(call))} ({call.status}) {one_line(call.output)}"
            for call in joblog.read_tools(files)
            if isinstance(call, ToolEnded)
        ]
        history.append("\n".join(["Tools that the assistant used:", *calls]))
    if answer := _bounded_answer(engine, job):
        history.append(f"Assistant:\n{answer}")
    while sum(map(len, history)) > MAX_HISTORY_CHARS:
        del history[0]
    return tuple(history)


def _subject(call: ToolEnded) -> str:
    summary = tool_summary(call)
    return summary if summary != call.tool else msgspec.json.encode(call.input).decode()


def _bounded_answer(engine: Engine, job: Job) -> str:
    files, length = engine.files(job.pid), job.attempts[-1].answer_chars if job.attempts else 0
    if length <= _MAX_ANSWER_CHARS:
        return joblog.read_answer(files, job)
    half = _MAX_ANSWER_CHARS // 2
    head, tail = (
        joblog.read_answer(files, job, 0, half),
        joblog.read_answer(files, job, length - half),
    )
    return f"{head}\n[{length - 2 * half} characters cut]\n{tail}"
