"""Two agents for tests, `standin` and `understudy`, both played by standin_agent.py."""

import sys
from pathlib import Path
from typing import Any

import msgspec

from aicli_core.api import (
    IMAGE_TYPES,
    Agent,
    Alias,
    Claim,
    Command,
    Event,
    Launch,
    Rank,
    hookimpl,
    json_line_reader,
)

_read = json_line_reader(Event)


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="standin",
        models=("standin-small", "standin-large"),
        aliases={"standin-ultra": Alias("standin-large", "high")},
        efforts=("low", "high"),
        access=("read-only", "workspace", "full"),
        forks="on_request",
        system_prompt=True,
        running_usage="tokens",
        media_types=IMAGE_TYPES,
        takes_dirs=True,
        takes_args=True,
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    return Claim(Rank.PREFIX, name) if name.startswith("standin-") else None


@hookimpl
def build_command(launch: Launch) -> Command:
    told = msgspec.structs.asdict(launch) | {"job_dir": str(launch.job_dir), "session": None}
    script = str(Path(__file__).with_name("standin_agent.py"))
    return Command([sys.executable, "-S", "-I", script], msgspec.json.encode(told).decode())


@hookimpl
def parse_output(line: str, state: dict[str, Any]) -> list[Event]:
    if line == "break the parser":
        raise ValueError("cannot read that")
    event = _read(line)
    return [event] if event else []


@hookimpl
def parse_stderr(line: str, state: dict[str, Any]) -> list[Event]:
    return parse_output(line, state)


class understudy:
    """An agent that can do less: no fork, access level, effort or system prompt."""

    build_command = staticmethod(build_command)
    parse_output = staticmethod(parse_output)

    @staticmethod
    @hookimpl
    def describe_agent() -> Agent:
        return Agent(id="understudy", resumes_elsewhere=False, max_prompt_chars=100_000)
