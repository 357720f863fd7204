"""Get a `run` call's prompt, from its arguments or a file."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from aicli_core.engine.quoting import quote
from aicli_core.model.errors import Refused
from aicli_core.model.updates import Quote

MAX_PROMPT_BYTES = 8 * 1024**2


def given_prompt(text: str | None, file: str | None, folder: str) -> str:
    given = [value for value in (text, file) if value and not value.isspace()]
    if len(given) != 1:
        cause = "Both prompt and prompt_file were given" if given else "There is no prompt"
        raise Refused(f"{cause}. Give exactly one of prompt and prompt_file.")
    [prompt] = given
    return prompt if prompt is text else _read_file(Path(folder, os.path.expanduser(prompt)))


def sent_along(text: str | None) -> list[Quote]:
    return [Quote("what was sent with the request", text)] if text else []


def with_context(prompt: str, context: Sequence[Quote]) -> str:
    prompt = quote(context, sys.maxsize) + prompt
    check_size("prompt", prompt)
    return prompt


def check_size(what: str, text: str) -> None:
    if len(text) > MAX_PROMPT_BYTES or len(text.encode()) > MAX_PROMPT_BYTES:
        raise Refused(f"The {what} is over 8 MiB. Put it in a file and ask the agent to read it.")


def _read_file(path: Path) -> str:
    if not os.path.isfile(path):
        raise Refused(f"The prompt file {path} does not exist. Give a path from the work folder.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            prompt = file.read(MAX_PROMPT_BYTES + 1)
    except UnicodeDecodeError:
        raise Refused(f"The prompt file {path} is not UTF-8 text. Save it as UTF-8.") from None
    if not prompt.strip():
        raise Refused(f"The prompt file {path} is empty. Write the task in it.")
    return prompt
