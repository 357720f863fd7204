"""Gemini CLI's telemetry, written to a file in the job's folder.

Only there does it say that an answer was cut off, that it switched models, or that a sub-agent
gave up. Nothing is sent anywhere, and prompts are left out.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from msgspec import Struct, field

from aicli_core.api import Host, Job, Usage, json_line_reader, write_private
from aicli_plugin_gemini import storage

_FILE_NAME = "gemini-telemetry.log"
# Settings may hold comments, so they are not JSON.
_SWITCHED_ON = re.compile(
    r'"telemetry"\s*:\s*\{(?:[^{}]|\{[^{}]*\})*?"enabled"\s*:\s*(?!\s|false)'
    r"|^\s*(?:export\s+)?GEMINI_TELEMETRY_ENABLED\s*=\W*(?i:true|1)",
    re.MULTILINE,
)


class Turn(Struct):
    """What the records say of one run. Models and the finish reason are the main agent's."""

    models: list[str] = []
    finish_reason: str = "stop"
    awaits_model: bool = False  # a tool's result was never sent
    unfinished_subagents: list[tuple[str, str]] = []
    usage: Usage = Usage()


class _Attributes(Struct):
    event: str = field(name="event.name")
    role: str = ""
    model: str = ""
    finish_reasons: list[str] = []
    input_token_count: int = 0
    cached_content_token_count: int = 0
    total_token_count: int = 0
    agent_name: str = ""
    terminate_reason: str = ""


_read_attributes = json_line_reader(_Attributes)


def is_in_use(workdir: str) -> bool:
    """Whether the user collects telemetry. Gemini has one destination, so theirs must stand."""
    if os.environ.get("GEMINI_TELEMETRY_ENABLED", "").lower() in ("true", "1"):
        # A job that another job started inherits that one's variables.
        return not os.environ.get("GEMINI_TELEMETRY_OUTFILE", "").endswith(_FILE_NAME)
    for path in storage.settings_files(Path(workdir)):
        with suppress(OSError):
            if _SWITCHED_ON.search(path.read_text("utf-8-sig", "replace")):
                return True
    return False


def new_file(job_dir: Path) -> str:
    write_private(job_dir / _FILE_NAME, b"")
    return str(job_dir / _FILE_NAME)


def finish_job(job: Job, host: Host) -> None:
    files = host.files(job.pid)
    for folder in (files.folder, *map(files.attempt_folder, range(1, len(job.attempts) + 1))):
        with suppress(OSError):
            (folder / _FILE_NAME).unlink()


def variables(path: str) -> dict[str, str]:
    return {
        "GEMINI_TELEMETRY_ENABLED": "true",
        "GEMINI_TELEMETRY_TARGET": "local",
        "GEMINI_TELEMETRY_OUTFILE": path,
        "GEMINI_TELEMETRY_LOG_PROMPTS": "false",
        "GEMINI_TELEMETRY_TRACES_ENABLED": "false",
        "GEMINI_TELEMETRY_USE_CLI_AUTH": "false",
    }


def read(path: str) -> Turn:
    turn = Turn()
    for record in _records(path):
        match record.event.removeprefix("gemini_cli."):
            case "api_request" if record.role == "main":
                turn.awaits_model = False
                if record.model not in turn.models[-1:]:
                    turn.models.append(record.model)
            case "api_response":
                sent = record.input_token_count
                if total := record.total_token_count:
                    turn.usage += Usage(sent, record.cached_content_token_count, total - sent)
                if record.role == "main":
                    # There is a reason for each chunk, and a chunk that has none counts as "stop".
                    reasons = (reason for reason in record.finish_reasons if reason != "stop")
                    turn.finish_reason = next(reasons, "stop")
            case "tool_call":
                turn.awaits_model = True
            case "agent.finish" if record.terminate_reason != "GOAL":
                turn.unfinished_subagents.append((record.agent_name, record.terminate_reason))
    return turn


def _records(path: str) -> Iterator[_Attributes]:
    """The file is a series of indented JSON objects, with large ones for metrics among them."""
    with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        for line in file:
            if line == '  "attributes": {\n':
                body = "".join(takewhile(lambda line: not line.startswith("  }"), file))
                if record := _read_attributes(f"{{{body}}}"):
                    yield record
