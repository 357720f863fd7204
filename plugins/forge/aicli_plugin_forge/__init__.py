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
    Failure,
    Health,
    Launch,
    Message,
    Outcome,
    Refused,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    fits_in_argument,
    hookimpl,
    one_line,
    plain,
    text_line,
)

if TYPE_CHECKING:
    from aicli_core.api import Probe

_TRACE = r"● \[[^\]]*\] (.*)"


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
    if fits_in_argument(launch.prompt):
        return Command([*argv, f"--prompt={launch.prompt}"], text_only=True)
    # Only for long prompts, as Forge trims what it reads there.
    return Command(argv, stdin=launch.prompt, text_only=True)


@hookimpl
def parse_output(line: str, state: dict[str, Any]) -> Iterator[Event]:
    line = plain(line)
    if line.startswith("●") and (trace := re.match(_TRACE, line)):
        yield from _read_trace(trace[1].strip(), state)
    elif not state.get("finished"):
        if line.strip():
            state.pop("silent_since", None)
        yield from text_line(line, state)


def _read_trace(trace: str, state: dict[str, Any]) -> Iterator[Event]:
    """Forge's record of its own steps is no part of the answer."""
    if opening := re.fullmatch(r"(Initialize|Continue) (\S+)", trace):
        state.clear()
        state.update(session=opening[2], silent_since=trace)
        yield SessionStarted(opening[2])
    elif trace == f"Finished {state.get('session')}":
        state["finished"] = True
        yield from _end_call(state)
    elif call := re.fullmatch(r"Execute \[([^\]]*)\] ?(.*)", trace):
        yield from _end_call(state)
        state["calls"] = state.get("calls", 0) + 1
        state["call"] = f"forge_{state['calls']}"
        tool = call[1] if re.fullmatch(r"\S+", call[1]) else "shell"
        yield ToolStarted(state["call"], tool, {"command": call[2]})
    elif trace.startswith("ERROR"):
        state["silent_since"] = trace


def _end_call(state: dict[str, Any]) -> Iterator[Event]:
    if call := state.pop("call", None):
        yield ToolEnded(call, "unknown")


@hookimpl
def parse_exit(exit_code: int, state: dict[str, Any]) -> Iterator[Event]:
    yield from _end_call(state)
    trace = state.get("silent_since", "")
    if trace.startswith("ERROR"):
        yield Outcome(Failure("agent", trace))
    elif trace and exit_code == 0:  # or a start-up banner would pass for the answer
        yield Outcome(Failure("agent", "Forge ended without an answer."))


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
