"""Gemini CLI's command line."""

import os

from aicli_core.api import Command, Launch, Needs, Refused
from aicli_plugin_gemini import access, storage, telemetry
from aicli_plugin_gemini.needs import needs, variables_from_home
from aicli_plugin_gemini.state import State

_TRUST = "GEMINI_CLI_TRUST_WORKSPACE"


def build_command(launch: Launch) -> Command:
    argv = [*launch.program, "--output-format=stream-json", "--skip-trust"]
    prompt = launch.prompt
    # Gemini's shell tool sets this, and Gemini then refuses a prompt on stdin.
    env: dict[str, str | None] = {"GEMINI_CLI_IN_SHELL": None}
    wanted = Needs()
    if launch.sandboxed:
        from_home = variables_from_home(launch.workdir)
        wanted = needs(from_home)
        env = {**from_home, **env}
        env["GEMINI_SANDBOX"] = "false"  # its own cannot start inside ours
    if launch.unrestricted:
        argv.append("--approval-mode=yolo")
        if _TRUST not in os.environ and storage.is_trusted_copy(launch.workdir, launch.copies):
            env[_TRUST] = "true"
    else:
        flags, variables = access.restrict(launch)
        argv += flags
        env |= variables
        if prompt.startswith("/"):
            prompt = f" {prompt}"  # slash commands ignore the policy: /init writes a file
    if launch.model:
        argv.append(f"--model={launch.model}")
    if launch.session_id:
        argv.append(_session_flag(launch.session_id, launch.fork))
    argv += [*map(_folder_flag, launch.dirs), *launch.agent_args]
    state: State = {
        "restricted": not launch.unrestricted,
        "model": launch.model,
        "has_fallback": launch.has_fallback,
    }
    if not telemetry.is_in_use(launch.workdir):
        state["telemetry"] = telemetry.new_file(launch.job_dir)
        env |= telemetry.variables(state["telemetry"])
    return Command(argv, stdin=prompt, env=env, state=dict(state), needs=wanted)


def _folder_flag(folder: str) -> str:
    if "," in folder:
        raise Refused(f"Gemini would split the folder {folder} at its comma. Use another name.")
    return f"--include-directories={folder}"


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
