"""Show the plans, ask, act and report."""

import json
import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from aicli_core.api import Host, Refused, emit, plain
from aicli_plugin_setup.access import settle_access
from aicli_plugin_setup.clients import CLIENTS
from aicli_plugin_setup.plan import Plan, edits, make_plan
from aicli_plugin_setup.server import NAME, Server

Report = dict[str, dict[str, Any]]


def set_up(clients: tuple[str, ...], yes: bool, remove: bool, as_json: bool) -> None:
    report: Report = {}
    plans = list(_plans(clients, remove, report))
    if not (report or remove):
        raise Refused(f"No MCP client was found. Install one of: {', '.join(CLIENTS)}.")
    if plans:
        click.echo("\n".join(map(_describe, plans)), err=True)
        if not yes:
            _confirm()
    for plan in plans:
        with _reporting(report, plan.client.name):
            plan.carry_out()
            if plan.new and plan.client.note:
                report[plan.client.name]["note"] = plan.client.note
    if not remove:
        settle_access(Host(), may_ask=not yes)
    emit({"clients": report}, as_json, lambda reply: _summarise(report))
    if any("error" in row for row in report.values()):
        raise click.exceptions.Exit(1)


def _plans(named: tuple[str, ...], remove: bool, report: Report) -> Iterator[Plan]:
    host = Host()
    server = None if remove else Server.here(host)
    for name in dict.fromkeys(named or CLIENTS):
        with _reporting(report, name):
            if plan := make_plan(CLIENTS[name], server, host):
                report[name] = {"status": plan.action, "file": str(plan.file)}
                if plan.action != "unchanged":
                    yield plan
            elif named:
                raise Refused(f"{name} was not found. Install it and start it once.")


@contextmanager
def _reporting(report: Report, name: str) -> Iterator[None]:
    """Record a client's failure in the report, so that the others go on."""
    try:
        yield
    except (Refused, OSError) as error:
        fix = ". Check the permissions there." if isinstance(error, OSError) else ""
        report[name] = {**report.get(name, {}), "status": "failed", "error": f"{error}{fix}"}


def _describe(plan: Plan) -> str:
    lines = []
    if plan.command:
        lines.append(f"run {plan.client.name} {shlex.join(plan.command[:2])}")
    if plan.new is not None:
        # Old values are never shown: they may be keys.
        for path, value in edits(plan.old or {}, plan.new, (NAME,)):
            lines += _edit_lines(".".join(path), value)
    elif plan.old is not None:
        lines.append(f"remove the server {NAME}")
    for key, value in plan.general.items():
        lines += _edit_lines(key, value)
    body = "".join(f"\n  {line}" for line in lines)
    return click.style(plan.client.name, bold=True) + plain(f"  {plan.file}{body}\n")


def _edit_lines(key: str, value: object) -> list[str]:
    if value is None:
        return [f"remove {key}"]
    if isinstance(value, dict):
        return [line for name, item in value.items() for line in _edit_lines(f"{key}.{name}", item)]
    line = f"set {key} = {json.dumps(value, ensure_ascii=False)}"
    width = shutil.get_terminal_size().columns - 2
    return textwrap.wrap(
        line, width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def _confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise Refused("Nothing was changed, as there is no terminal to ask on. Add --yes.")
    if not click.confirm("Make these changes?", default=True, err=True):
        raise Refused("Nothing was changed.")


def _summarise(report: Report) -> None:
    for name, row in report.items():
        click.echo(plain(f"{name:15} {row['status']:10} {row.get('error', '')}".rstrip()))
    if not report:
        click.echo("No MCP client was found.")
    elif any(row["status"] not in ("unchanged", "failed") for row in report.values()):
        click.echo("Restart any of these clients that is running.")
    for row in report.values():
        if "note" in row:
            click.echo(f"\n{row['note']}")
