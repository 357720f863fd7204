"""How a plugin changes a job: each job hook returns an Update, and the core applies it."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from aicli_core.model.errors import ErrorKind, Failure
from aicli_core.model.jobs import Job, Target
from aicli_core.model.needs import Needs
from aicli_core.model.text import clip

MAX_WARNINGS = 20


class Quote(Struct, frozen=True):
    """Text to put before the caller's prompt, under a `title` that says what it is.

    The core shortens it to fit, and escapes whatever an agent would act on, such as `@file`. With
    `is_json` it uses JSON's own escapes for that, so that the value stays the same.
    """

    title: str
    text: str
    is_json: bool = False


class Retry(Struct, frozen=True):
    """A verdict that asks for another attempt.

    With `target`, from `host.route`, that model gets the latest prompt and the work so far. With
    `prompt`, the agent gets a follow-up in its session. `quotes` go before the prompt.

    With `at`, the job waits in the queue until that time, with no slot and no supervisor. If
    `target` is the last model that got anywhere, it then goes on in its own session.
    """

    target: Target | None = None
    prompt: str | None = None
    quotes: tuple[Quote, ...] = ()
    at: float | None = None


class Check(Struct, frozen=True):
    """A verdict that makes success depend on a shell command, run in the job's `workdir`.

    The command, its exit code and its output are added to `result[key]`. If it fails, so does the
    job, with the error kind `kind`, unless the plugin's `review_check` asks for a Retry.
    """

    key: str
    command: str
    kind: ErrorKind


class Update(Struct, frozen=True, kw_only=True):
    """What a job hook wants changed. A field that the hook may not set is an error.

    From any job hook:
        warnings: lines for the result's `warnings`.
        result, output: JSON data for the result, and for its `agentOutput`, under keys that
            neither the core nor another plugin uses.
        note: private JSON data, found again in `job.notes[plugin name]`.
        hold: while true, `cleanup` asks this plugin's `release_job` before removing the job.
        settled: the user has taken or given up its work, so only its own pid or name retries it.
        passed_check: the outcome for `job.passed_check`, where no Check decided it.

    From `check_run`:
        max_concurrent: for a job on a pool, how many of that pool's may run at once.

    From `prepare_job`:
        workdir: the folder in which the agent and checks run.
        paths: by a folder's real path, the copy that it means for this job: in its prompts and
            checks, and as the folder of a job that it starts.
        quotes: text to put before the prompt.
        env: variables for the agent and checks; None removes one. They are never stored, so
            `resume_job` has to give them again.
        needs: what a sandbox has to allow the agent and checks.
        output_schema: a JSON Schema for the answer, for agents that can enforce one.
        skip_agent: go straight to the review. The agent then runs only for a Retry.

    From `prepare_job` or `review_attempt`:
        has_fallback: whether another model takes over if the next attempt meets a limit.

    From `review_usage`:
        estimated_usd: the cost of what the latest attempt's own `cost_usd` leaves out.

    From `prepare_job`, `complete_job` or a review, as each explains:
        verdict: fail the job, try again, or run a check. None leaves the outcome as it is.
    """

    warnings: tuple[str, ...] = ()
    result: dict[str, Any] = {}
    output: dict[str, Any] = {}
    note: Any = None
    hold: bool | None = None
    settled: bool | None = None
    passed_check: bool | None = None
    max_concurrent: int | None = None
    workdir: str | None = None
    paths: dict[str, str] = {}
    quotes: tuple[Quote, ...] = ()
    env: dict[str, str | None] = {}
    needs: Needs = Needs()
    output_schema: dict[str, Any] | None = None
    skip_agent: bool = False
    has_fallback: bool | None = None
    estimated_usd: float | None = None
    verdict: Failure | Retry | Check | None = None

    def result_keys(self) -> list[str]:
        return (
            [*self.result, self.verdict.key] if isinstance(self.verdict, Check) else [*self.result]
        )


def apply_update(job: Job, plugin: str, update: Update) -> Job:
    """The job with the parts of an Update that are stored."""
    holds = job.holds
    if update.hold is not None:
        others = tuple(name for name in holds if name != plugin)
        holds = (*others, plugin) if update.hold else others
    return replace(
        job,
        warnings=add_warnings(job.warnings, update.warnings),
        result=job.result | update.result,
        output=job.output | update.output,
        notes=job.notes if update.note is None else job.notes | {plugin: update.note},
        holds=holds,
        max_concurrent=update.max_concurrent or job.max_concurrent,
        settled=job.settled if update.settled is None else update.settled,
        passed_check=job.passed_check if update.passed_check is None else update.passed_check,
        key_owners=job.key_owners | dict.fromkeys([*update.result_keys(), *update.output], plugin),
        workdir=update.workdir or job.workdir,
        paths=job.paths | update.paths,
        needs=job.needs + update.needs,
        output_schema=job.output_schema if update.output_schema is None else update.output_schema,
        skips_agent=job.skips_agent or update.skip_agent,
        has_fallback=job.has_fallback if update.has_fallback is None else update.has_fallback,
    )


def add_warnings(warnings: tuple[str, ...], more: Iterable[str]) -> tuple[str, ...]:
    """Past the limit the first and the newest are kept, since the last may explain the outcome."""
    distinct = tuple(dict.fromkeys([*warnings, *(clip(text, 1000) for text in more)]))
    half = MAX_WARNINGS // 2
    return distinct if len(distinct) <= MAX_WARNINGS else distinct[:half] + distinct[-half:]
