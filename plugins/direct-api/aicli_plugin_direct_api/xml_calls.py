"""Tool calls that a model such as Qwen writes as text.

    <tool_call><function=NAME><parameter=KEY>value</parameter></function></tool_call>

An answer may also quote one. Only a run of calls that ends the reply, begins a line or a
sentence and is outside any code block counts as the reply's own.
"""

import re
from collections.abc import Callable

from aicli_plugin_direct_api.redaction import overlap

_OPENERS = ("<tool_call>", "<function=")
_START = re.compile(r"(?m)(?:^ {0,3}|(?<=[.!?。]) ?)(?=<tool_call>|<function=)")
_FENCE = re.compile(r"(?m)^[ \t]*(`{3,}|~{3,})")
_PARAMETER = r"<parameter=([\w.-]+)>((?>.*?</parameter>))"
_CALL = re.compile(
    r"\s*+(?:<tool_call>\s*+)?"
    rf"(?P<call><function=(?P<name>[\w.-]+)>(?:\s*+{_PARAMETER})*+\s*+</function>)"
    r"\s*+(?:</tool_call>\s*+)?",
    re.DOTALL,
)
_FILE_TEXT = ("content", "old_string", "new_string")

XmlCall = tuple[str, dict[str, str]]


def extract(text: str, was_given: Callable[[str], bool]) -> tuple[str, list[XmlCall]]:
    """The text before the calls, and the calls. One that the model `was_given` is a quote."""
    if not text.rstrip().endswith(("</function>", "</tool_call>")):
        return text, []
    scanned = 0
    for start in _START.finditer(text):
        if start.end() < scanned:
            continue
        found, scanned = [], start.end()
        while match := _CALL.match(text, scanned):
            found.append(match)
            scanned = match.end()
        if scanned == len(text):
            before = text[: start.start()].rstrip()
            mid_call = before.endswith("<tool_call>")  # whose own start did not count
            if mid_call or _in_code_block(before) or any(was_given(m["call"]) for m in found):
                break
            calls = [(match["name"], _arguments(match["call"])) for match in found]
            return before, calls
    return text, []


def possible_start(text: str) -> tuple[int, bool]:
    """Where markup could begin in a stream so far, and whether it is sure that some has."""
    if found := [at for opener in _OPENERS if (at := text.find(opener)) >= 0]:
        return min(found), True
    return len(text) - max(overlap(text, opener) for opener in _OPENERS), False


def _arguments(call: str) -> dict[str, str]:
    arguments = {}
    for key, closed in re.findall(_PARAMETER, call, re.DOTALL):
        value = closed.removesuffix("</parameter>")
        # A file's text keeps its indentation, and loses only the line ends of the markup.
        kept = value.removeprefix("\n").removesuffix("\n")
        arguments[key] = kept if key in _FILE_TEXT else value.strip()
    return arguments


def _in_code_block(before: str) -> bool:
    opened = ""
    for fence in _FENCE.findall(before):
        if not opened:
            opened = fence
        elif fence.startswith(opened):
            opened = ""
    return bool(opened)
