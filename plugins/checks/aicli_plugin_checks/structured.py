"""`output_schema`: tell the agent about it, and give a wrong answer one repair turn."""

from typing import Any

import msgspec

from aicli_core.api import Check, Failure, Host, Job, Quote, Retry, Update
from aicli_plugin_checks.schema import MAX_ANSWER_CHARS, Mismatch, read_data

NAME = "checks"
REPAIR_PROMPT = (
    "Your last answer did not match the required JSON Schema. "
    "Change no files. Reply with the corrected JSON and nothing else."
)


def instruction(schema: dict[str, Any]) -> Quote:
    title = "your final answer must be only JSON that matches this JSON Schema"
    return Quote(title, msgspec.json.encode(schema).decode(), is_json=True)


def review(job: Job, schema: dict[str, Any], host: Host, check: Check | None) -> Update:
    """`check` is the verdict for an answer that matches."""
    try:
        data = read_data(host.answer(job, MAX_ANSWER_CHARS + 1), schema)
    except Mismatch as problems:
        if job.notes.get(NAME) == "repaired":
            message = f"The answer does not match output_schema after a repair turn: {problems}"
            return Update(verdict=Failure("schema", message))
        quotes = (instruction(schema), Quote("what was wrong with the answer", str(problems)))
        return Update(verdict=Retry(prompt=REPAIR_PROMPT, quotes=quotes), note="repaired")
    return Update(output={"data": data}, verdict=check)
