"""`fallback`: carry on under the next model when one is out of quota or logged out."""

from aicli_core.api import Arg, Attempt, Host, Job, Option, Refused, Retry, Update, hookimpl

NAME = "fallback"
MAX_MODELS = 8


@hookimpl
def run_options() -> list[Option]:
    return [
        Option(
            NAME,
            list[str],
            Arg("Models to try in order after a rate_limit or auth error.", names_a_model=True),
        )
    ]


@hookimpl
def check_run(job: Job, host: Host) -> None:
    models = job.request.options.get(NAME, ())
    if len(models) > MAX_MODELS:
        raise Refused(f"fallback has {len(models)} models. Give at most {MAX_MODELS}.")
    for model in models:
        try:
            host.route(model, job.request)
        except Refused as error:
            raise Refused(f"fallback {model!r} cannot be used. {error}") from None


@hookimpl
def prepare_job(job: Job) -> Update:
    return Update(has_fallback=bool(job.request.options.get(NAME)))


@hookimpl
def review_attempt(job: Job, attempt: Attempt, host: Host) -> Update | None:
    kind = attempt.error.kind if attempt.error else None
    if kind == "session_not_found" and job.is_retry and len(job.attempts) == 1:
        return Update(verdict=Retry(target=attempt.target))  # it was stopped before it saved one
    if kind not in ("rate_limit", "auth"):
        return None
    models = job.request.options.get(NAME, ())
    warnings = []
    for position in range(job.notes.get(NAME, 0), len(models)):
        try:
            target = host.route(models[position], job.request)
        except Refused as error:  # the config or the installed agents changed since `run`
            warnings.append(f"Skipped fallback {models[position]!r}. {error}")
        else:
            return Update(
                verdict=Retry(target=target),
                note=position + 1,
                has_fallback=position + 1 < len(models),
                warnings=tuple(warnings),
            )
    return Update(warnings=tuple(warnings))
