"""Change one key of a TOML text, keeping its comments and layout."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

_COMMENT = re.compile(r'''"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:[^"\\\n]|\\.)*"|'.*?'|(#.*)''')
_FENCE = "ai-cli-setup-fence-"

parse = tomllib.loads


def comments(text: str) -> Counter[str]:
    return Counter(match[1].strip() for match in _COMMENT.finditer(text) if match[1])


def put(text: str, path: Sequence[str], value: Any) -> str:
    if len(path) == 1 and re.match(r"(?:\s|#.*)*+\[", text):
        # The file's first top-level key. tomlkit would put it between a table and its comment,
        # but only a directive such as `#:schema` has to stay above it.
        at = text.find("\n") + 1 if text.startswith("#:") else 0
        return text[:at] + tomlkit.dumps({path[0]: value}) + text[at:]
    document = tomlkit.parse(_fenced(text, path[:2]))
    table: Any = document
    key, *rest = path
    while rest and key in table:
        table = table[key]
        key, *rest = rest
    for inner in reversed(rest):
        value = {inner: value}
    # Among dotted keys, a new header would capture the lines that follow it.
    dotted = re.search(rf"(?m)^\s*['\"]?{re.escape(path[0])}['\"]?\s*\.", text)
    table[key] = _inline(value) if dotted or isinstance(table, InlineTable) else value
    return _unfenced(document.as_string())


def delete(text: str, path: Sequence[str]) -> str:
    document = tomlkit.parse(_fenced(text, path[:2]))
    table: Any = document
    for key in path[:-1]:
        table = table[key]
    del table[path[-1]]
    return _unfenced(document.as_string())


def _fenced(text: str, entry: Sequence[str]) -> str:
    """Put the comments that end the entry's tables under a header of their own.

    They are about what comes next, but tomlkit would add keys below them and delete them.
    """
    name = r"\s*\.\s*".join(f"['\"]?{re.escape(key)}['\"]?" for key in entry)
    sections = re.split(r"(?m)^(?=[ \t]*\[)", text)
    for index, section in enumerate(sections):
        if re.match(rf"\s*\[\s*{name}\s*[.\]]", section):
            lines = section.splitlines(keepends=True)
            end = max(at for at, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "#"))
            if "#" in (closing := "".join(lines[end:])):
                sections[index] = "".join([*lines[:end], f"[{_FENCE}{index}]\n", closing])
    return "".join(sections)


def _unfenced(text: str) -> str:
    return re.sub(rf"\[{_FENCE}\d+\]\n", "", text)


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items()})
    return table
