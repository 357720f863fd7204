"""The command line and environment of one turn."""

from pathlib import Path

import msgspec

from aicli_core.api import Command, Launch, Needs, Refused, fits_in_argument, write_private
from aicli_plugin_codex import access, config, paths, retries, rollout, turn
from aicli_plugin_codex.needs import needs
from aicli_plugin_codex.schema import is_strict

# Set by a Codex session that started us. The job is not a part of that session.
WITHOUT_PARENT_SESSION: dict[str, str | None] = dict.fromkeys(
    ("CODEX_CI", "CODEX_SESSION_ID", "CODEX_THREAD_ID", "CODEX_TOOL_CALL_ID")
)


def build_command(launch: Launch) -> Command:
    # Without --cd, a resumed thread would run in its first folder.
    argv = [*launch.program, "exec", "--json", "--skip-git-repo-check", f"--cd={launch.workdir}"]
    env = WITHOUT_PARENT_SESSION
    if launch.unrestricted:
        argv.append("--dangerously-bypass-approvals-and-sandbox")
        argv += config.trust_in(launch.copies)
    else:
        flags, variables = access.restrict(launch)
        argv += flags
        env = env | variables
    if launch.has_fallback:
        flags, variables = retries.logging(launch.workdir)
        argv += flags
        env = env | variables
    if launch.model:
        argv.append(f"--model={launch.model}")
    if launch.effort:
        argv += config.overrides({"model_reasoning_effort": launch.effort})
    earlier = rollout.find(paths.home(), launch.session_id) if launch.session_id else None
    argv += _system_prompt_flags(launch, earlier) + _schema_flags(launch)
    if launch.session_id:
        argv += ["fork" if launch.fork else "resume", launch.session_id]
    state = turn.start(launch, earlier)
    state["has_fallback"] = launch.has_fallback
    state["system_prompt_dropped"] = bool(
        launch.system_prompt and launch.session_id and not earlier
    )
    wanted = needs(launch.workdir) if launch.sandboxed else Needs()
    return Command(
        [*argv, "-"],
        stdin=launch.prompt,
        env=env,
        state=dict(state),
        needs=wanted,
        own_sandbox=not launch.unrestricted,
    )


def _system_prompt_flags(launch: Launch, earlier: Path | None) -> list[str]:
    if not launch.system_prompt:
        return []
    if launch.session_id:
        return _extended_base_instructions(launch, earlier)
    own = config.user_config().get("developer_instructions")
    text = "\n\n".join(filter(None, (own, launch.system_prompt)))
    flags = config.overrides({"developer_instructions": text})
    if not fits_in_argument(flags[-1]):
        raise Refused(
            "This system_prompt is too long for Codex, which takes it as an argument. "
            "Move most of it into the prompt."
        )
    return flags


def _extended_base_instructions(launch: Launch, earlier: Path | None) -> list[str]:
    """A continued thread ignores new developer instructions, but takes new base instructions."""
    if earlier is None:
        return []  # Codex will say that it has no such thread
    base = rollout.base_instructions(earlier)
    if base is None:
        raise Refused(
            f"Codex's record of session {launch.session_id} has no instructions to add a "
            "system_prompt to. Put that text in the prompt."
        )
    path = launch.job_dir / "codex-instructions.md"
    write_private(path, f"{base}\n\n{launch.system_prompt}".encode())
    return config.overrides({"model_instructions_file": str(path)})


def _schema_flags(launch: Launch) -> list[str]:
    schema = launch.output_schema
    if not is_strict(schema):
        return []
    path = launch.job_dir / "codex-schema.json"
    write_private(path, msgspec.json.encode(schema))
    return [f"--output-schema={path}"]
