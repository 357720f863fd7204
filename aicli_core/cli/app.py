"""The command group. A command is built, and plugins are loaded, only when it is asked for."""

import os
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any

import click

from aicli_core.cli.commands import (
    HELP_FLAGS,
    Command,
    command_for,
    example_text,
    printing_flag,
    view,
)
from aicli_core.engine.host import LocalHost, engine_of
from aicli_core.model.errors import Refused, debugging, describe
from aicli_core.model.text import plain
from aicli_core.plugin.declarations import operation_of
from aicli_core.service.client import Client


def _derived(name: str, method: Callable[..., Any], views: str, example: str) -> click.Command:
    render, example = view(views, name), f"ai-cli {name} {example}".strip()
    operation = operation_of(method)
    more = Client().added_options(operation.tool or name)
    return command_for(operation, name, render=render, example=example, more=more)


@click.command("mcp", epilog=example_text("ai-cli mcp"))
def _mcp() -> None:
    """Serve MCP on stdin and stdout."""
    from aicli_core.mcp.server import serve

    serve()


@click.command("help", hidden=True)
@click.argument("command", nargs=-1)
def _help(command: tuple[str, ...]) -> None:
    app.main([*command, "--help"], prog_name="ai-cli")


_COMMANDS: dict[str, Callable[[], click.Command]] = {
    "run": lambda: import_module("aicli_core.cli.run").run_command(),
    "send": lambda: import_module("aicli_core.cli.run").send_command(),
    "wait": lambda: import_module("aicli_core.cli.run").wait_command(),
    "result": lambda: _derived("result", Client.get_result, "jobs", "5000001 --verbose"),
    "logs": lambda: import_module("aicli_core.cli.logs").logs,
    "peek": lambda: _derived("peek", Client.peek, "jobs", "5000001 --time 5 --since start"),
    "ps": lambda: _derived("ps", Client.list_processes, "job_list", "--status running --cwd ."),
    "kill": lambda: _derived("kill", Client.kill_process, "jobs", "5000001"),
    "retry": lambda: _derived("retry", Client.retry, "jobs", "--lost"),
    "cleanup": lambda: _derived(
        "cleanup", Client.cleanup_processes, "jobs", "--older-than-sec 86400"
    ),
    "models": lambda: _derived("models", Client.models, "installation", "--refresh"),
    "doctor": lambda: _derived("doctor", Client.doctor, "installation", ""),
    "config": lambda: import_module("aicli_core.cli.config").config,
    "plugins": lambda: _derived("plugins", Client.plugins, "installation", ""),
    "completion": lambda: import_module("aicli_core.cli.completion").completion,
    "mcp": lambda: _mcp,
    "help": lambda: _help,
}


class _App(Command, click.Group):
    @cached_property
    def _from_plugins(self) -> dict[str, click.Command]:
        return {
            str(command.name): command
            for command in engine_of(LocalHost()).hooks.register_commands()
        }

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*_COMMANDS, *self._from_plugins]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _COMMANDS[cmd_name]() if cmd_name in _COMMANDS else self._from_plugins.get(cmd_name)

    def _has(self, name: str) -> bool:
        return name in _COMMANDS or name in self._from_plugins

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        if not (ctx.resilient_parsing or name.startswith("-") or self._has(name)):
            from difflib import get_close_matches

            for nearest in get_close_matches(name, self.list_commands(ctx), n=1):
                ctx.fail(f"No such command {name!r}. Did you mean {nearest!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wrap a long summary, where click would cut it."""
        commands = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        with formatter.section("Commands"):
            formatter.write_dl(
                [
                    (name, command.get_short_help_str(limit=200))
                    for name, command in commands.items()
                    if command and not command.hidden
                ]
            )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            if debugging():
                raise
            hint = "" if isinstance(error, Refused) else " MCP_CLAUDE_DEBUG=true shows where."
            raise click.ClickException(plain(describe(error)) + hint) from error


def _version(context: click.Context) -> str:
    from importlib.metadata import version

    return f"ai-cli, version {version('aicli-core')}"


@click.group(
    cls=_App,
    params=[printing_flag(["--version"], "Show the version and exit.", _version)],
    invoke_without_command=True,
    epilog=example_text('ai-cli run --wait "Explain what this project does"'),
    context_settings={
        "help_option_names": HELP_FLAGS,
        "token_normalize_func": lambda token: token.replace("_", "-"),
    },
)
@click.pass_context
def app(context: click.Context) -> None:
    """Hand work to coding agents as background jobs."""
    if os.environ.get("NO_COLOR"):
        context.color = False  # for every command that prints through click
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
