"""Change `config.json`: under a lock, in one step, keeping every key that was not named."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from aicli_core.engine import routing
from aicli_core.engine.context import Engine
from aicli_core.model.errors import Refused
from aicli_core.model.reports import Models
from aicli_core.model.words import check_word
from aicli_core.service import catalog
from aicli_core.storage.config import (
    ALIAS_KEYS,
    FILE_NAME,
    Config,
    Setting,
    Snapshot,
    known_key,
    read_settings,
    to_config,
    to_snapshot,
)
from aicli_core.system.files import replace_file
from aicli_core.system.folders import npm_config_file

LOCK_TIMEOUT_SEC = 30
_DEFAULT_EFFORT = "defaultReasoningEffort"


class Change(msgspec.Struct, frozen=True):
    """Sets `key`, or its entry for `alias`. A value of None removes it."""

    key: str
    alias: str | None = None
    value: str | None = None


def set_config(
    engine: Engine,
    alias_model: Mapping[str, str] | None = None,
    alias_reasoning_effort: Mapping[str, str] | None = None,
    default_reasoning_effort: str | None = None,
    unset: Sequence[str] | None = None,
) -> Models:
    """What an agent may change: aliases and efforts, but no limit."""
    changes = [
        *_alias_changes("alias_model", "aliasModel", alias_model),
        *_alias_changes("alias_reasoning_effort", "aliasReasoningEffort", alias_reasoning_effort),
    ]
    if default_reasoning_effort is not None:
        changes.append(Change(_DEFAULT_EFFORT, value=default_reasoning_effort))
    for name in unset or ():
        if (key := known_key(name)) == _DEFAULT_EFFORT:
            changes.append(Change(_DEFAULT_EFFORT))
        elif key:
            raise Refused(f"set_config cannot unset {key}. Run `ai-cli config unset {key}`.")
        else:
            changes += alias_removal(name)
    if not changes:
        raise Refused(
            "Nothing to change. Give alias_model, alias_reasoning_effort, "
            "default_reasoning_effort or unset."
        )
    return catalog.describe(engine, edit(engine, changes))


def alias_removal(name: str) -> list[Change]:
    return [Change(key, name.strip()) for key in ALIAS_KEYS]


def edit(engine: Engine, changes: Sequence[Change]) -> Snapshot:
    """Make all the changes, in order, or none. Returns what was written."""
    path = engine.config_file(FILE_NAME)
    with _editing(path) as settings:
        _check_removals(engine, settings, changes)
        for change in changes:
            _apply(settings, change, _checked_value(engine, change))
        snapshot = to_snapshot(settings, path)
        _check_routes(engine, snapshot.config, changes)
    return snapshot


def edit_setting(engine: Engine, setting: Setting[Any], part: str, words: Sequence[str]) -> None:
    """Set a plugin's setting, or one `part` of it, from a command line. No words remove it."""
    with _editing(engine.config_file(FILE_NAME)) as settings:
        key = next((key for key in settings if known_key(key, [setting.name])), setting.name)
        others = {n: v for n, v in _entries(settings, key).items() if n != part} if part else {}
        if part and not words and part not in _entries(settings, key):
            raise Refused(f"{setting.name}.{part} is not set. See `ai-cli config get`.")
        settings.pop(key, None)
        if words:
            values = [others | {part: value} if part else value for value in _readings(words)]
            settings[setting.name] = _first_that_fits(setting, values)
        elif others:
            settings[setting.name] = others


def _readings(words: Sequence[str]) -> Iterator[object]:
    """One word may be JSON or text, and any number may be a list."""
    if len(words) == 1:
        with suppress(ValueError):
            yield json.loads(words[0])
        yield words[0]
    yield list(words)


def _first_that_fits(setting: Setting[Any], values: Sequence[object]) -> object:
    for value in values[:-1]:
        with suppress(Refused):
            setting.convert(value)
            return value
    setting.convert(values[-1])
    return values[-1]


@contextmanager
def _editing(path: Path) -> Iterator[dict[str, Any]]:
    """Gives the file's settings, and writes them back unless the block raises."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(f"{path}.lock", LOCK_TIMEOUT_SEC):
            yield (settings := _read(path))
            text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
            replace_file(path.resolve(), text.encode(), durable=True)  # a symlink stays one
    except Timeout:
        raise Refused(f"Another process is holding {path}.lock. Try again.") from None
    except OSError as error:
        raise Refused(
            f"Cannot change {path}: {error.strerror}. Check its permissions and the free space."
        ) from None


def _alias_changes(argument: str, key: str, entries: Mapping[str, object] | None) -> list[Change]:
    if entries is None:
        return []
    changes = [
        Change(key, name.strip(), value)
        for name, value in entries.items()
        if isinstance(value, str) and value.strip()
    ]
    if not changes or len(changes) < len(entries):
        raise Refused(
            f"{argument} must map one or more names to text that is not blank. "
            "To remove an alias, name it in unset."
        )
    return changes


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = read_settings(path)
    except FileNotFoundError:
        return {}
    if not os.access(path, os.W_OK):  # renaming over it would succeed all the same
        raise Refused(f"{path} is read-only. Make it writable to change it.")
    return settings


def _checked_value(engine: Engine, change: Change) -> object:
    if change.value is None:
        return None
    value = change.value.strip()
    if change.key in (_DEFAULT_EFFORT, "aliasReasoningEffort"):
        if value.lower() not in (efforts := catalog.all_efforts(engine)):
            raise Refused(f"Unknown effort {value!r}. Use one of: {', '.join(efforts)}.")
        return value.lower()
    if change.alias is not None:
        return value
    typed = msgspec.to_builtins(to_config({change.key: value}))[change.key]
    return int(typed) if isinstance(typed, float) and typed.is_integer() else typed


def _apply(settings: dict[str, Any], change: Change, value: object) -> None:
    if change.alias is not None:
        entries = _entries(settings, change.key)
        others = {n: text for n, text in entries.items() if not _same(n, change.alias)}
        value = others | ({} if value is None else {change.alias: value}) or None
    if value is None:
        settings.pop(change.key, None)
    else:
        settings[change.key] = value


def _entries(settings: dict[str, Any], key: str) -> dict[str, Any]:
    entries = settings.get(key) or {}
    if not isinstance(entries, dict):
        raise Refused(
            f'{key} in {FILE_NAME} is not of the form {{"name": "value"}}. '
            f"Correct it, or run `ai-cli config unset {key}`."
        )
    return entries


def _check_removals(engine: Engine, settings: dict[str, Any], changes: Sequence[Change]) -> None:
    """A misspelt name must not look like success."""
    for change in changes:
        if change.alias is not None and change.value is None:
            names = [name for key in ALIAS_KEYS for name in _entries(settings, key)]
            names += [other.alias for other in changes if other.alias and other.value]
            names += routing.builtin_aliases(engine)
            if not any(_same(name, change.alias) for name in names):
                if routing.find_ignoring_case(
                    engine.config.read().config.npm_aliases, change.alias
                ):
                    raise Refused(
                        f"{change.alias!r} is in model_aliases. Edit {npm_config_file()}."
                    )
                raise Refused(
                    f"Cannot unset {change.alias!r}: it is no setting and no alias. "
                    f"The aliases are: {', '.join(dict.fromkeys(names)) or 'none'}."
                )


def _check_routes(engine: Engine, config: Config, changes: Sequence[Change]) -> None:
    """Whatever is saved must work in a run. Entries written by hand are left to `doctor`."""
    for change in changes:
        if change.value is None:
            if change.key == "aliasModel":
                _check_default_survives(engine, config, change.alias)
        elif change.key == "defaultModel":
            routing.route(engine, config, change.value)
        elif change.alias is not None and change.key == "aliasModel":
            _check_alias(engine, config, change.alias, change.value.strip())
        elif change.alias is not None:
            routing.route(engine, config, change.alias)


def _check_default_survives(engine: Engine, config: Config, removed: str | None) -> None:
    model = config.default_model
    if model is not None and (removed is None or _same(model, removed)):
        try:
            routing.route(engine, config, model)
        except Refused:
            raise Refused(f"defaultModel is the alias {model!r}. Change that first.") from None


def _check_alias(engine: Engine, config: Config, name: str, model: str) -> None:
    check_word("alias", name)
    taken = [word for agent in engine.agents.values() for word in (agent.id, *agent.models)]
    if known_key(name) or any(_same(word, name) for word in taken):
        raise Refused(f"{name!r} already names a model or a setting. Choose another alias.")
    if any(
        _same(alias, model)
        for alias in [*config.alias_model, *routing.standing_aliases(engine, config)]
    ):
        raise Refused(f"{model!r} is itself an alias. Point {name!r} at a model: see `models`.")
    routing.match(engine, config, model)


def _same(name: str, other: str | None) -> bool:
    return other is not None and routing.folded(name.strip()) == routing.folded(other)
