"""The command line for each release."""

import os
import sys

from aicli_core.api import Command, Host, Launch, Refused, fits_in_argument, write_private
from aicli_plugin_antigravity import AGENT
from aicli_plugin_antigravity.needs import needs
from aicli_plugin_antigravity.releases import (
    PIPES_ON_WINDOWS,
    installed_release,
    is_text_only,
    name_of,
)
from aicli_plugin_antigravity.state import State

# agy's own default can be 5 minutes, and 0 can mean "at once". The job's deadline is the real one.
_NO_DEADLINE = "720h"


def build_command(launch: Launch, host: Host) -> Command:
    release = installed_release(AGENT, launch.program, host)
    text_only = is_text_only(release)
    if text_only and launch.model:
        raise Refused(
            f"agy {name_of(release)} cannot be given a model. Run `agy update`, or use model agy."
        )
    deadline = os.environ.get("ANTIGRAVITY_PRINT_TIMEOUT") or _NO_DEADLINE
    argv = [*launch.program, "--dangerously-skip-permissions", f"--print-timeout={deadline}"]
    if not text_only:
        argv += ["--disable-slash-commands", "--output-format", "stream-json"]
    if launch.session_id:
        argv.append(f"--conversation={launch.session_id}")
    if launch.model:
        argv += ["--model", launch.model]
    for folder in launch.dirs:
        argv += ["--add-dir", folder]
    notices = []
    if launch.effort and not text_only and _takes_effort(launch.model, launch.effort):
        argv += ["--effort", launch.effort]
    elif launch.effort:
        chooser = f"the model {launch.model}" if launch.model else f"agy {name_of(release)}"
        notices.append(f"reasoning_effort {launch.effort} was not used: {chooser} sets its own.")
    state = State(text_only=text_only, resumed=launch.session_id, spent=None, notices=notices)
    if spent := launch.session.usage if launch.session else None:
        state["spent"] = [spent.input_tokens, spent.cached_input_tokens, spent.output_tokens]
    return Command(
        [*argv, *launch.agent_args, *_prompt_arguments(launch)],
        terminal=text_only or (sys.platform == "win32" and release < PIPES_ON_WINDOWS),
        text_only=text_only,
        state=dict(state),
        needs=needs(),
    )


def _takes_effort(model: str | None, effort: str) -> bool:
    """agy rejects an effort that differs from the id's suffix, or is for another vendor's model."""
    if model is None:
        return True
    suffix = model.rpartition("-")[2]
    if suffix in ("minimal", "low", "medium", "high", "xhigh", "max"):
        return suffix == effort
    return model.startswith("gemini-")


def _prompt_arguments(launch: Launch) -> list[str]:
    if fits_in_argument(launch.prompt):
        return [f"--print={launch.prompt}"]
    folder = launch.job_dir / "antigravity"  # its own, to keep the job's logs out of the workspace
    folder.mkdir(mode=0o700, exist_ok=True)
    file = folder / "prompt.md"
    write_private(file, launch.prompt.encode())
    instruction = (
        f"My message is too long to pass directly, so it is in the file {file}\n"
        "Read all of that file, to its last line, and respond to it as my message."
    )
    return ["--add-dir", str(folder), f"--print={instruction}"]
