"""The command line and environment of one run, and the request that opens its thread."""

from typing import Any

from aicli_core.api import Command, Launch, Needs
from aicli_plugin_codex import access, api_key, config, conversation, paths, retries
from aicli_plugin_codex.needs import needs
from aicli_plugin_codex.schema import is_strict
from aicli_plugin_codex.state import State

# Set by a Codex session that started us. The job is not a part of that session.
WITHOUT_PARENT_SESSION: dict[str, str | None] = dict.fromkeys(
    ("CODEX_CI", "CODEX_SESSION_ID", "CODEX_THREAD_ID", "CODEX_TOOL_CALL_ID")
)
# Or a server would take up the user's saved choice to be reachable from their other devices.
_NO_REMOTE_CONTROL = {"CODEX_INTERNAL_APP_SERVER_REMOTE_CONTROL_DISABLED": "1"}


def build_command(launch: Launch) -> Command:
    argv = [*launch.program, "app-server"]
    env = WITHOUT_PARENT_SESSION | _NO_REMOTE_CONTROL
    profile = None if launch.unrestricted else access.new_profile_name()
    if profile:
        flags, variables = access.restrict(launch, profile)
        argv += flags
        env = env | variables
    else:
        argv += config.trust_in(launch.copies)
    if launch.has_fallback:
        flags, variables = retries.logging(launch.workdir)
        argv += flags
        env = env | variables
    requests = [_open_thread(launch, profile)]
    if api_key.is_wanted():
        argv = [*api_key.launcher(), *argv, *api_key.FLAGS]
        requests[:0] = api_key.REQUESTS
    state = State(
        home=str(paths.home()),
        profile=profile,
        has_fallback=launch.has_fallback,
        setup=requests[1:],
        schema=launch.output_schema if is_strict(launch.output_schema) else None,
    )
    if launch.session_id and launch.system_prompt:
        # A thread that is continued gets new developer instructions only after a compaction.
        state["instructions"] = launch.system_prompt
    return Command(
        [*argv, *launch.agent_args],
        stdin=conversation.handshake(requests[0]),
        two_way=True,
        env=env,
        state=dict(state),
        needs=needs(launch.workdir) if launch.sandboxed else Needs(),
        own_sandbox=not launch.unrestricted,
    )


def _open_thread(launch: Launch, profile: str | None) -> dict[str, Any]:
    """Whatever this leaves out, a thread that is continued takes from its last turn."""
    params: dict[str, Any] = (
        {"permissions": profile} if profile else {"sandbox": "danger-full-access"}
    )
    params |= {"approvalPolicy": "never", "model": launch.model}
    params["runtimeWorkspaceRoots"] = [launch.workdir, *launch.dirs]
    if launch.effort:
        params["config"] = {"model_reasoning_effort": launch.effort}
    if launch.system_prompt:
        own = config.user_config().get("developer_instructions")
        params["developerInstructions"] = "\n\n".join(filter(None, (own, launch.system_prompt)))
    if not launch.session_id:
        # Given a cwd here, Codex would trust that folder, and save so in the user's config.
        return conversation.request("thread/start", params)
    params |= {"threadId": launch.session_id, "cwd": launch.workdir, "excludeTurns": True}
    return conversation.request("thread/fork" if launch.fork else "thread/resume", params)
