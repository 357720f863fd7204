"""Make a job for each item and model of one `run` call."""

import os
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from aicli_core.engine import prompts, submit
from aicli_core.engine.bulk import store_and_start_all
from aicli_core.engine.context import Engine
from aicli_core.engine.storing import Draft
from aicli_core.model.errors import Refused
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import Batch, Job
from aicli_core.model.text import one_line
from aicli_core.storage.config import Config

PLACEHOLDER = "{item}"
MAX_ITEM_CHARS = 10_000
MAX_MODELS = 100
MAX_TOTAL_CHARS = 256 * 1024**2  # each job has its own prompts on disk


def submit_batch(
    engine: Engine,
    given: submit.Arguments,
    each: Iterable[object] | None,
    models: Sequence[str],
    inside: JobMarker | None,
    *,
    over_mcp: bool,
) -> list[Job]:
    """The request is checked once for each model, however many items there are."""
    snapshot = engine.config.read()
    config = snapshot.usable()
    items = [] if each is None else _items(each)
    choices = _models(given.model, models)
    batch = Batch(0, (len(items) or 1) * len(choices), rivals=bool(models), over_mcp=over_mcp)
    _check_size(batch, config)
    jobs = [
        submit.requested_job(engine, snapshot, replace(given, model=model), inside)
        for model in choices
    ]
    if any(job.continues_in_place for job in jobs):
        raise Refused("A batch's jobs cannot share one session. Add fork, or leave session_id out.")
    texts = _prompts(submit.prompt_of(given, jobs[0]), given, items, len(jobs))
    for job in jobs:
        submit.check_length(engine, job, max(texts, key=len))
    first = next(iter(items), None)
    jobs = [submit.checked_by_plugins(engine, replace(it, batch=batch, item=first)) for it in jobs]
    drafts = [
        Draft(replace(job, item=item), text, given.system_prompt)
        for text, item in zip_longest(texts, items)
        for job in jobs
    ]
    return store_and_start_all(engine, config, drafts, inside)


def _items(each: Iterable[object]) -> list[str]:
    given = [each] if isinstance(each, str | os.PathLike) else each
    if not (items := ["" if item is None else str(item) for item in given]):
        raise Refused("each is empty. Give the items, or leave it out.")
    for number, item in enumerate(items, 1):
        if not item.strip():
            raise Refused(f"Item {number} of each is blank. Leave it out.")
        if "\0" in item:
            raise Refused(f"Item {number} of each has a NUL character. Give UTF-8, one a line.")
        if len(item) > MAX_ITEM_CHARS:
            raise Refused(
                f"Item {number} of each, {one_line(item, 40)!r}, has over {MAX_ITEM_CHARS:,} "
                "characters. Put it in a file, and make the file's name the item."
            )
    return items


def _models(model: str | None, models: Sequence[str]) -> list[str | None]:
    if not (listed := [models] if isinstance(models, str) and models else list(models)):
        return [model]
    if model:
        raise Refused("Both model and models were given. Put them all in models.")
    if len(listed) > MAX_MODELS or not all(name.strip() for name in listed):
        raise Refused(f"Give up to {MAX_MODELS} models, none of them blank.")
    return [*listed]


def _check_size(batch: Batch, config: Config) -> None:
    if batch.size > config.max_queued + config.max_concurrent:
        raise Refused(
            f"The batch has {batch.size:,} jobs, and maxQueued is {config.max_queued}. "
            "Split it, or raise that."
        )


def _prompts(template: str, given: submit.Arguments, items: list[str], models: int) -> list[str]:
    """One for each item. What is quoted before the prompt stays as it is."""
    if items and PLACEHOLDER not in template:
        raise Refused(f"The prompt has no {PLACEHOLDER}. Write that where each item is to go.")
    quoted = prompts.with_context(template, given.context).removesuffix(template)
    shared = len(quoted) + len(template) + len(given.system_prompt or "")
    total = shared * (len(items) or 1) + template.count(PLACEHOLDER) * sum(map(len, items))
    if total * models > MAX_TOTAL_CHARS:
        raise Refused(
            "The batch's prompts come to over 256 MiB. Put what they share in a file, and ask "
            "the agent to read it."
        )
    texts = [quoted + template.replace(PLACEHOLDER, item) for item in items] or [quoted + template]
    prompts.check_size("prompt", max(texts, key=len))
    return texts
