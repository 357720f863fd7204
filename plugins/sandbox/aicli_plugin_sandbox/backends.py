"""The sandboxes that a machine may have, the best first, and what each leaves open."""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from aicli_core.api import find_program
from aicli_plugin_sandbox import bubblewrap, landlock, launcher, seatbelt
from aicli_plugin_sandbox.policy import Policy

BUBBLEWRAP, LANDLOCK, SEATBELT = "bubblewrap", "landlock", "seatbelt"
BWRAP_VARIABLE = "AI_CLI_BWRAP"
# Before PATH, which may lead into a project that an earlier job has written to.
_SYSTEMS_BWRAP = "/usr/bin/bwrap"


class Backend(Struct, frozen=True):
    name: str
    landlock_abi: int = 0

    @staticmethod
    def named(name: str) -> "Backend":
        version = launcher.abi(ctypes.CDLL(None)) if sys.platform == "linux" else 0
        return Backend(name, version if version >= launcher.TRUNCATE_ABI else 0)

    @property
    def has_mounts(self) -> bool:
        return self.name == BUBBLEWRAP

    @property
    def can_guard(self) -> bool:
        """Whether it can deny a path beneath one that it allows."""
        return self.name != LANDLOCK

    def command(self, policy: Policy, cwd: str, folder: Path) -> list[str]:
        """What goes before a command's argv. `folder` is one that the command can only read."""
        if self.name == SEATBELT:
            return seatbelt.command(policy)
        if self.name == LANDLOCK:
            return landlock.alone(policy, folder)
        inner = landlock.within_mounts(policy, folder) if self.landlock_abi else []
        return [*bubblewrap.command(bwrap() or "bwrap", policy, cwd), *inner]

    def gaps(self) -> Iterator[str]:
        if self.name == SEATBELT:
            yield "A job can use the Keychain, as agents keep their logins there."
            return
        if self.name == LANDLOCK:
            yield "A job can write its folder's .git and .ai-cli.toml. The latter is put back."
            yield "A job can change its agent's settings and hooks. They are put back as it ends."
            yield "A job can change the permissions of your files, and write to your terminals."
        if self.landlock_abi < launcher.CONNECT_ABI:
            which = "outside /run and /tmp" if self.has_mounts else "such as Docker's and D-Bus's"
            yield f"A job can use Unix sockets {which}, as this kernel cannot prevent it."
        if self.landlock_abi < launcher.SCOPES_ABI:
            signals = "" if self.has_mounts else ", and signal your processes"
            yield f"A job can use abstract sockets such as X11's{signals}."


def bwrap() -> str | None:
    if chosen := os.environ.get(BWRAP_VARIABLE):
        return chosen
    return _SYSTEMS_BWRAP if os.path.exists(_SYSTEMS_BWRAP) else find_program("bwrap")


def candidates() -> list[Backend]:
    names = {"linux": (BUBBLEWRAP, LANDLOCK), "darwin": (SEATBELT,)}.get(sys.platform, ())
    return [Backend.named(name) for name in names]
