"""Read the items of `run --each`."""

import sys
from pathlib import Path

from aicli_core.model.errors import Refused

MAX_BYTES = 128 * 1024**2


def read_items(file: str) -> list[str]:
    """One a line, without the blank lines or the space around each. `-` is stdin."""
    where = "stdin" if file == "-" else file
    try:
        with sys.stdin.buffer if file == "-" else Path(file).expanduser().open("rb") as source:
            data = source.read(MAX_BYTES + 1)
    except OSError as error:
        raise Refused(
            f"Cannot read the items in {where}: {error.strerror}. Give a file with one a line."
        ) from None
    if len(data) > MAX_BYTES:
        raise Refused(f"There are over 128 MiB of items in {where}. Split them into batches.")
    try:
        lines = [line.decode("utf-8-sig").strip() for line in data.splitlines()]
    except UnicodeDecodeError:
        raise Refused(f"The items in {where} are not UTF-8 text. Save them as UTF-8.") from None
    if not any(lines):
        raise Refused(f"There are no items in {where}. Give one a line.")
    return list(filter(None, lines))
