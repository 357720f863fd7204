"""Run Forge as an ai-cli agent."""

import re
from collections.abc import Iterator, Sequence

from aicli_core.api import Agent, Binary, Event, Message, Variables, hookimpl, lazy_hook
from aicli_plugin_forge.needs import private


@hookimpl
def describe_agent() -> Agent:
    binary = Binary("forge", overrides=("FORGE_CLI_NAME",), locations=("~/.forge/local/forge",))
    return Agent(
        id="forge",
        binary=binary,
        models=("forge",),
        private=private(),
        media_types=("image/png", "image/jpeg", "image/webp"),
        takes_dirs=True,  # its tools have no limits of their own
        takes_args=True,
    )


@hookimpl
def describe_variables() -> Variables:
    return Variables(
        patterns=("FORGE_*", "*_API_KEY", "ANTHROPIC_*", "OPENAI_*", "AWS_*", "AZURE_*")
    )


@hookimpl
def extract_peek_events(events: Sequence[Event]) -> Iterator[Event]:
    """Show tool calls and summaries. Forge's other text is mixed with reasoning and tool output."""
    for event in events:
        if not isinstance(event, Message):
            yield event
            continue
        for text in re.findall(r"(?m)^(?:Summary|Completed successfully): *(\S.*)", event.text):
            yield Message(text, at=event.at)


build_command = lazy_hook("aicli_plugin_forge.command.build_command")
parse_output = lazy_hook("aicli_plugin_forge.output.parse_output")
parse_exit = lazy_hook("aicli_plugin_forge.output.parse_exit")
check_agent = lazy_hook("aicli_plugin_forge.health.check_agent")
