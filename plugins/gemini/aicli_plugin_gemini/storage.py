"""What Gemini CLI keeps on disk."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from aicli_core.api import json_line_reader
from aicli_plugin_gemini.paths import home

_TAIL_BYTES = 1 << 20  # more than the longest reply that a model can give
_SYSTEM_FOLDERS = {
    "darwin": "/Library/Application Support/GeminiCli",
    "win32": "C:/ProgramData/gemini-cli",
}


class _Record(Struct):
    timestamp: str
    type: str
    content: str
    id: str


_read_record = json_line_reader(_Record)


def settings_files(workdir: Path) -> Iterator[Path]:
    """Each file from which Gemini may take settings or variables."""
    folder = _SYSTEM_FOLDERS.get(sys.platform, "/etc/gemini-cli")
    system = Path(os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or f"{folder}/settings.json")
    defaults = os.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
    yield from (system, Path(defaults or system.parent / "system-defaults.json"))
    yield from (home() / "settings.json", workdir / ".gemini/settings.json")
    yield from variable_files(workdir)


def is_trusted_copy(workdir: str, copies: dict[str, str]) -> bool:
    """Whether it is in a copy, at a place that the user trusts. The nearest rule counts."""
    if not copies:
        return False
    folder, copy = next(iter(copies.items()))
    file = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or home() / "trustedFolders.json"
    try:
        original = Path(folder, Path(workdir).relative_to(copy))
        rules = msgspec.json.decode(Path(file).read_bytes(), type=dict[str, str])
    except (OSError, ValueError, msgspec.DecodeError):
        return False
    for path in sorted(rules, key=len, reverse=True):
        place = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if original.is_relative_to(os.path.realpath(place)):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


def variable_files(workdir: Path) -> Iterator[Path]:
    """Gemini reads the first of these that exists."""
    for place in (workdir, *workdir.parents, home().parent):
        yield from (place / ".gemini/.env", place / ".env")


def session_file(session_id: str) -> Path | None:
    """Find a session's file. Its name has the start of the id, and its first lines all of it."""
    for path in home().glob("tmp/*/chats/session-*.json*"):
        if path.stem.endswith(session_id[:8]):
            with path.open("rb") as file:
                if f'"{session_id}"'.encode() in file.read(1024):
                    return path
    return None


def recorded_reply(session_id: str, since: str) -> str:
    """The model's text from that ISO time on, without the tries that Gemini threw away."""
    path = session_file(session_id)
    if path is None:
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        records = filter(None, (_read_record(line.decode(errors="replace")) for line in file))
        # A message is written again whenever it changes.
        texts = {r.id: r.content for r in records if r.type == "gemini" and r.timestamp >= since}
    return "".join(texts.values())
