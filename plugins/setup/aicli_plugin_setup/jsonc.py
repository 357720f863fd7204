"""Change one key of a JSON text that may hold comments, leaving all other characters alone."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*[\s\S]*?\*/)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[}}\]])")
_PUNCTUATION = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    key: str
    start: int
    value_start: int
    end: int


def parse(text: str) -> Any:
    return json.loads(_strict(text).rstrip() or "{}")


def comments(text: str) -> Counter[str]:
    return Counter(match[1].strip() for match in _COMMENT.finditer(text) if match[1])


def put(text: str, path: Sequence[str], value: Any) -> str:
    if not _strict(text).strip():
        text += "\n{}\n" if text.strip() else "{}\n"
    opening, members, missing = _descend(text, path)
    if not missing:
        old = _named(members, path[-1])
        return text[: old.value_start] + _format(value, text, old.start) + text[old.end :]
    for key in reversed(missing[1:]):
        value = {key: value}
    # The first place needs no comma after a neighbour, whose line may end in a comment.
    margin = _margin(text, opening)
    inner = margin + _indent(text)
    member = f"\n{inner}{json.dumps(missing[0])}: "
    member += _format(value, text, opening).replace("\n", "\n" + _indent(text))
    line_end = re.compile(r"[ \t]*(?://[^\n]*)?(?=\n)").match(text, opening + 1)
    at = line_end.end() if line_end else opening + 1
    member += "," if members else ""
    if not line_end:
        member += f"\n{inner if members else margin}"
    return text[:at] + member + text[at:]


def delete(text: str, path: Sequence[str]) -> str:
    while not (found := _descend(text, path))[2]:  # a key may be there twice
        text = _cut(text, found[1], _named(found[1], path[-1]))
    return text


def _cut(text: str, members: list[_Member], member: _Member) -> str:
    code = _blank(_COMMENT, text)
    before = text[: member.start].rstrip(" \t")
    after = text[member.end :]
    if comma := re.compile(r"\s*,").match(code, member.end):
        after = text[member.end : comma.end() - 1] + text[comma.end() :]
    elif len(members) > 1:
        at = code.index(",", members[-2].end)
        before = before[:at] + before[at + 1 :]
    if before.endswith("\n") and after.startswith("\n"):
        before = before[:-1]
    return before + after


def _descend(text: str, path: Sequence[str]) -> tuple[int, list[_Member], Sequence[str]]:
    """The deepest object on `path`: where it opens, its members, and the keys that it lacks."""
    strict = _strict(text)
    opening = strict.index("{")
    for depth, key in enumerate(path):
        members = list(_members(strict, opening))
        if all(member.key != key for member in members):
            return opening, members, path[depth:]
        opening = _named(members, key).value_start
    return opening, members, ()


def _members(strict: str, opening: int) -> Iterator[_Member]:
    decode = json.JSONDecoder().raw_decode
    end = opening + 1
    while strict[start := _skip(strict, end)] != "}":
        key, end = decode(strict, start)
        value_start = _skip(strict, end)
        _, end = decode(strict, value_start)
        yield _Member(key, start, value_start, end)


def _named(members: list[_Member], key: str) -> _Member:
    return [member for member in members if member.key == key][-1]  # the last one counts


def _skip(strict: str, at: int) -> int:
    return match.end() if (match := _PUNCTUATION.match(strict, at)) else at


def _strict(text: str) -> str:
    """Plain JSON with every value at the same position."""
    return _blank(_TRAILING_COMMA, _blank(_COMMENT, text))


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda match: re.sub(".", " ", match[0]) if match[1] else match[0], text)


def _format(value: Any, text: str, at: int) -> str:
    lines = json.dumps(value, indent=_indent(text), ensure_ascii=False)
    return lines.replace("\n", "\n" + _margin(text, at))


def _indent(text: str) -> str:
    return match[1] if (match := re.search(r'(?m)^([ \t]+)"', text)) else "  "


def _margin(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]
