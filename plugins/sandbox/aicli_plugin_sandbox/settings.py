"""The `sandbox` key of config.json, and what a job keeps of it."""

import os

import msgspec
from msgspec import Struct

from aicli_core.api import Job, Setting

NAME = "sandbox"


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """In `hidden` and `variables`, an entry that starts with `!` means the opposite."""

    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # those that are passed on, though they look like secrets

    def __post_init__(self) -> None:
        for entry in (*self.writable, *self.hidden, *self.variables):
            if not entry.removeprefix("!").strip() or "\0" in entry:
                raise ValueError("An entry cannot be blank")
        for path in self.writable:
            if not os.path.isabs(expand(path)):
                raise ValueError(f"Give {path!r} as a full path, or one that starts with ~")


SETTING = Setting(NAME, Settings, Settings())


class Note(Struct, frozen=True):
    """The settings as they were at `run`, and the paths of every agent's login."""

    settings: Settings
    private: tuple[str, ...]

    @staticmethod
    def of(job: Job) -> "Note":
        return msgspec.convert(job.notes[NAME], Note)


def expand(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path.strip()))


def split(entries: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The plain entries, and those that start with `!`, without it."""
    plain = [entry.strip() for entry in entries if not entry.startswith("!")]
    return plain, [entry[1:].strip() for entry in entries if entry.startswith("!")]
