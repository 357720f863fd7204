"""Change one key of a TOML text, keeping its comments and layout."""

import re
import tomllib
from collections.abc import Sequence
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

_COMMENT = re.compile(r'''"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:[^"\\\n]|\\.)*"|'.*?'|(#.*)''')

parse = tomllib.loads


def comments(text: str) -> set[str]:
    return {match[1].strip() for match in _COMMENT.finditer(text) if match[1]}


def put(text: str, path: Sequence[str], value: Any) -> str:
    document = tomlkit.parse(text)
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
    return document.as_string()


def delete(text: str, path: Sequence[str]) -> str:
    document = tomlkit.parse(text)
    table: Any = document
    for key in path[:-1]:
        table = table[key]
    del table[path[-1]]
    return _with_closing_comments(text, document.as_string())


def _with_closing_comments(before: str, after: str) -> str:
    """tomlkit drops the comments that end a table, though they are about what comes next."""
    for block, following in re.findall(r"(?m)((?:^[ \t]*#.*\n\s*?)+)(^[ \t]*\[.*|\Z)", before):
        if block.strip() not in after and following in after:
            head, found, tail = after.rpartition(following) if following else (after, "", "")
            after = head + block + found + tail
    return after


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items()})
    return table
