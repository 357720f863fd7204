"""Run OpenAI's Codex CLI as an ai-cli agent."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from aicli_core.api import Agent, Alias, Binary, Claim, Rank, hookimpl

if TYPE_CHECKING:
    from types import ModuleType

    from aicli_core.api import Command, Event, Health, Launch, Probe, QuotaReport

# The models that Codex lists, in its order, and each one's efforts above xhigh.
_FURTHER_EFFORTS: dict[str, tuple[str, ...]] = {
    "gpt-6.3-astra": ("max", "ultra", "persistent"),
    "gpt-6.2-sol": ("max", "ultra"),
    "gpt-6.2-astra": ("max", "ultra"),
    "gpt-6.1-terra": ("max", "ultra"),
    "gpt-6.1-sol": ("max", "ultra"),
    "gpt-6-astra": ("max", "ultra"),
    "gpt-6-sol": ("max", "ultra"),
    "gpt-6-luna": ("max",),
    "gpt-5.6-sol": ("max", "ultra"),
    "gpt-5.6-terra": ("max", "ultra"),
    "gpt-5.6-luna": ("max",),
    "gpt-5.5": (),
}


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="codex",
        patient_mcp_clients=("codex-mcp-client",),
        binary=Binary(
            "codex",
            overrides=("CODEX_CLI_NAME",),
            locations=("~/.codex/local/codex",),
            install="npm install -g @openai/codex",
        ),
        models=tuple(_FURTHER_EFFORTS),
        aliases={"codex-ultra": Alias("gpt-6.3-astra", "ultra")},
        efforts=("low", "medium", "high", "xhigh"),  # those that every model has
        model_efforts=_FURTHER_EFFORTS,
        access=("read-only", "workspace", "full"),
        forks="on_request",
        system_prompt=True,
        max_prompt_chars=1_048_576,
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    name = name.lower()
    return Claim(Rank.PREFIX, name) if name.startswith("gpt-") else None


@hookimpl
def build_command(launch: Launch) -> Command:
    from aicli_plugin_codex import command

    return command.build(launch)


@hookimpl
def parse_output(line: str, state: dict[str, Any]) -> Iterable[Event]:
    events: Iterable[Event] = _stream().parse_line(line, state)
    return events


@hookimpl
def parse_exit(exit_code: int, stderr: str, state: dict[str, Any]) -> Iterable[Event]:
    events: Iterable[Event] = _stream().parse_exit(exit_code, stderr, state)
    return events


@cache
def _stream() -> ModuleType:
    """Imported once, on first use: `parse_output` runs for every line."""
    from aicli_plugin_codex import stream

    return stream


@hookimpl
def check_agent(probe: Probe, list_models: bool) -> Health:
    from aicli_plugin_codex import health

    return health.check(probe, list_models)


@hookimpl
def query_usage(probe: Probe) -> QuotaReport:
    from aicli_plugin_codex import quota

    return quota.query(probe)
