"""The setting `acpAgents`, by which any ACP agent becomes a model."""

import os
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from aicli_core.api import Binary, Host, Refused, Setting
from aicli_plugin_acp.known import KNOWN
from aicli_plugin_acp.row import Row

_Text = Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]


class Entry(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[tuple[_Text, ...], Meta(min_length=1)]
    state: tuple[_Text, ...] = ()
    variables: tuple[_Text, ...] = ()

    def __post_init__(self) -> None:
        program = os.path.expanduser(self.command[0])
        is_name = program.split() == [os.path.basename(program)]
        if not (is_name or os.path.isabs(program)):
            raise ValueError("Start the command with a program's name or full path, by itself")
        for folder in map(Path, map(os.path.expanduser, self.state)):
            if not folder.is_absolute() or Path.home().is_relative_to(folder):
                raise ValueError("Give as state the full paths of the agent's own folders")


SETTING: Setting[dict[str, Entry]] = Setting("acpAgents", dict[str, Entry], {})
_AS_WRITTEN: Setting[dict[str, Any]] = Setting(SETTING.name, dict[str, Any], {})


def rows(host: Host) -> dict[str, Row]:
    """Every agent, by name. A mistake in one entry costs no other."""
    try:
        entries = host.config.read().value_of(_AS_WRITTEN)
    except Refused:  # `doctor` reports it
        return KNOWN
    return KNOWN | {name: _row(name, entry) for name, entry in entries.items()}


def row_of(host: Host, agent: str) -> Row:
    if row := rows(host).get(agent):
        return row
    raise Refused(f"{agent} is no longer in {SETTING.name}. Put it back, or use another model.")


def _row(name: str, written: object) -> Row:
    login = f"Start {name} in a terminal, and log in."
    # An agent that cannot fork says so in its handshake.
    row = KNOWN.get(name) or Row(binary=None, login=login, forks=True)
    try:
        entry: Entry = Setting[Any](f"{SETTING.name}.{name}", Entry, None).convert(written)
    except Refused as error:
        example = '{"command": ["program", "--acp"]}'
        return replace(row, binary=None, problem=f"{error} In config.json, write it as {example}.")
    program, *arguments = entry.command
    return replace(
        row,
        binary=Binary(os.path.expanduser(program)),
        arguments=tuple(arguments),
        last_arguments=(),
        state=(*row.state, *entry.state),
        secrets=(*row.secrets, *entry.variables),
    )
