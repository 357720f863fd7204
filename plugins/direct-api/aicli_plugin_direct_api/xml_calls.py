"""Tool calls that a model such as Qwen writes as text.

    <tool_call><function=NAME><parameter=KEY>value</parameter></function></tool_call>

Any model may show one, so they count only where `text_tool_calls` is on. Even then the reply must
end with one, and each must begin a line or a sentence, outside code blocks and thoughts.
"""

import re
from collections.abc import Callable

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
    """The text around the calls, and the calls. One that the model `was_given` is a quote."""
    if not text.rstrip().endswith(("</function>", "</tool_call>")):
        return text, []
    prose, taken, scanned = "", 0, 0
    calls: list[XmlCall] = []
    for start in _START.finditer(text):
        if start.end() < scanned:
            continue
        found, scanned = [], start.end()
        while match := _CALL.match(text, scanned):
            found.append(match)
            scanned = match.end()
        if not found:
            continue
        before = prose + text[taken : start.end()]
        if calls and "</think>" in before[len(prose) :]:  # some templates write the opening tag
            before, prose, taken, calls = text[: start.end()], "", 0, []
        if not _leads_to_quote(before.rstrip()) and not any(was_given(m["call"]) for m in found):
            prose, taken = before, scanned
            calls += [(match["name"], _arguments(match["call"])) for match in found]
    return (prose.rstrip(), calls) if taken == len(text) else (text, [])


def has_markup(text: str) -> bool:
    return any(opener in text for opener in _OPENERS)


def possible_start(text: str) -> tuple[int, bool]:
    """Where markup could begin in a stream so far, and whether it is sure that some has."""
    if found := [at for opener in _OPENERS if (at := text.find(opener)) >= 0]:
        return min(found), True
    return len(text) - max(_overlap(text, opener) for opener in _OPENERS), False


def _overlap(text: str, word: str) -> int:
    """The length of the longest start of `word` that `text` ends with."""
    at = text.find(word[0], max(0, len(text) - len(word)))
    while at >= 0 and not word.startswith(text[at:]):
        at = text.find(word[0], at + 1)
    return len(text) - at if at >= 0 else 0


def _arguments(call: str) -> dict[str, str]:
    arguments = {}
    for key, closed in re.findall(_PARAMETER, call, re.DOTALL):
        value = closed.removesuffix("</parameter>")
        # A file's text keeps its indentation, and loses only the line ends of the markup.
        kept = value.removeprefix("\n").removesuffix("\n")
        arguments[key] = kept if key in _FILE_TEXT else value.strip()
    return arguments


def _leads_to_quote(before: str) -> bool:
    mid_call = before.endswith("<tool_call>")  # whose own start did not count
    in_thought = before.rfind("<think>") > before.rfind("</think>")
    return mid_call or in_thought or _in_code_block(before)


def _in_code_block(before: str) -> bool:
    opened = ""
    for fence in _FENCE.findall(before):
        if not opened:
            opened = fence
        elif fence.startswith(opened):
            opened = ""
    return bool(opened)
