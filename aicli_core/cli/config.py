"""`ai-cli config`: read and change `config.json`, its limits included."""

from typing import Any

import click
import msgspec

from aicli_core.cli.commands import emit, example_text, json_option
from aicli_core.engine.host import engine_of
from aicli_core.engine.routing import find_ignoring_case
from aicli_core.model.errors import Refused
from aicli_core.model.text import plain
from aicli_core.service.client import Client
from aicli_core.service.config_edit import Change, alias_removal, edit
from aicli_core.storage.config import ALIAS_KEYS, FILE_NAME, KEYS, Config, known_key

_KEY_FORMS = [f"{key}.NAME" if key in ALIAS_KEYS else key for key in KEYS]
_EXAMPLE = example_text("ai-cli config set aliasModel.fast haiku")


@click.group(epilog=f"Keys: {', '.join(_KEY_FORMS)}.\n\n{_EXAMPLE}")
def config() -> None:
    """Show or change the default model, aliases, efforts and limits."""


@config.command("get", params=[json_option()])
@click.argument("key", required=False)
def get_setting(key: str | None, as_json: bool) -> None:
    """Show one setting, or all of them, defaults included."""
    value: Any = _settings(Client().host.config.read().usable())
    if key is not None:
        name, alias = _parse_key(key)
        value = value[name] if alias is None else find_ignoring_case(value[name], alias)
    emit(value, as_json, _show)


@config.command(
    "set",
    params=[json_option()],
    context_settings={"ignore_unknown_options": True},  # -1 is a bad value, not an option
    epilog=_EXAMPLE,
)
@click.argument("key")
@click.argument("value")
def set_setting(key: str, value: str, as_json: bool) -> None:
    """Change a setting."""
    name, alias = _parse_key(key)
    if name in ALIAS_KEYS and alias is None:
        raise Refused(f"Name the alias too, as in `ai-cli config set {name}.NAME VALUE`.")
    _save([Change(name, alias, value)], as_json)


@config.command("unset", params=[json_option()])
@click.argument("keys", nargs=-1, required=True)
def unset_settings(keys: tuple[str, ...], as_json: bool) -> None:
    """Return settings to their defaults. An alias's name stands for its model and its effort."""
    changes = []
    for key in keys:
        is_setting = known_key(key.partition(".")[0])
        changes += [Change(*_parse_key(key))] if is_setting else alias_removal(key)
    _save(changes, as_json)


@config.command("path")
def show_path() -> None:
    """Print where config.json is, or would be."""
    click.echo(Client().host.config_file(FILE_NAME))


def _parse_key(key: str) -> tuple[str, str | None]:
    spelling, dot, alias = key.partition(".")
    name = known_key(spelling)
    if name is None or (dot and name not in ALIAS_KEYS):
        raise Refused(f"Unknown setting {key!r}. Use one of: {', '.join(_KEY_FORMS)}.")
    return name, alias.strip() if dot else None


def _save(changes: list[Change], as_json: bool) -> None:
    client = Client()
    client.require_full_access("change the config")
    emit(_settings(edit(engine_of(client.host), changes).config), as_json, _show)


def _settings(values: Config) -> dict[str, Any]:
    return {key: value for key, value in msgspec.to_builtins(values).items() if key in KEYS}


def _show(value: object, key: str = "") -> None:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            _show(item, f"{key}.{name}" if key else name)
    else:
        text = "(not set)" if value in (None, {}) else value
        click.echo(plain(f"{key} = {text}" if key else str(text)))
