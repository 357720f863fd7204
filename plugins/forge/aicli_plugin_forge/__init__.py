"""Run Forge as an ai-cli agent."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from aicli_core.api import (
    Agent,
    Binary,
    Command,
    Event,
    Health,
    Launch,
    Message,
    Refused,
    fits_in_argument,
    hookimpl,
    one_line,
)

if TYPE_CHECKING:
    from aicli_core.api import Probe


@hookimpl
def describe_agent() -> Agent:
    binary = Binary("forge", overrides=("FORGE_CLI_NAME",), locations=("~/.forge/local/forge",))
    return Agent(id="forge", binary=binary, models=("forge",))


@hookimpl
def build_command(launch: Launch) -> Command:
    if launch.model:
        raise Refused(f"Forge cannot be given the model {launch.model!r}. Choose it in Forge.")
    argv = [*launch.program, "-C", launch.workdir]
    if launch.session_id:
        argv.append(f"--conversation-id={launch.session_id}")
    state = {"resumed": launch.session_id, "has_fallback": launch.has_fallback}
    if fits_in_argument(launch.prompt):
        return Command([*argv, f"--prompt={launch.prompt}"], text_only=True, state=state)
    # Only for long prompts, as Forge trims what it reads there.
    return Command(argv, stdin=launch.prompt, text_only=True, state=state)


@hookimpl
def parse_output(line: str, state: dict[str, Any]) -> Iterator[Event]:
    import aicli_plugin_forge.output as output

    return output.read_line(line, state)


@hookimpl
def parse_exit(exit_code: int, stderr: str, state: dict[str, Any]) -> Iterator[Event]:
    from aicli_plugin_forge.output import read_exit

    return read_exit(exit_code, stderr, state)


@hookimpl
def extract_peek_events(events: Sequence[Event]) -> Iterator[Event]:
    """Its other text is mixed with reasoning and tool output, which `peek` never shows."""
    for event in events:
        if not isinstance(event, Message):
            yield event
            continue
        for text in re.findall(r"(?m)^(?:Summary|Completed successfully): *(\S.*)", event.text):
            yield Message(text, at=event.at)


@hookimpl
def check_agent(probe: Probe) -> Health:
    reply = probe.run("--version")
    if reply.exit_code == 0 and (version := re.search(r"\d+\.\d+\.\d+", reply.stdout)):
        # Foundry's Ethereum tool has the same name.
        if "Commit SHA" in reply.stdout:
            return Health(problems=("This forge is Foundry's. Set FORGE_CLI_NAME to the agent.",))
        return Health(version=version[0])
    said = one_line(reply.stderr or reply.stdout) or "nothing"
    return Health(problems=(f"`forge --version` said: {said}. Reinstall Forge.",))
