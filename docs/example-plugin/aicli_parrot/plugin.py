"""Run the parrot CLI as an ai-cli agent."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from aicli_core import api

AICLI_API = 1

read_line = api.json_line_reader(dict[str, Any])


@api.hookimpl
def describe_agent() -> api.Agent:
    beside_python = os.path.join(os.path.dirname(sys.executable), "parrot")
    binary = api.Binary("parrot", overrides=("PARROT_CLI_NAME",), locations=(beside_python,))
    return api.Agent(id="parrot", binary=binary, models=("parrot-grey", "parrot-macaw"))


@api.hookimpl
def match_model(name: str) -> api.Claim | None:
    if name.startswith("parrot-"):
        return api.Claim(api.Rank.PREFIX, name.removeprefix("parrot-"))
    return None


@api.hookimpl
def build_command(launch: api.Launch) -> api.Command:
    argv = list(launch.program)
    if launch.model:
        argv.append(f"--model={launch.model}")
    if launch.session_id:
        argv.append(f"--resume={launch.session_id}")
    return api.Command(argv, stdin=launch.prompt)


@api.hookimpl
def parse_output(line: str, state: dict[str, Any]) -> Iterator[api.Event]:
    match read_line(line):
        case {"type": "start", "session": str(session)}:
            yield api.SessionStarted(session)
        case {"type": "say", "text": str(text)}:
            yield api.Message(text)
        case {"type": "end", "tokens": int(tokens)}:
            yield api.Usage(output_tokens=tokens)
            yield api.Outcome()
        case {"type": "end"}:  # an odd figure must not fail the job
            yield api.Outcome()
        case {"type": "error", "status": int(status), "reason": str(reason)}:
            yield api.Outcome(api.Failure(api.kind_of_http_status(status), reason))
