"""The supervisor's side of the agent's process: start it, talk to it, and read its events."""

from typing import Any

import msgspec

from aicli_core.api import (
    Command,
    EndInput,
    Event,
    Host,
    Launch,
    Outcome,
    UserMessage,
    Write,
    json_line_reader,
    python_command,
)
from aicli_plugin_direct_api import sessions
from aicli_plugin_direct_api.handover import hand_over
from aicli_plugin_direct_api.paths import providers_path
from aicli_plugin_direct_api.providers import Providers
from aicli_plugin_direct_api.task import Said, Task

_read_event = json_line_reader(Event)


def build_command(launch: Launch, host: Host) -> Command:
    providers = Providers.read(providers_path(host))
    env = hand_over(providers, launch.model or "", sandboxed=launch.sandboxed)
    files, needs = sessions.prepare(launch, host)
    task = Task(
        files=files,
        workdir=launch.workdir,
        dirs=launch.dirs,
        quoted_chars=launch.quoted_chars,
        access=launch.access,
        sandboxed=launch.sandboxed,
        effort=launch.effort,
        system_prompt=launch.system_prompt,
        answer_is_data=launch.output_schema is not None,
        session_id=launch.session_id,
        fork=launch.fork,
    )
    # Started outside the work folder, so that no module there can be imported.
    stdin = msgspec.json.encode(task).decode() + "\n"
    argv = python_command("aicli_plugin_direct_api")
    return Command(argv, stdin, env, cwd=str(launch.job_dir), needs=needs, two_way=True)


def send_message(message: UserMessage, state: dict[str, Any]) -> list[Event]:
    images = {str(each.path): each.media_type for each in message.attachments}
    return [Write(msgspec.json.encode(Said(message.id, message.text, images)).decode())]


def parse_output(line: str, state: dict[str, Any]) -> list[Event]:
    event = _read_event(line)
    if isinstance(event, Outcome):
        return [event, EndInput()]
    return [] if event is None else [event]
