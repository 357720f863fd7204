"""Diff, apply and discard, for interactive programs."""

from functools import partial

from aicli_core.api import ActionReport, Client, Job, JobAction, JobView, Page, StyledLine
from aicli_plugin_worktree import Action, changes
from aicli_plugin_worktree.landing.styling import styled_diff

MAX_SHOWN_CHARS = 2 << 20


def job_controls() -> list[JobView | JobAction]:
    apply, discard = partial(_decide, "apply"), partial(_decide, "discard")
    return [
        JobView("diff", "d", _diff),
        JobAction("apply", "a", apply, "Apply the changes of job {job} to {folder}?"),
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
    return ActionReport(reply.get("message", reply["state"]), tuple(reply.get("warnings", ())))
