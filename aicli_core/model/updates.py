"""How a plugin changes a job: each job hook returns an Update, and the core applies it."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from aicli_core.model.errors import ErrorKind, Failure
from aicli_core.model.jobs import Job, Target
from aicli_core.model.text import clip

MAX_WARNINGS = 20


class Quote(Struct, frozen=True):
    """Text to go before the caller's prompt. The core bounds it and makes it inert."""

    title: str
    text: str


class Retry(Struct, frozen=True):
    """Another attempt: the same request for another `target`, or a follow-up `prompt`."""

    target: Target | None = None
    prompt: str | None = None
    quotes: tuple[Quote, ...] = ()


class Check(Struct, frozen=True):
    """A shell command that must succeed. Its exit code and output become `result[key]`."""

    key: str
    command: str
    kind: ErrorKind


class Update(Struct, frozen=True, kw_only=True):
    warnings: tuple[str, ...] = ()
    result: dict[str, Any] = {}  # keys for the result
    output: dict[str, Any] = {}  # keys for its `agentOutput`
    note: Any = None  # private JSON data, found again in `job.notes[plugin name]`
    hold: bool | None = None  # while True, `cleanup` asks this plugin's `release_job`
    has_fallback: bool | None = None  # what later attempts get as `Launch.has_fallback`
    workdir: str | None = None  # from `prepare_job` only
    quotes: tuple[Quote, ...] = ()  # from `prepare_job` only
    verdict: Failure | Retry | Check | None = None  # from `review_attempt` only


def apply_update(job: Job, plugin: str, update: Update) -> Job:
    holds = job.holds
    if update.hold is not None:
        holds = tuple(name for name in holds if name != plugin) + (plugin,) * update.hold
    return replace(
        job,
        warnings=add_warnings(job.warnings, update.warnings),
        result=job.result | update.result,
        output=job.output | update.output,
        notes=job.notes if update.note is None else job.notes | {plugin: update.note},
        holds=holds,
        has_fallback=job.has_fallback if update.has_fallback is None else update.has_fallback,
        workdir=update.workdir or job.workdir,
    )


def add_warnings(warnings: tuple[str, ...], more: Iterable[str]) -> tuple[str, ...]:
    distinct = dict.fromkeys([*warnings, *(clip(text, 1000) for text in more)])
    return tuple(distinct)[:MAX_WARNINGS]
