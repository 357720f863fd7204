"""`ai-cli diff`, `apply`, `undo` and `discard`."""

import sys
from typing import Any

import click

from aicli_core.api import Client, emit, job_argument, json_option
from aicli_plugin_worktree import changes, patch
from aicli_plugin_worktree.landing.styling import outcome_in_words, styled_diff

# Shown rather than dropped: whoever reviews a diff should see that they are in it.
_CONTROLS = [*range(9), *range(10, 32), *range(127, 160)]
_REORDERING = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_VISIBLE = {code: ascii(chr(code))[1:-1] for code in _CONTROLS + _REORDERING}


def register_commands() -> list[click.Command]:
    return [diff, apply, undo, discard]


@click.command(params=[job_argument(), json_option()], epilog="\b\nExample:\n  ai-cli diff 5000001")
@click.option("--patch", "as_patch", is_flag=True, help="Print an exact patch, for `git apply`.")
def diff(job: str, as_patch: bool, as_json: bool) -> None:
    """Show what a job has changed, also while it runs."""
    if as_patch and not sys.stdout.isatty():
        click.echo(patch(Client(), job), nl=False)
    else:
        emit(changes(Client(), job), as_json, _show_diff)


@click.command(
    params=[job_argument(several=True), json_option()],
    epilog="\b\nExample:\n  ai-cli apply 5000001 5000002 --commit",
)
@click.option("--commit", is_flag=True, help="Also commit each job, as you and with your hooks.")
@click.option("--branch", metavar="NAME", help="Commit to this branch, and leave the folder alone.")
@click.option("--resolve", is_flag=True, help="Have agents resolve conflicts, and verify again.")
@click.option("--force", is_flag=True, help="Go on despite a failed verify, or another doubt.")
def apply(jobs: tuple[str, ...], as_json: bool, **how: Any) -> None:
    """Merge jobs' changes into their folder, in order: all of a job's, or none."""
    replies = changes(client := Client(), action="apply", pids=jobs, **how)
    if how["resolve"]:
        for warning in replies.get("warnings", ()):
            click.secho(f"Warning: {warning}", fg="yellow", err=True)
        sys.exit(_follow_queue(client, replies["pids"], as_json))
    is_one = len(jobs) == 1 and "batch" not in replies[0]
    emit(replies[0] if is_one else replies, as_json, lambda _: _show_outcomes(*replies))


@click.command(params=[job_argument(), json_option()], epilog="\b\nExample:\n  ai-cli undo 5000001")
def undo(job: str, as_json: bool) -> None:
    """Take a job's changes back out of the folder, keeping later edits."""
    emit(changes(Client(), job, "undo"), as_json, _show_outcomes)


@click.command(
    params=[job_argument(), json_option()], epilog="\b\nExample:\n  ai-cli discard 5000001"
)
def discard(job: str, as_json: bool) -> None:
    """Give up a worktree job's changes, and remove its worktree."""
    reply = changes(Client(), job, "discard")
    emit(reply, as_json, lambda _: _show_outcomes(*reply if isinstance(reply, list) else [reply]))


def _follow_queue(client: Client, pids: list[int], as_json: bool) -> int:
    """Gives the exit code. A person sees each step as it ends, and a program all at the end."""
    results, is_live = [], sys.stdout.isatty() and not as_json
    try:
        for pid in pids:
            if is_live:
                click.secho(f"Job {pid}: {client.find(pid).request.name} ...", dim=True)
            results += client.wait([pid], timeout=0)
            if is_live:
                _show_step(dict(results[-1]))
    except KeyboardInterrupt:
        way_back = f"ai-cli wait {' '.join(map(str, pids))}"
        click.echo(f"\nStopped waiting; the merge goes on. To follow it: {way_back}", err=True)
        return 130
    if not is_live:
        emit(results, as_json)
    elif not pids:
        click.echo("Nothing is left to merge.")
    return int(any(result["status"] != "completed" for result in results))


def _show_step(result: dict[str, Any]) -> None:
    if error := result.get("error"):
        click.secho(f"Job {result['pid']}: {error['message'].translate(_VISIBLE)}", fg="red")
    else:
        _show_outcomes({"state": "applied"} | result | result.get("changes", {}))


def _show_diff(reply: dict[str, Any]) -> None:
    if not reply["diff"]:
        click.echo(f"Job {reply['pid']} has no changes.")
    for line in styled_diff(reply["diff"]):
        is_bold = line.style == "bold"
        colour = None if is_bold else line.style or None
        click.secho(line.text.translate(_VISIBLE), fg=colour, bold=is_bold)


def _show_outcomes(*replies: dict[str, Any]) -> None:
    for reply in replies:
        click.echo(f"Job {reply['pid']}: {outcome_in_words(reply).translate(_VISIBLE)}")
        if "message" not in reply and (summary := reply.get("changes") or reply.get("undone")):
            for path in summary["files"]:
                click.echo(f"  {path.translate(_VISIBLE)}")
            count = len(summary["files"]) + summary.get("moreFiles", 0)
            click.echo(f"{count} file(s), +{summary['insertions']} -{summary['deletions']}")
        if folder := reply.get("replaced"):
            click.echo(f"Your uncommitted files as they were: {folder.translate(_VISIBLE)}")
        for commit in reply.get("commits", ()):
            where = f" in {commit['submodule']}:" if "submodule" in commit else ""
            click.echo(f"Commit {commit['id'][:12]}{where} {commit['subject']}".translate(_VISIBLE))
        for warning in reply.get("warnings", ()):
            click.secho(f"Warning: {warning.translate(_VISIBLE)}", fg="yellow")
