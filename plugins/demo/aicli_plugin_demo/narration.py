"""What the demo prints. click drops the colours when the output is not a terminal."""

import re
import time

import click

from aicli_core.api import Client, Event, Message, Refused, Remark, Result, ToolStarted, one_line
from aicli_plugin_demo.project import BUGS

_JOB_COLOURS = ("cyan", "magenta", "yellow")


def heading(text: str, *commands: str) -> None:
    click.secho(f"\n{text}", bold=True)
    for command in commands:
        click.echo(f"  $ {command}")


def follow(client: Client, pids: list[int]) -> list[Result]:
    """Print what the jobs do, one job for each bug, until all have ended. All have to complete."""
    began, offsets = time.time(), dict.fromkeys(pids, 0)
    ended = False
    while not ended:
        ended = bool(client.await_jobs(pids, 0.05))
        lines = []
        for pid, bug, colour in zip(pids, BUGS, _JOB_COLOURS, strict=True):
            name = click.style(f"{bug.name:9}", fg=colour)
            for event, offset in client.host.events(client.find(pid), offsets[pid]):
                offsets[pid] = offset
                if text := _describe(event):
                    lines.append((max(0, event.at - began), name, text))
        for seconds, name, text in sorted(lines, key=lambda line: line[0]):
            click.echo(f"  {seconds:4.1f}s  {name} {text}")
    results = client.wait(pids)
    for result in results:
        if error := result.get("error"):
            raise Refused(
                f"The demo's job {result['name']} failed: {error['message']}\n"
                "Run `ai-cli demo --keep` to keep its logs."
            )
    return results


def show_diff(lines: list[str]) -> None:
    for line in lines:
        click.secho(f"  {line}", fg="green" if line.startswith("+") else "red")


def _describe(event: Event) -> str:
    match event:
        case Message():
            return one_line(event.text)
        case ToolStarted(tool="edit_file"):
            return click.style(f"edits {event.input['path']}", dim=True)
        case Remark(text="verify exited with code 0"):
            return click.style("verify passed", fg="green")
        case Remark(kind="output") if cause := re.search(r"AssertionError: (.*)", event.text):
            return click.style(f"verify failed: {cause[1]}", fg="red")
    return ""
