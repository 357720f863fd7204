"""Gemini CLI's command line."""

import json

from aicli_core.api import Command, Launch, Refused, write_private
from aicli_plugin_gemini import storage, telemetry
from aicli_plugin_gemini.state import State

_APPROVAL_MODES = {"read-only": "default", "workspace": "auto_edit", "full": "yolo"}
# Leaving plan mode switches every approval off, and sub-agents can have MCP servers of their own.
_UNCONFINED_TOOLS = [
    "run_shell_command",
    "enter_plan_mode",
    "exit_plan_mode",
    "invoke_agent",
    "save_memory",
    "mcp_*",
]
_EDITING_TOOLS = ["write_file", "replace"]


def build_command(launch: Launch) -> Command:
    argv = [*launch.program, "--output-format=stream-json", "--skip-trust"]
    argv.append(f"--approval-mode={_APPROVAL_MODES[launch.access]}")
    if launch.model:
        argv.append(f"--model={launch.model}")
    if launch.session_id:
        argv.append(_session_flag(launch.session_id, launch.fork))
    prompt = launch.prompt
    # Gemini's shell tool sets this, and Gemini then refuses a prompt on stdin.
    env: dict[str, str | None] = {"GEMINI_CLI_IN_SHELL": None}
    if launch.access != "full":
        argv += _restrictions(launch)
        # Settings are read before --skip-trust counts, so this leaves out the project's hooks.
        env["GEMINI_CLI_TRUST_WORKSPACE"] = "false"
        if prompt.startswith("/"):
            prompt = f" {prompt}"  # slash commands ignore the policy: /init writes a file
    state: State = {
        "restricted": launch.access != "full",
        "model": launch.model,
        "has_fallback": launch.has_fallback,
    }
    if not telemetry.is_in_use(launch.workdir):
        state["telemetry"] = telemetry.new_file(launch.job_dir)
        env |= telemetry.variables(state["telemetry"])
    return Command(argv, stdin=prompt, env=env, state=dict(state))


def _session_flag(session_id: str, fork: bool) -> str:
    if session_id == "latest" or session_id.isdecimal():
        raise Refused(
            f"Gemini would take {session_id!r} for a place in its list of sessions. "
            "Give the session_id from a job's result."
        )
    if not fork:
        return f"--resume={session_id}"
    # Gemini reports a file that is missing, and the job then fails as `session_not_found`.
    return f"--session-file={storage.session_file(session_id) or f'{session_id}.missing'}"


def _restrictions(launch: Launch) -> list[str]:
    """Flags for a policy that denies tools. An approval mode would keep the user's allow rules."""
    denied = _UNCONFINED_TOOLS + (_EDITING_TOOLS if launch.access == "read-only" else [])
    policy = launch.job_dir / "gemini-policy.toml"
    if "," in str(policy):
        raise Refused(
            f"Gemini cannot load {policy}, which enforces access {launch.access!r}, because of "
            "the comma. Set AI_CLI_STATE_DIR to a folder without one."
        )
    rule = f'[[rule]]\ntoolName = {json.dumps(denied)}\ndecision = "deny"\npriority = 999\n'
    write_private(policy, rule.encode())
    return [
        f"--policy={policy}",  # first, to win ties
        f"--policy={storage.home() / 'policies'}",  # the flag would otherwise drop the user's own
        "--allowed-mcp-server-names=ai-cli-allows-none",  # an empty list allows all
    ]
