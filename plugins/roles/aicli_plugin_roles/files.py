"""Read and check `.ai-cli.toml`. Any mistake in it is refused, with its place."""

import os
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from aicli_core.api import Option, Refused

MAX_BYTES = 256 * 1024

Keys = tuple[str, ...]


class File(NamedTuple):
    """Its tables of arguments. A value of None takes back that of a weaker table."""

    path: Path
    text: str
    defaults: dict[str, Any]
    roles: dict[str, dict[str, Any]]

    def mistake(self, keys: Keys, problem: str) -> Refused:
        return Refused(f"{self.path}, line {_line_of(self.text, keys)}: {problem}")


def read_both(
    users: Path | None, projects: Path | None, options: Sequence[Option]
) -> tuple[File | None, File | None]:
    # A job may have made the link, and what it leads to would show in an error.
    if projects and not Path(os.path.realpath(projects)).is_relative_to(projects.parent):
        raise Refused(f"{projects} is a link that leads out of the project. Put a copy there.")
    return (
        _read(users, options, is_users=True) if users else None,
        _read(projects, options, is_users=False) if projects else None,
    )


def _read(path: Path, options: Sequence[Option], *, is_users: bool) -> File:
    file = File(path, _text_of(path), {}, {})
    try:
        tables = tomllib.loads(file.text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refused(f"{path} is not valid TOML. Fix this: {error}.") from None
    for name in tables:
        if name not in ("defaults", "roles"):
            problem = f"{name!r} is out of place. Put arguments under [defaults] or [roles.NAME]."
            raise file.mistake((name,), problem)
    known = {option.name: option for option in options}

    def arguments(keys: Keys, table: object) -> dict[str, Any]:
        given = _table(file, keys, table).items()
        return {key: _value(file, (*keys, key), it, known, is_users) for key, it in given}

    roles = _table(file, ("roles",), tables.get("roles", {}))
    return file._replace(
        defaults=arguments(("defaults",), tables.get("defaults", {})),
        roles={name: arguments(("roles", name), table) for name, table in roles.items()},
    )


def _text_of(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise Refused(f"{path} is not a file of up to 256 KiB. Replace it, or remove it.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None


def _table(file: File, keys: Keys, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        heading = "[defaults]" if keys[0] == "defaults" else "[roles.NAME]"
        raise file.mistake(keys, f"{'.'.join(keys)} is no table. Begin one with {heading}.")
    return value


def _value(file: File, keys: Keys, value: object, known: dict[str, Option], is_users: bool) -> Any:
    if (option := known.get(key := keys[-1])) is None:
        allowed = [name for name in known if known[name].arg.preset != "never"]
        raise file.mistake(keys, f"run has no argument {key!r}. {suggestion(key, allowed)}")
    if option.arg.preset == "never":
        raise file.mistake(keys, f"{key} cannot be set in a file. Give it to run.")
    if option.arg.preset == "user" and not is_users:
        problem = f"A project's file cannot set {key}. Give it to run, or set it in your own file."
        raise file.mistake(keys, problem)
    try:
        return None if value in ("", []) else option.convert(value)
    except Refused as error:
        raise file.mistake(keys, str(error)) from None


def suggestion(wrong: str, names: Iterable[str]) -> str:
    nearest = get_close_matches(wrong.lower(), names := list(names), n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Use one of: {', '.join(names)}."


def _line_of(text: str, keys: Keys) -> int:
    """tomllib keeps no places, so find the longest start of the file that lacks the key."""
    lines, without = text.split("\n"), 0
    for count in range(1, len(lines) + 1):
        with suppress(tomllib.TOMLDecodeError):
            value: Any = tomllib.loads("\n".join(lines[:count]))
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                break
            without = count
    return without + 1
