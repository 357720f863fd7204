"""`run` and `wait`, which have more to do than print an operation's reply."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from aicli_core.cli import stdin
from aicli_core.cli.commands import (
    Command,
    emit,
    example_text,
    given_arguments,
    json_option,
    parameters_for,
    view,
)
from aicli_core.cli.hints import way_back
from aicli_core.engine.host import LocalHost
from aicli_core.model.errors import Refused
from aicli_core.model.replies import Result
from aicli_core.plugin.declarations import Arg, Option, operation_of
from aicli_core.service.client import Client
from aicli_core.service.waiting import Caller

INTERRUPTED = 130

# The arguments that the command line takes in another form.
_MODELS = "A name or alias from `models`, or AGENT:MODEL. Several make a batch of rivals."
_EACH = "Start a batch: a job for each line, which replaces {item} in the prompt. - is stdin."
_OWN_FORMS = {
    "model": Option("model", list[str], Arg(_MODELS, names_a_model=True)),
    "each": Option("each_file", str, Arg(_EACH, flags=("--each",))),
    "models": None,
    "wait": None,
}


def run_command() -> click.Command:
    client = Client()
    operation = operation_of(Client.run)
    options = [_OWN_FORMS.get(option.name, option) for option in operation.options]

    def run(text: str | None, wait: bool, as_json: bool, **given: Any) -> None:
        if (items_file := given.pop("each_file")) is not None:
            from aicli_core.cli.items import read_items

            if items_file == text == "-":
                raise Refused("stdin can hold the items or the prompt. Put the other in a file.")
            given["each"] = read_items(items_file)
        if len(models := given.pop("model")) > 1:
            given["models"] = models
        elif models:
            [given["model"]] = models
        _add_prompt(given, text, is_stdin_free=items_file != "-")
        reply = client.run(**given_arguments(given))
        if wait:
            with _watching(client.host, as_json, [reply["pid"]]) as watcher:
                reply = _outcome(watcher, reply)
        if given["context"] is None:
            reply["warnings"] = [stdin.NOTHING_CAME, *reply.get("warnings", ())]
        emit(reply, as_json, view("jobs", "run"))
        sys.exit(_exit_code([reply]))

    return Command(
        "run",
        callback=run,
        params=[
            click.Argument(["text"], required=False, metavar="[PROMPT|-]"),
            *parameters_for([*filter(None, options), *client.run_options]),
            click.Option(["--wait"], is_flag=True, help="Wait for the result."),
            json_option(),
        ],
        help=operation.description,
        epilog=example_text('ai-cli run --name review --wait "Review the last commit"'),
    )


def _add_prompt(given: dict[str, Any], text: str | None, *, is_stdin_free: bool) -> None:
    has_prompt = given["prompt"] is not None or given["prompt_file"] is not None
    given["context"] = ""
    if text == "-" and has_prompt:
        given["context"] = stdin.read_context()
    elif text == "-":
        given["prompt"] = stdin.read_prompt()
    elif text is not None and given["prompt"] is not None:
        raise Refused("The prompt was given twice. Use the argument or --prompt.")
    elif text is None and not has_prompt:
        raise Refused(
            "There is no prompt. Give it as an argument, as - for stdin, or with --prompt-file."
        )
    else:
        given["prompt"] = given["prompt"] if text is None else text
        given["context"] = stdin.read_if_sent() if is_stdin_free else ""


def _outcome(watcher: Client, started: Result) -> Result:
    results = watcher.wait([started["pid"]], timeout=math.inf)
    if "count" not in started:
        return results[0]
    summary = watcher.get_result(started["pid"])
    if "warnings" in started:
        summary["warnings"] = started["warnings"]
    return summary


def send_command() -> click.Command:
    operation = operation_of(Client.send)
    options = [option for option in operation.options if option.name != "wait"]

    def send(wait: bool, as_json: bool, **given: Any) -> None:
        if given["message"] == "-":
            given["message"] = stdin.read_prompt()
        client = Client()
        reply = client.send(**given_arguments(given))
        if wait:
            with _watching(client.host, as_json, [reply["pid"]]) as watcher:
                [result] = watcher.wait([reply["pid"]], timeout=math.inf)
            reply = {**result, "delivery": reply["delivery"]}
        emit(reply, as_json, view("jobs", "result" if wait else "send"))
        sys.exit(_exit_code([reply]))

    return click.Command(
        "send",
        callback=send,
        params=[
            *parameters_for(options),
            click.Option(["--wait"], is_flag=True, help="Wait for the result."),
            json_option(),
        ],
        help=f"{operation.description}\n\nWith - as the MESSAGE, it is read from stdin.",
        epilog=example_text('ai-cli send review "Look at the tests too"'),
    )


def wait_command() -> click.Command:
    operation = operation_of(Client.wait)

    def wait(as_json: bool, **given: Any) -> None:
        with _watching(LocalHost(), as_json, list(given["pids"])) as watcher:
            results = watcher.wait(**given_arguments(given))
        emit(results, as_json, view("jobs", "wait"))
        sys.exit(_exit_code(results))

    return Command(
        "wait",
        callback=wait,
        params=[*parameters_for(operation.options), json_option()],
        help="Wait for jobs and print their results. The default timeout is "
        f"{Caller().default_wait:g} seconds.\n\n"
        "Exits with 1 if a job failed or was not found, and with 3 at the timeout.",
        epilog=example_text("ai-cli wait 5000001 review --timeout 600"),
    )


@contextmanager
def _watching(host: LocalHost, as_json: bool, awaited: list[int | str]) -> Iterator[Client]:
    """A client whose waits show live lines on a terminal, and that Ctrl-C leaves harmlessly."""
    lines, count = None, len(awaited)
    if sys.stdout.isatty() and not (as_json or Client(host).is_sandboxed):
        from aicli_core.cli.views.jobs import LiveLines

        lines = LiveLines(host)

    def on_wait(pids: Sequence[int], unfinished: set[int]) -> None:
        if len(pids) <= count:  # or a batch is among them
            awaited[:] = sorted(unfinished)
        if lines:
            lines.draw(pids, unfinished)

    try:
        try:
            yield Client(host, Caller(on_wait=on_wait))
        finally:
            if lines:
                lines.close()
    except KeyboardInterrupt:
        click.echo(f"\nStopped waiting; the work goes on.\n{way_back(awaited)}", err=True)
        sys.exit(INTERRUPTED)


def _exit_code(results: Sequence[Result]) -> int:
    if any(result.get("timedOut") for result in results):
        return 3
    return int(any(result["status"] in ("failed", "not_found") for result in results))
