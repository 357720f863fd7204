"""Diff, apply, undo and discard, for interactive programs."""

from functools import partial
from typing import get_args

from aicli_core.api import ActionReport, Client, Job, JobAction, JobView, Page, StyledLine
from aicli_plugin_worktree import Action, changes
from aicli_plugin_worktree.landing.styling import outcome_in_words, styled_diff

MAX_SHOWN_CHARS = 2 << 20


def job_controls() -> list[JobView | JobAction]:
    apply, undo, discard = (partial(_decide, action) for action in get_args(Action)[1:])
    return [
        JobView("diff", "d", _diff),
        JobAction("apply", "a", apply, "Apply the changes of job {job} to {folder}?"),
        JobAction("undo", "u", undo, "Take the changes of job {job} back out of {folder}?"),
        JobAction("discard", "x", discard, "Discard the changes of job {job}?"),
    ]


def _diff(client: Client, job: Job) -> Page:
    reply = changes(client, job.pid)
    lines = list(styled_diff(reply["diff"][:MAX_SHOWN_CHARS])) or [StyledLine("No changes.", "dim")]
    if len(reply["diff"]) > MAX_SHOWN_CHARS:
        advice = f"Only the start is shown. For all of it: ai-cli diff {job.pid}"
        lines.append(StyledLine(advice, "dim"))
    return Page(f"diff, {reply['state']}", lines)


def _decide(action: Action, client: Client, job: Job) -> ActionReport:
    reply = changes(client, job.pid, action)
    return ActionReport(outcome_in_words(reply), tuple(reply.get("warnings", ())))
