"""Decide a job's access, and whether a sandbox or the agent itself enforces it."""

from aicli_core.engine.context import Engine
from aicli_core.model.agents import Agent
from aicli_core.model.errors import Refused
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import ACCESS_LEVELS, Access, Session
from aicli_core.model.needs import Sandbox
from aicli_core.storage.config import Config

_rank = ACCESS_LEVELS.index


def level_of(
    config: Config, wanted: Access | None, session: Session | None, inside: JobMarker | None
) -> Access:
    ceiling = min(config.max_access, inside.access if inside else "full", key=_rank)
    if wanted is None:
        return min(ceiling, session.access if session else config.default_access, key=_rank)
    if wanted not in ACCESS_LEVELS:
        raise Refused(f"Unknown access {wanted!r}. Use one of: {', '.join(ACCESS_LEVELS)}.")
    if _rank(wanted) > _rank(ceiling):
        source = "maxAccess in config.json" if ceiling == config.max_access else "the calling job"
        raise Refused(f"Access {wanted!r} is more than {source} allows. Ask for {ceiling!r}.")
    return wanted


def sandbox_for(
    engine: Engine, agent: Agent, level: Access, *, chosen: bool, required: bool
) -> str | None:
    """With no sandbox most agents lose their shell, which only a `chosen` level may cost them."""
    if level == "full":
        return None
    sandbox = engine.hooks.find_sandbox()
    if sandbox.name is None and required:
        raise Refused(f"A sandboxed job's own jobs need the sandbox too. {sandbox.advice}")
    if sandbox.name is None and not (chosen or agent.sandboxed_shell):
        raise Refused(advice_without(sandbox))
    return sandbox.name


def advice_without(sandbox: Sandbox) -> str:
    return (
        f"No sandbox works here, so a job has to be given its access. {sandbox.advice} "
        "To let agents run with all your rights, run `ai-cli config set defaultAccess full`. "
        "With workspace in place of full, they write only in their folder, but most get no shell."
    )


def levels_of(agent: Agent, *, sandboxed: bool) -> list[Access]:
    """A sandbox cannot take away an agent's shell, so `read-only` needs the agent's help."""
    levels = {*agent.access, "workspace"} if sandboxed else agent.access
    return [level for level in ACCESS_LEVELS if level in levels]
