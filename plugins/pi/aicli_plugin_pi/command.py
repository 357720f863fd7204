"""Pi's command line. It takes no `--flag=value`."""

import re
from pathlib import Path

from aicli_core.api import Command, Launch, Needs, Refused, write_private
from aicli_plugin_pi import paths, settings
from aicli_plugin_pi.needs import needs
from aicli_plugin_pi.rpc import GET_STATE
from aicli_plugin_pi.state import State

_READ_ONLY = ("--tools", "read,grep,find,ls", "--no-extensions", "--no-mcp", "--no-approve")
_SESSION_ID = r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?(?<!\.jsonl)"  # and so no file's name


def build_command(launch: Launch) -> Command:
    argv = [*launch.program, "--mode", "rpc"]
    if launch.model:
        argv += ["--model", launch.model]
    if launch.effort:
        argv += ["--thinking", launch.effort]
    if launch.session_id:
        if not re.fullmatch(_SESSION_ID, launch.session_id):
            raise Refused(f"{launch.session_id!r} is no id of Pi's. Give one from a job's result.")
        # `--session` would take part of an id too, and ask on stdin about another folder's.
        argv += ["--fork" if launch.fork else "--session-id", launch.session_id]
    trusted = launch.unrestricted and settings.is_trusted(_original_folder(launch))
    if not launch.unrestricted:
        argv += _READ_ONLY
    elif trusted and launch.copies:
        argv.append("--approve")
    if launch.system_prompt:
        path = launch.job_dir / "pi-instructions.md"
        write_private(path, launch.system_prompt.encode())
        for file in (*_users_addition(launch.workdir, trusted), path):
            argv += ["--append-system-prompt", str(file)]
    state = State(
        model=launch.model,
        resumed=launch.session_id,
        restricted=not launch.unrestricted,
        has_fallback=launch.has_fallback,
    )
    return Command(
        [*argv, *launch.agent_args],
        stdin=f"{GET_STATE}\n",
        state=dict(state),
        needs=needs(launch.model) if launch.sandboxed else Needs(),
        two_way=True,
    )


def _original_folder(launch: Launch) -> Path:
    workdir = Path(launch.workdir)
    for folder, copy in launch.copies.items():
        if workdir.is_relative_to(copy):
            return folder / workdir.relative_to(copy)
    return workdir


def _users_addition(workdir: str, trusted: bool) -> list[Path]:
    """The file that Pi adds to its system prompt by itself, unless it is given one."""
    folders = [Path(workdir, ".pi"), paths.home()] if trusted else [paths.home()]
    return [path for folder in folders if (path := folder / "APPEND_SYSTEM.md").is_file()][:1]
