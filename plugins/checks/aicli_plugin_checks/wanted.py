"""Which checks a job asks for, and how far it has got with them."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aicli_core.api import Job, Refused, Request, clip

NAME = "checks"
MAX_REPAIRS = 10


class Wanted(Struct, frozen=True):
    """The plugin's arguments of `run`. This is the one place that decides whether `verify` runs."""

    setup: str | None = None
    verify: str | None = None
    no_verify: bool = False
    repairs: int = 2
    protect: tuple[str, ...] = ()
    output_schema: dict[str, Any] | None = None

    @staticmethod
    def by(job: Job) -> "Wanted":
        wanted = msgspec.convert(job.request.options, Wanted)
        request = job.request
        if "no_verify" in request.presets and "verify" not in request.presets:
            return wanted  # the caller's own verify is stronger
        return replace(wanted, verify=None) if wanted.no_verify else wanted

    @property
    def is_verified(self) -> bool:
        return bool(self.verify or self.protect)

    def check(self, request: Request) -> None:
        for name, command in (("setup", self.setup), ("verify", self.verify)):
            if command is not None:
                _check_command(name, command, request)
        if not 0 <= self.repairs <= MAX_REPAIRS:
            raise Refused(f"repairs is {self.repairs}. Give a number from 0 to {MAX_REPAIRS}.")

    def briefing(self) -> str | None:
        lines = []
        if self.protect:
            globs = clip(", ".join(f"`{glob}`" for glob in self.protect), 2000)
            lines.append(f"Do not change, add or delete files that match {globs}.")
        if self.verify:
            lines.append(
                f"When you are done, this command has to pass: `{clip(self.verify, 2000)}`"
            )
        return " ".join(lines) or None


def _check_command(name: str, command: str, request: Request) -> None:
    is_confined = request.sandbox or request.pool
    if request.access == "read-only" or (request.access == "workspace" and not is_confined):
        raise Refused(
            f"{name} needs access 'full', or 'workspace' where a sandbox works: see `ai-cli "
            f"doctor`. Raise access, or leave {name} out."
        )
    if not command.strip() or "\0" in command:
        raise Refused(f"{name} is blank or has a NUL character. Give a shell command.")


class Progress(Struct, frozen=True):
    """The plugin's note on a job."""

    folder: str = ""  # the real path of its workdir, before the agent could put a link there
    repairs: int = 0  # how many times a failed verify has gone back to the agent
    reformatted: int | None = None  # `repairs`, when an answer last went back for its schema

    @staticmethod
    def of(job: Job) -> "Progress":
        note = job.notes.get(NAME, {})
        # 0.1.0 noted only that an answer had gone back.
        return Progress(reformatted=0) if note == "repaired" else msgspec.convert(note, Progress)
