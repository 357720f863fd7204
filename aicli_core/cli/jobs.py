"""`run` and `wait`, which have more to do than print an operation's reply."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import click

from aicli_core.cli.commands import command_for, emit, given_arguments, json_option, parameters_for
from aicli_core.client import Client
from aicli_core.errors import Refused
from aicli_core.operations import operation_of
from aicli_core.replies import Result


def run_command() -> click.Command:
    client = Client()
    operation = operation_of(Client.run)
    options = [option for option in operation.options if option.name != "wait"]

    def run(text: str | None, wait: bool, as_json: bool, **given: Any) -> None:
        if text is not None:
            if given["prompt"] is not None:
                raise Refused("The prompt was given twice. Use the argument or --prompt.")
            given["prompt"] = _read_stdin() if text == "-" else text
        reply = client.run(**given_arguments(given), wait=math.inf if wait else 0)
        emit(reply, as_json)
        sys.exit(exit_code([reply]))

    return click.Command(
        "run",
        callback=run,
        params=[
            click.Argument(["text"], required=False, metavar="[PROMPT|-]"),
            *parameters_for([*options, *client.run_options]),
            click.Option(["--wait"], is_flag=True, help="Wait for the result."),
            json_option(),
        ],
        help=operation.description,
    )


def wait_command() -> click.Command:
    return command_for(operation_of(Client.wait), "wait", exit_code=exit_code)


def exit_code(results: Sequence[Result]) -> int:
    if any(result.get("timedOut") for result in results):
        return 3
    return int(any(result["status"] in ("failed", "not_found") for result in results))


def _read_stdin() -> str:
    from aicli_core.submit import MAX_PROMPT_BYTES

    data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 4)
    try:  # one that is too long may be cut inside a character, and is refused for its length
        return data.decode("utf-8-sig", "replace" if len(data) > MAX_PROMPT_BYTES else "strict")
    except UnicodeDecodeError:
        raise Refused("The prompt on stdin is not UTF-8 text. Send it as UTF-8.") from None
