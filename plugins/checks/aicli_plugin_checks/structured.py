"""`output_schema`: tell the agent about it, and give a wrong answer one repair turn."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from aicli_core.api import Failure, Host, Job, Quote, Retry, Update
from aicli_plugin_checks.schema import MAX_ANSWER_CHARS, Mismatch, read_data
from aicli_plugin_checks.wanted import Progress

REPAIR_PROMPT = (
    "Your last answer did not match the required JSON Schema. "
    "Change no files. Reply with the corrected JSON and nothing else."
)


def instruction(schema: dict[str, Any]) -> Quote:
    title = "your final answer must be only JSON that matches this JSON Schema"
    return Quote(title, msgspec.json.encode(schema).decode(), is_json=True)


def objection(job: Job, schema: dict[str, Any], host: Host) -> Update | None:
    """None if the answer matches. The answer to each repair of `verify` gets its own second try."""
    try:
        _data(job, schema, host)
    except Mismatch as problems:
        progress = Progress.of(job)
        if progress.reformatted == progress.repairs:
            message = f"The answer does not match output_schema after a repair turn: {problems}"
            return Update(verdict=Failure("schema", message))
        quotes = (instruction(schema), Quote("what was wrong with the answer", str(problems)))
        note = replace(progress, reformatted=progress.repairs)
        return Update(verdict=Retry(prompt=REPAIR_PROMPT, quotes=quotes), note=note)
    return None


def final_data(job: Job, schema: dict[str, Any], host: Host) -> Update | None:
    if job.attempts[-1].ended and not job.attempts[-1].error:
        with suppress(Mismatch):
            return Update(output={"data": _data(job, schema, host)})
    return None


def _data(job: Job, schema: dict[str, Any], host: Host) -> Any:
    return read_data(host.answer(job, MAX_ANSWER_CHARS + 1), schema)
