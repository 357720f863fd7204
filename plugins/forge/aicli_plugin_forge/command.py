"""Forge's command line."""

from msgspec.structs import replace

from aicli_core.api import Command, Launch, Refused, fits_in_argument
from aicli_plugin_forge.needs import needs
from aicli_plugin_forge.output import State


def build_command(launch: Launch) -> Command:
    if launch.model:
        raise Refused(f"Forge cannot be given the model {launch.model!r}. Choose it in Forge.")
    argv = [*launch.program, "-C", launch.workdir]
    if launch.session_id:
        argv.append(f"--conversation-id={launch.session_id}")
    state = dict(State(resumed=launch.session_id, has_fallback=launch.has_fallback))
    command = Command(argv, text_only=True, state=state, needs=needs())
    if fits_in_argument(launch.prompt):
        return replace(command, argv=[*argv, f"--prompt={launch.prompt}"])
    # Stdin is only for long prompts, as Forge trims what it reads there.
    return replace(command, stdin=launch.prompt)
