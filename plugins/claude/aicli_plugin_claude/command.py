"""The command line and environment of one turn."""

import os
from pathlib import Path

import msgspec

from aicli_core.api import Command, Launch, Needs, fits_in_argument, redirect_paths, write_private
from aicli_plugin_claude import access
from aicli_plugin_claude.needs import needs
from aicli_plugin_claude.schema import for_claude
from aicli_plugin_claude.state import State

STREAM = ("--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose")

# Set by a Claude session that started us. The job is not a part of that session.
WITHOUT_PARENT_SESSION: dict[str, str | None] = dict.fromkeys(
    (
        "CLAUDECODE",
        "CLAUDE_CODE_CHILD_NOTES_DIR",
        "CLAUDE_CODE_CHILD_SESSION",
        "CLAUDE_CODE_ENTRYPOINT",
        "CLAUDE_CODE_EXECPATH",
        "CLAUDE_CODE_MESSAGING_SOCKET",
        "CLAUDE_CODE_MESSAGING_TOKEN",
        "CLAUDE_CODE_SESSION_ATTENDED",
        "CLAUDE_CODE_SESSION_ID",
        "CLAUDE_CODE_SSE_PORT",
        "CLAUDE_EFFORT",
        "CLAUDE_PID",
        "CLAUDE_PROJECT_DIR",
    )
)


# By default Claude stops sub-agents ten minutes after its last turn. A job has its own deadline.
_WAIT_CEILING = "CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS"
_TELL_WHEN_IDLE = "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS"


def build_command(launch: Launch) -> Command:
    # Only the partial messages have a reply's output tokens before the turn ends.
    argv = [*launch.program, *STREAM, "--include-partial-messages"]
    env = WITHOUT_PARENT_SESSION | _waiting_variables()
    restricted = not launch.unrestricted or access.is_held_back(launch)
    if restricted:
        flags, variables = access.restrict(launch)
        argv += flags
        env = variables | env
    else:
        argv += access.unrestrict(launch) + _local_server_flags(launch)
    if launch.model:
        argv.append(f"--model={launch.model}")
    if launch.effort:
        argv.append(f"--effort={launch.effort}")
    if launch.session_id:
        argv += [f"--resume={launch.session_id}", "--fork-session"]
    argv += _system_prompt_flags(launch) + _schema_flags(launch)
    argv += [*(f"--add-dir={folder}" for folder in launch.dirs), *launch.agent_args]
    state = State(
        resumed=bool(launch.session_id), has_fallback=launch.has_fallback, restricted=restricted
    )
    if access.is_held_back(launch):
        state["notice"] = access.AS_ROOT
    wanted = needs() if launch.sandboxed else Needs()
    return Command(argv, two_way=True, env=env, state=dict(state), needs=wanted)


def _waiting_variables() -> dict[str, str | None]:
    """A ceiling counts from the end of input. If the user has set one, do not wait for "idle"."""
    ceiling = os.environ.get(_WAIT_CEILING) or "0"
    return {_WAIT_CEILING: ceiling, _TELL_WHEN_IDLE: "1" if ceiling == "0" else None}


def _local_server_flags(launch: Launch) -> list[str]:
    """`claude mcp add` registers a server by the folder's path, which a copy does not have."""
    if not launch.copies:
        return []
    folder, copy = next(iter(launch.copies.items()))
    try:
        file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
        project = msgspec.json.decode(file.read_bytes())["projects"][Path(folder).as_posix()]
        off = project.get("disabledMcpServers", ())
        servers = {name: it for name, it in project["mcpServers"].items() if name not in off}
    except (OSError, msgspec.DecodeError, LookupError, TypeError, AttributeError):
        return []
    if not servers:
        return []
    text = redirect_paths(msgspec.json.encode({"mcpServers": servers}).decode(), folder, copy)
    write_private(path := launch.job_dir / "claude-servers.json", text.encode())
    return [f"--mcp-config={path}"]


def _system_prompt_flags(launch: Launch) -> list[str]:
    if not launch.system_prompt:
        return []
    path = launch.job_dir / "claude-system-prompt.txt"
    write_private(path, launch.system_prompt.encode())
    flags = [f"--append-system-prompt-file={path}"]
    if launch.session_id:
        flags.append("--system-prompt-snapshot=off")  # or the first turn's is replayed
    return flags


def _schema_flags(launch: Launch) -> list[str]:
    schema = for_claude(launch.output_schema)
    flag = f"--json-schema={msgspec.json.encode(schema).decode()}"
    return [flag] if schema and fits_in_argument(flag) else []
