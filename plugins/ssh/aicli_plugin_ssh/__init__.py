"""A pool of one host, reached with the user's own `ssh` and its config."""

from typing import Any

import msgspec

from aicli_core.api import Pool, Refused, WorkerState, hookimpl

# A command's shell reads no profile, and tool installers put ai-cli and the agents on that PATH.
_PROGRAM = """sh -lc 'PATH="$PATH:$HOME/.local/bin"; exec ai-cli "$@"' ai-cli"""
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=10",
    "RequestTTY=no",
    "RemoteCommand=none",
    # A job gets none of the user's keys or ports.
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    # A connection that other jobs or the user shared would be cut when this job ends.
    "ControlMaster=no",
)


@hookimpl
def open_pool(settings: dict[str, Any]) -> Pool | None:
    if "ssh" not in settings:
        return None
    try:
        return Host(msgspec.convert(settings, Settings))
    except msgspec.ValidationError as error:
        raise Refused(f"{error}.") from None


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    ssh: str
    program: str = _PROGRAM


class Host(Pool):
    is_permanent = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def acquire(self, key: str, timeout: float) -> None:
        pass

    def state(self, key: str) -> WorkerState:
        return WorkerState("ready", name=self._settings.ssh)

    def command(self, key: str) -> list[str]:
        options = [f"-o{option}" for option in _OPTIONS]
        return ["ssh", *options, "--", self._settings.ssh, f"{self._settings.program} worker"]

    def release(self, key: str) -> None:
        pass
