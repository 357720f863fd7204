"""What a calling model reads about the tools: flat schemas, and as few words as will do."""

from collections.abc import Iterable
from typing import Any, get_args

from aicli_core.plugin.declarations import JobRef, Operation, Option
from aicli_core.plugin.host import Host
from aicli_core.system.binaries import is_installed

_JSON_TYPES: dict[object, str] = {
    bool: "boolean",
    int: "integer",
    JobRef: "integer",
    float: "number",
}


def instructions(host: Host) -> str:
    return (
        "Hands work to coding agents as background jobs, which go on if you disconnect. "
        "Start every independent job with `run`, then call `wait` once with all their pids. "
        "Do not poll: if a result has timedOut, its job is still working, so `wait` again. "
        "For one short job, give `run` a `wait`. An agent sees only its prompt and its folder. "
        f"Follow up with a result's session_id. {_installed_agents(host)}"
    )


def tool_description(host: Host, tool: Operation) -> str:
    if tool.tool != "run":
        return tool.description
    advice = "Start several, then `wait` once; do not poll."
    return f"{tool.description} {advice} {_installed_agents(host)}"


def tool_schema(options: Iterable[Option]) -> dict[str, Any]:
    properties = {option.mcp_name: _property(option) for option in options}
    required = [option.mcp_name for option in options if option.required or option.arg.mcp_required]
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


def _property(option: Option) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": _JSON_TYPES.get(option.item_type, "string")}
    if option.choices:
        schema["enum"] = list(option.choices)
    if option.is_list:
        schema = {"type": "array", "items": schema}
    elif option.is_object:
        schema = {"type": "object"}
        if get_args(option.type) == (str, str):
            schema["additionalProperties"] = {"type": "string"}
    return schema | ({"description": option.arg.help} if option.arg.help else {})


def _installed_agents(host: Host) -> str:
    agents = [
        f"{agent.id} ({', '.join(agent.models[:3])})" if agent.models else agent.id
        for agent in host.agents.values()
        if is_installed(agent)
    ]
    return f"Installed agents: {'; '.join(agents) or 'none (see `doctor`)'}."
