"""The command that starts an ACP agent."""

from aicli_core.api import Command, Host, Launch, Refused, fits_in_argument
from aicli_plugin_acp import configured, rpc
from aicli_plugin_acp.needs import needs_of
from aicli_plugin_acp.state import first_state


def build_command(launch: Launch, host: Host, agent: str) -> Command:
    row = configured.row_of(host, agent)
    if row.problem:
        raise Refused(row.problem)
    values = [
        (row.model_flag, launch.model),
        (row.system_prompt_flag, launch.system_prompt),
        *((row.dir_flag, folder) for folder in launch.dirs),
    ]
    flags = [flag.format(value) for flag, value in values if flag and value]
    if not all(map(fits_in_argument, flags)):
        raise Refused(f"The system_prompt is too long for {agent}. Put that text in the prompt.")
    env: dict[str, str | None] = {**row.sandbox_off} if launch.sandboxed else {}
    if row.model_variable and launch.model:
        env[row.model_variable] = launch.model
    return Command(
        [*launch.program, *row.arguments, *flags, *launch.agent_args, *row.last_arguments],
        stdin=rpc.line(id=0, method="initialize", params=rpc.INITIALIZE) + "\n",
        env=env,
        two_way=True,
        piped_output=True,  # Python's asyncio, and so every agent built on it, cannot use a file
        state=dict(first_state(agent, row, launch)),
        needs=needs_of(row),
    )
