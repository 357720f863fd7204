"""The colours of a diff, and the words for what became of it."""

from collections.abc import Iterator
from typing import Any

from aicli_core.api import StyledLine


def styled_diff(diff: str) -> Iterator[StyledLine]:
    in_header = False
    for line in diff.removesuffix("\n").split("\n") if diff else ():
        text = line.removesuffix("\r")
        in_header = text.startswith("diff ") or (in_header and not text.startswith("@@"))
        if in_header:
            yield StyledLine(text, "bold")
        elif text.startswith("+"):
            yield StyledLine(text, "green")
        elif text.startswith("-"):
            yield StyledLine(text, "red")
        else:
            yield StyledLine(text, "cyan" if text.startswith("@") else "")


def outcome_in_words(reply: dict[str, Any]) -> str:
    if "undone" in reply:
        return f"undone. `ai-cli apply {reply['pid']}` puts it back."
    if reply.get("commits") == []:
        return f"{reply['state']}, with nothing to commit"
    if "branch" in reply:
        return f"committed to {reply['branch']}"
    return str(reply.get("message", reply["state"]))
