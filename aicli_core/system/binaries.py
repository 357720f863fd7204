"""Find an agent's CLI, even under the bare PATH that a desktop app gives its MCP servers."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from aicli_core import system
from aicli_core.model.agents import Agent, Binary
from aicli_core.model.errors import Refused

_INSTALL_FOLDERS = (
    "~/.local/bin",
    "$NPM_CONFIG_PREFIX/bin",
    "~/.npm-global/bin",
    "$APPDATA/npm",
    "~/.volta/bin",
    "~/.bun/bin",
    "~/.local/share/pnpm",
    "~/Library/pnpm",
    "~/.local/share/fnm/aliases/default/bin",
    "~/.local/share/mise/shims",
    "~/.asdf/shims",
    "/opt/homebrew/bin",
    "/usr/local/bin",
    "/home/linuxbrew/.linuxbrew/bin",
    "~/.linuxbrew/bin",
    "$PROGRAMFILES/nodejs",
)


class Location(Struct, frozen=True):
    command: str  # the name or path that was looked for
    lookup: Literal["env", "local", "path"]
    path: str | None = None
    error: str | None = None


def locate(binary: Binary) -> Location:
    variable = next((name for name in binary.overrides if os.environ.get(name)), None)
    if variable:
        return _locate_override(variable)
    for location in map(_expand, binary.locations):
        if path := os.path.isabs(location) and system.executable(location):
            return Location(path, "local", path)
    if path := find_program(binary.name):
        return Location(binary.name, "path", path)
    install = f"Install it with `{binary.install}`" if binary.install else "Install it"
    override = f", or set {binary.overrides[0]} to its full path" if binary.overrides else ""
    return Location(binary.name, "path", error=f"{binary.name} was not found. {install}{override}.")


def _locate_override(variable: str) -> Location:
    command = os.path.expanduser(os.environ[variable])
    if os.path.isabs(command):
        path = system.executable(command)
    elif os.path.basename(command) == command:
        path = find_program(command)
    else:
        error = f"{variable} is the relative path {command!r}. Use a bare name or a full path."
        return Location(command, "env", error=error)
    if path:
        return Location(command, "env", path)
    error = f"{variable} is {command!r}, which is not a program that can be run. Fix or unset it."
    return Location(command, "env", error=error)


def installed_first(agents: Iterable[Agent]) -> list[Agent]:
    """Those whose CLI is here, then those that need none, and then the rest."""
    return sorted(agents, key=lambda agent: (not is_installed(agent), agent.binary is None))


def is_installed(agent: Agent) -> bool:
    return agent.binary is None or locate(agent.binary).path is not None


def program_of(binary: Binary | None) -> tuple[str, ...]:
    """The start of the argv that runs this CLI."""
    if binary is None:
        return ()
    location = locate(binary)
    if location.path is None:
        raise Refused(location.error)
    return system.program(location.path, find_program)


def find_program(name: str) -> str | None:
    """A program's full path, from PATH or the usual install folders, never the work folder."""
    return _search(name, os.get_exec_path()) or _search(name, _install_folders())


def node_path(program: str, changes: Mapping[str, str | None]) -> dict[str, str]:
    """The change to PATH, if any, after which a CLI from npm finds its `node`."""
    path = os.get_exec_path(environment_with(changes))
    home = os.path.dirname(program)
    if home not in path and _search("node", [home]):
        return {"PATH": os.pathsep.join([home, *path])}  # under nvm, the node that installed it
    if not _search("node", path) and (node := find_program("node")):
        return {"PATH": os.pathsep.join([*path, os.path.dirname(node)])}
    return {}


def environment_with(changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}


def _search(name: str, folders: Iterable[str]) -> str | None:
    """Relative entries are skipped: they would find programs in the work folder."""
    paths = (os.path.join(folder, name) for folder in folders if os.path.isabs(folder))
    return next(filter(None, map(system.executable, paths)), None)


def _install_folders() -> Iterator[str]:
    with suppress(OSError):
        npmrc = (Path.home() / ".npmrc").read_text("utf-8-sig", "replace")
        for prefix in re.findall(r"(?m)^\s*prefix\s*=\s*\"?(.+?)\"?\s*$", npmrc):
            yield from (_expand(f"{prefix}/bin"), _expand(prefix))
    nvm = Path(os.environ.get("NVM_DIR") or Path.home() / ".nvm")
    yield from map(str, sorted(nvm.glob("versions/node/*/bin"), key=_version, reverse=True))
    yield from map(_expand, _INSTALL_FOLDERS)


def _version(node_bin: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", node_bin.parent.name)]


def _expand(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))
