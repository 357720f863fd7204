"""What the demo prints. click drops the colours when the output is not a terminal."""

import time
from collections.abc import Mapping
from difflib import unified_diff

import click

from aicli_core.api import Client, Event, Message, Result, ToolStarted, one_line

_JOB_COLOURS = ("cyan", "magenta", "yellow")


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def follow(client: Client, pids: list[int]) -> list[Result]:
    """Print the jobs' messages and tool calls as they come, until all have ended."""
    began, offsets = time.time(), dict.fromkeys(pids, 0)
    while True:
        ended = client.await_jobs(pids, 0.05)
        lines = []
        for pid, colour in zip(pids, _JOB_COLOURS, strict=True):
            job = client.find(pid)
            name = click.style(f"{job.request.name:9}", fg=colour)
            for event, offset in client.host.events(job, offsets[pid]):
                offsets[pid] = offset
                if text := _describe(event):
                    lines.append((max(0, event.at - began), name, text))
        for seconds, name, text in sorted(lines, key=lambda line: line[0]):
            click.echo(f"  {seconds:4.1f}s  {name} {text}")
        if ended:
            return client.wait(pids)


def show_result(result: Result) -> None:
    error = result.get("error")
    status = click.style(result["status"], fg="red" if error else "green")
    said = error["message"] if error else result["agentOutput"]["message"].splitlines()[-1]
    click.echo(f"  {result['pid']}  {result['name']:9} {status}  {one_line(said)}")


def show_changes(before: Mapping[str, str], after: Mapping[str, str]) -> None:
    for name, text in after.items():
        old, new = before.get(name, "").splitlines(), text.splitlines()
        for line in unified_diff(old, new, name, name, n=1, lineterm=""):
            if line.startswith("+++"):
                click.secho(f"  {name}", underline=True)
            elif line.strip() and not line.startswith(("---", "@@")):
                click.secho(f"  {line}", fg={"+": "green", "-": "red"}.get(line[0]))


def _describe(event: Event) -> str:
    if isinstance(event, ToolStarted):
        subject = event.input.get("command") or event.input.get("path")
        return click.style(f"{event.tool}: {subject}", dim=True)
    return one_line(event.text) if isinstance(event, Message) else ""
