"""`fallback`: when a model is out of quota or logged out, go on under the next one, or wait."""

import time
from itertools import takewhile

from aicli_core.api import (
    Arg,
    Attempt,
    Host,
    Job,
    Option,
    Quote,
    Refused,
    Retry,
    Target,
    Update,
    hookimpl,
)

NAME = "fallback"
WAIT = "wait"
MAX_MODELS = 8
LONGEST_PAUSE_SEC = 900

_CUT_SHORT = Quote(
    "a rate limit cut your work on this request short, and has now passed",
    "Your changes are still in your folder. See what is done, and do only the rest.",
)


@hookimpl
def run_options() -> list[Option]:
    what = "Models to try in order after a rate_limit or auth error; `wait` sits out a limit."
    return [Option(NAME, list[str], Arg(what, names_a_model=True))]


@hookimpl
def check_run(job: Job, host: Host) -> None:
    if len(models := _models(job)) > MAX_MODELS:
        raise Refused(f"fallback has {len(models)} models. Give at most {MAX_MODELS}.")
    for model in models:
        try:
            if model != WAIT:
                host.route(model, job.request)
        except Refused as error:
            raise Refused(f"fallback {model!r} cannot be used. {error}") from None


@hookimpl
def prepare_job(job: Job) -> Update:
    return Update(has_fallback=_has_a_model(_models(job)))


@hookimpl
def review_attempt(job: Job, attempt: Attempt, host: Host) -> Update | None:
    kind = attempt.error.kind if attempt.error else None
    if kind == "session_not_found" and job.is_retry and len(job.attempts) == 1:
        return Update(verdict=Retry(attempt.target))  # it was stopped before it saved one
    if kind not in ("rate_limit", "auth"):
        return None
    models, warnings = _models(job), list[str]()
    resets = _resets(job) if WAIT in models else {}
    for position in range(job.notes.get(NAME, 0), len(models)):
        if models[position] == WAIT:
            if not resets:
                continue
            verdict, following = _wait(job, resets), 0
        else:
            try:
                target = host.route(models[position], job.request)
            except Refused as error:  # the config or the installed agents changed since `run`
                warnings.append(f"Skipped fallback {models[position]!r}. {error}")
                continue
            if resets.get(target, 0) > time.time():
                continue
            verdict, following = Retry(target), position + 1
        return Update(
            verdict=verdict,
            note=following,
            has_fallback=_has_a_model(models[following:]),
            warnings=tuple(warnings),
        )
    return Update(warnings=tuple(warnings))


def _models(job: Job) -> list[str]:
    given = job.request.options.get(NAME, ())
    return [WAIT if model.strip().lower() == WAIT else model for model in given]


def _has_a_model(models: list[str]) -> bool:
    """With only `wait` left, the agent's own retries are the best hope for a short limit."""
    return any(model != WAIT for model in models)


def _resets(job: Job) -> dict[Target, float]:
    """When each model's limit resets, if its latest attempt met one that said so."""
    errors = {attempt.target: attempt.error for attempt in job.attempts}
    return {
        target: error.retry_at
        for target, error in errors.items()
        if error and error.kind == "rate_limit" and error.retry_at
    }


def _wait(job: Job, resets: dict[Target, float]) -> Retry:
    """The pause grows while a limit outlasts the time that it gave."""
    target = min(resets, key=resets.__getitem__)
    fruitless = takewhile(lambda attempt: not attempt.has_begun, reversed(job.attempts))
    tries = sum(attempt.target == target for attempt in fruitless)
    pause = min(2 ** max(tries - 1, 0), LONGEST_PAUSE_SEC)
    quotes = (_CUT_SHORT,) if any(attempt.has_begun for attempt in job.attempts) else ()
    return Retry(target, quotes=quotes, at=max(resets[target], time.time()) + pause)
