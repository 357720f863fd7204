"""OpenCode's command line, and the configuration that goes with it."""

import json
from pathlib import Path

from aicli_core.api import Command, Launch, Needs, write_private
from aicli_plugin_opencode import access, settings, startup
from aicli_plugin_opencode.needs import needs, prepare_config_folder
from aicli_plugin_opencode.state import State


def build_command(launch: Launch) -> Command:
    # Without --dir, an inherited PWD wins over the real working folder.
    argv = [*launch.program, "run", "--format=json", "--auto", f"--dir={launch.workdir}"]
    # The title is then the prompt's start, and not a request whose cost is reported nowhere.
    argv.append("--title=")
    values = {"model": launch.model, "variant": launch.effort, "session": launch.session_id}
    argv += [f"--{flag}={value}" for flag, value in values.items() if value]
    if launch.session_id and launch.fork:
        argv.append("--fork")
    argv += [f"--file={attachment.path}" for attachment in launch.attachments]
    restricted = not launch.unrestricted
    env: dict[str, str | None] = {"BUN_INSPECT_PRELOAD": _copy_observer(launch.job_dir)}
    if restricted or launch.system_prompt or launch.sandboxed:
        config = settings.inline()
        if launch.sandboxed:
            config["snapshot"] = False  # they would be lost with the scratch folder
        if launch.system_prompt:
            # An agent's `prompt` would replace OpenCode's own. Instruction files add to it.
            path = launch.job_dir / "opencode-instructions.md"
            write_private(path, launch.system_prompt.encode())
            config["instructions"] = [*config.get("instructions", ()), str(path)]
        if restricted:
            flags, variables = access.restrict(launch, config)
            argv += flags
            env |= variables
        env[settings.INLINE_VARIABLE] = json.dumps(config)
    state = State(restricted=restricted, model=launch.model, has_fallback=launch.has_fallback)
    if launch.sandboxed:
        prepare_config_folder()
    wanted = needs(launch) if launch.sandboxed else Needs()
    argv += launch.agent_args
    if not startup.can_observe(launch):
        state["unobserved"] = True
        return Command(argv, stdin=launch.prompt, env=env, state=dict(state), needs=wanted)
    argv.append(startup.OBSERVER_FLAG)
    return Command(argv, env=env, state=dict(state), needs=wanted, two_way=True)


def _copy_observer(job_dir: Path) -> str:
    """Copy the script into the job's folder, where an upgrade of ai-cli cannot remove it."""
    path = job_dir / "opencode-observer.cjs"
    write_private(path, Path(__file__).with_name("observer.cjs").read_bytes())
    return str(path)
