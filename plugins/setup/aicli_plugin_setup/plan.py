"""Work out what one client's settings need, and bring it about."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from aicli_core.api import Agent, Binary, Host, Probe, Refused, one_line
from aicli_plugin_setup.clients import Entry, McpClient
from aicli_plugin_setup.server import NAME, Server
from aicli_plugin_setup.settings import Settings

Action = Literal["added", "updated", "removed", "unchanged"]


class Edit(NamedTuple):
    path: tuple[str, ...]
    value: Any  # None deletes the key


@dataclass(frozen=True)
class Plan:
    client: McpClient
    file: Path
    old: Entry | None
    new: Entry | None
    general: dict[str, Any]  # changes to the file's top-level keys
    probe: Probe | None
    command: list[str] | None  # the arguments of the client's own command

    @property
    def action(self) -> Action:
        if self.old == self.new and not self.general:
            return "unchanged"
        return "removed" if self.new is None else "added" if self.old is None else "updated"

    def carry_out(self) -> None:
        before = Settings.read(self.file)
        if _entry_in(before, self.client) != self.old:
            raise Refused(f"{self.file} has changed in the meantime. Run setup again.")
        try:
            current = self._run_command(before)
            (before if before.path == current.path else current).write(self._edited(current))
        except BaseException:
            with suppress(OSError):
                before.restore()
            raise

    def _run_command(self, before: Settings) -> Settings:
        """The settings after the client's own command, unless that lost something."""
        if not (self.probe and self.command):
            return before
        self.file.parent.mkdir(parents=True, exist_ok=True)
        reply = self.probe.run(*self.command)
        if reply.exit_code:
            raise Refused(
                f"`{self.client.name} {' '.join(self.command[:2])}` failed. Fix what it reports, "
                f"then run setup again: {one_line(reply.stderr or reply.stdout, 400)}"
            )
        after = Settings.read(self.file if before.stat else settings_file(self.client))
        comments = before.syntax.comments
        kept = _holds(_others(after.data, self.client), _others(before.data, self.client))
        return after if kept and comments(before.text) <= comments(after.text) else before

    def _edited(self, settings: Settings) -> str:
        """Set what the command could not, and check that the result means what it should."""
        syntax, text, table = settings.syntax, settings.text, self.client.table
        wanted = {key: value for key, value in settings.data.items() if key not in self.general}
        wanted |= {key: value for key, value in self.general.items() if value is not None}
        changes = [
            *edits(_entry_in(settings, self.client), self.new, (table, NAME)),
            *edits(settings.data, wanted),
        ]
        for path, value in changes:
            text = syntax.delete(text, path) if value is None else syntax.put(text, path, value)
        with suppress(ValueError):
            data = syntax.parse(text)
            intact = _others(data, self.client) == _others(wanted, self.client)
            if intact and data.get(table, {}).get(NAME) == self.new:
                return text
        raise Refused(f"{self.file} cannot be changed safely. Edit {table}.{NAME} there by hand.")


def make_plan(client: McpClient, server: Server | None, host: Host) -> Plan | None:
    """None if the client is not installed. With no `server`, the plan is to remove the entry."""
    probe = _probe(client, host)
    file = settings_file(client)
    if not (probe or (file if client.has_cli else file.parent).exists()):
        return None
    settings = Settings.read(file)
    old = _entry_in(settings, client)
    new = client.entry(server, old or {}) if server else None
    general = client.general_settings(server, settings.data)
    if (old != new or general) and file.exists() and not os.access(file, os.W_OK):
        raise Refused(f"{file} is read-only. Make it writable, then run setup again.")
    command = None
    if server and new and old is None:  # adding over an entry would drop the user's keys from it
        command = client.add_command(server, new)
    elif server is None and old is not None:
        command = client.remove_command()
    return Plan(client, file, old, new, general, probe, command if probe else None)


def settings_file(client: McpClient) -> Path:
    files = client.files()
    present = [file for file in files if file.exists()] or files
    if len(present) > 1:
        for file in present:
            if _entry_in(Settings.read(file), client) is not None:
                return file
    return present[0]


def edits(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[Edit]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in new | old:
            yield from edits(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield Edit(path, new)


def _probe(client: McpClient, host: Host) -> Probe | None:
    """The client's CLI, if it is installed. An agent of that name knows where else to look."""
    if client.has_cli:
        agent = host.agents.get(client.name) or Agent(id=client.name, binary=Binary(client.name))
        with suppress(Refused):
            return Probe(agent, timeout=60)
    return None


def _entry_in(settings: Settings, client: McpClient) -> Entry | None:
    found: Any = settings.data
    path = (client.table, NAME, client.env_key)
    for depth, key in enumerate(path, 1):
        if not isinstance(found := found.get(key, {}), dict):
            place = ".".join(path[:depth])
            raise Refused(f"{place} in {settings.path} is not an object. Fix or delete it.")
    entry: Entry | None = settings.data.get(client.table, {}).get(NAME)
    if entry and entry.keys() & {"url", "httpUrl"}:
        raise Refused(f"{settings.path} has a remote server named {NAME}. Rename that one first.")
    return entry


def _others(data: dict[str, Any], client: McpClient) -> dict[str, Any]:
    """Everything but our entry."""
    servers = {name: entry for name, entry in data.get(client.table, {}).items() if name != NAME}
    return {**data, client.table: servers}


def _holds(whole: Any, part: Any) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and _holds(whole[key], value) for key, value in part.items())
    return bool(whole == part)
