"""A model provider's HTTP API as a coding agent.

These hooks start the agent, `__main__`, as a subprocess. It prints the core's own events.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache

import msgspec

from aicli_core.api import (
    Agent,
    Claim,
    Command,
    Event,
    Health,
    Host,
    Job,
    Launch,
    Rank,
    Refused,
    Variables,
    hookimpl,
    json_line_reader,
    python_command,
)

AGENT_ID = "direct-api"
SHORTHANDS = {"or": "openrouter", "ds": "dashscope"}
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id=AGENT_ID,
        access=("read-only", "workspace", "full"),
        efforts=EFFORTS,
        forks="on_request",
        system_prompt=True,
        joins_messages=True,
        dynamic_models={
            "explicitPrefixes": SHORTHANDS,
            "explicitPattern": "<provider>-<model>",
            "modelsAreDynamic": True,
        },
    )


@hookimpl
def describe_models(host: Host) -> dict[str, object]:
    from aicli_plugin_direct_api.providers import describe_providers

    return describe_providers(host)


@hookimpl
def describe_variables(host: Host) -> Variables:
    from aicli_plugin_direct_api.provider import key_variables_of
    from aicli_plugin_direct_api.providers import Providers, providers_path

    try:
        entries = Providers.read(providers_path(host)).entries.values()
    except Refused:
        return Variables()
    names = {name for entry in entries for name in key_variables_of(entry)}
    # A provider also needs the variables of those headers that are no secret.
    for entry in entries:
        for setting, headers in entry.items() if isinstance(entry, dict) else ():
            if re.sub(r"[\s_-]", "", setting).lower() == "headersenv" and isinstance(headers, dict):
                names.update(name.strip() for name in headers.values() if isinstance(name, str))
    return Variables(configured=tuple(sorted(names)))


@hookimpl
def match_model(name: str, host: Host) -> Claim | None:
    if "-" not in name or name == AGENT_ID:
        return None
    from aicli_plugin_direct_api.providers import Providers, providers_path

    try:
        providers = Providers.read(providers_path(host))
    except Refused:
        return None  # the refusal of an unknown name quotes the error from `describe_models`
    return Claim(Rank.USER_PREFIX, name) if providers.split(name) else None


@hookimpl
def check_run(job: Job, host: Host) -> None:
    from aicli_plugin_direct_api.providers import Providers, providers_path

    providers = Providers.read(providers_path(host))
    providers.resolve(job.target.model or "")
    providers.keep_import()


@hookimpl
def build_command(launch: Launch, host: Host) -> Command:
    from aicli_plugin_direct_api.providers import providers_path
    from aicli_plugin_direct_api.task import Task

    task = Task(
        providers_file=str(providers_path(host)),
        sessions_dir=str(host.state_dir / "api-sessions"),
        model=launch.model or "",
        workdir=launch.workdir,
        prompt=launch.prompt,
        quoted_chars=launch.quoted_chars,
        access=launch.access,
        effort=launch.effort,
        system_prompt=launch.system_prompt,
        answer_is_data=launch.output_schema is not None,
        session_id=launch.session_id,
        fork=launch.fork,
    )
    # Started outside the work folder, so that no module there can be imported.
    stdin = msgspec.json.encode(task).decode()
    return Command(python_command(__name__), stdin, cwd=str(launch.job_dir))


@hookimpl
def parse_output(line: str) -> Iterable[Event]:
    event = _event_reader()(line)
    return () if event is None else (event,)


@hookimpl
def check_agent(list_models: bool, host: Host) -> Health:
    from aicli_plugin_direct_api.health import check_providers

    return check_providers(host, list_models)


@cache
def _event_reader() -> Callable[[str], Event | None]:
    return json_line_reader(Event)
