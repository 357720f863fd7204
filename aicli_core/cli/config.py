"""`ai-cli config`: read and change `config.json`, its limits included."""

from typing import Any

import click
import msgspec

from aicli_core.cli.commands import emit, example_text, json_option
from aicli_core.engine.context import Engine
from aicli_core.engine.host import LocalHost, engine_of
from aicli_core.engine.routing import find_ignoring_case
from aicli_core.model.errors import Refused
from aicli_core.model.text import plain
from aicli_core.service.client import Client
from aicli_core.service.config_edit import Change, alias_removal, edit, edit_setting
from aicli_core.storage.config import ALIAS_KEYS, FILE_NAME, KEYS, Setting, known_key

_KEY_FORMS = [f"{key}.NAME" if key in ALIAS_KEYS else key for key in KEYS]
_EXAMPLE = example_text("ai-cli config set aliasModel.fast haiku")


@click.group(epilog=f"Keys: {', '.join(_KEY_FORMS)}, and those of plugins.\n\n{_EXAMPLE}")
def config() -> None:
    """Show or change the default model and access, aliases, efforts and limits."""


@config.command("get", params=[json_option()])
@click.argument("key", required=False)
def get_setting(key: str | None, as_json: bool) -> None:
    """Show one setting, or all of them, defaults included."""
    engine = engine_of(LocalHost())
    value: Any = _settings(engine)
    if key is not None:
        name, part = _parse_key(engine, key)
        value = value[name] if part is None else find_ignoring_case(value[name] or {}, part)
    emit(value, as_json, _show)


@config.command(
    "set",
    params=[json_option()],
    context_settings={"ignore_unknown_options": True},  # -1 is a bad value, not an option
    epilog=_EXAMPLE,
)
@click.argument("key")
@click.argument("values", nargs=-1, required=True, metavar="VALUE...")
def set_setting(key: str, values: tuple[str, ...], as_json: bool) -> None:
    """Change a setting. A list takes all its items, each as a value."""
    engine = _engine_for_change()
    name, part = _parse_key(engine, key)
    if name not in KEYS:
        edit_setting(engine, _of_plugins(engine)[name], part or "", values)
    elif name in ALIAS_KEYS and part is None:
        raise Refused(f"Name the alias too, as in `ai-cli config set {name}.NAME VALUE`.")
    elif len(values) > 1:
        raise Refused(f"{name} takes one value. Put it in quotes if it has a space.")
    else:
        edit(engine, [Change(name, part, values[0])])
    emit(_settings(engine), as_json, _show)


@config.command("unset", params=[json_option()])
@click.argument("keys", nargs=-1, required=True)
def unset_settings(keys: tuple[str, ...], as_json: bool) -> None:
    """Return settings to their defaults. An alias's name stands for its model and its effort."""
    engine, changes = _engine_for_change(), []
    for key in keys:
        spelling, _, part = key.partition(".")
        if known_key(spelling):
            changes.append(Change(*_parse_key(engine, key)))
        elif name := known_key(spelling, _of_plugins(engine)):
            edit_setting(engine, _of_plugins(engine)[name], part, ())
        else:
            changes += alias_removal(key)
    edit(engine, changes)
    emit(_settings(engine), as_json, _show)


@config.command("path")
def show_path() -> None:
    """Print where config.json is, or would be."""
    click.echo(Client().host.config_file(FILE_NAME))


def _parse_key(engine: Engine, key: str) -> tuple[str, str | None]:
    spelling, dot, part = key.partition(".")
    name = known_key(spelling, [*KEYS, *_of_plugins(engine)])
    if name is None or (dot and name in KEYS and name not in ALIAS_KEYS):
        known = ", ".join([*_KEY_FORMS, *_of_plugins(engine)])
        raise Refused(f"Unknown setting {key!r}. Use one of: {known}.")
    return name, part.strip() if dot else None


def _engine_for_change() -> Engine:
    client = Client()
    client.require_full_access("change the config")
    return engine_of(client.host)


def _of_plugins(engine: Engine) -> dict[str, Setting[Any]]:
    return {setting.name: setting for setting in engine.hooks.config_settings()}


def _settings(engine: Engine) -> dict[str, Any]:
    snapshot = engine.config.read()
    own = {key: it for key, it in msgspec.to_builtins(snapshot.usable()).items() if key in KEYS}
    return own | {
        name: msgspec.to_builtins(snapshot.value_of(setting))
        for name, setting in _of_plugins(engine).items()
    }


def _show(value: object, key: str = "") -> None:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            _show(item, f"{key}.{name}" if key else name)
    else:
        text = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
        text = "(not set)" if text in (None, {}, "") else text
        click.echo(plain(f"{key} = {text}" if key else str(text)))
