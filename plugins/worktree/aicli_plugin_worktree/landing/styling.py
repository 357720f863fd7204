"""The colours of a diff."""

from collections.abc import Iterator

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
