"""The core's own plugin, which runs a Command on a terminal if it asks for one."""

from msgspec.structs import replace

from aicli_core import system
from aicli_core.model.agents import Command, Stage
from aicli_core.plugin.specs import hookimpl

NAME = "aicli_core.terminal"


@hookimpl
def wrap_command(command: Command, stage: Stage) -> Command | None:
    if stage is not Stage.TERMINAL or not command.terminal:
        return None
    relay = system.python_command("aicli_core.system.terminal")
    return replace(command, argv=[*relay, *command.argv], terminal=False)
