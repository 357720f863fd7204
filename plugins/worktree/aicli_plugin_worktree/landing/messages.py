"""The commits that an agent made, and a message for the work that it did not commit."""

import re
import textwrap
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import Host, Job, Message, Refused, ToolStarted, clip, plain
from aicli_plugin_worktree.copies.copy import Copy
from aicli_plugin_worktree.family import Changes, Commit, Family, Work
from aicli_plugin_worktree.snapshots.git import ABSENT, Git

MAX_COMMITS = 100
MAX_SUBJECT_CHARS = 72
MAX_BODY_CHARS = 4000


def with_commits(family: Family, work: Work, changes: Changes) -> Work:
    """Save the agent's commits, so that they outlast its copy. Without them there is just one."""
    if (
        work.has_tree
        and work.state == "unapplied"
        and not work.resolves
        and Path(work.tree).is_dir()
    ):
        with suppress(Refused):
            return family.save(work, commits=_read_commits(family, work, changes))
    return work


def _read_commits(family: Family, work: Work, changes: Changes) -> tuple[Commit, ...]:
    git = Copy(family, work).traces.git
    if (head := git.commit_id("HEAD")) is None or not work.filled:
        return ()
    first = work.filled.head
    for earlier, _ in family.ancestors(work):
        if earlier.state != "unapplied" or not earlier.filled:
            break
        first = git.commit_id(earlier.filled.head) or first
    if head == first or (first and git.text("rev-list", "-1", first, f"^{head}")):
        return ()  # it made none, or left the line that it began on
    options = ("--first-parent", "--no-show-signature", "--format=%H%n%B", "--encoding=UTF-8")
    entries = git.fields("log", *options, f"-{MAX_COMMITS + 1}", head, *[f"^{first}"] * bool(first))
    if len(entries) > MAX_COMMITS:
        return ()
    wanted, start = family.snapshots.changed(changes.base, changes.result), first or _no_files(git)
    commits, reached = [], dict[str, str]()
    for entry in reversed(entries):
        commit, _, message = entry.partition("\n")
        edits = git.versions(start, commit).items()
        new = {path: v for path, (_, v) in edits if path in wanted and not v.startswith("160000")}
        reached, start = reached | new, commit
        commits.append(Commit(plain(message), reached))
    blobs = {v.split()[1] for commit in commits for v in commit.files.values() if v != ABSENT}
    # Unpacking works out each id anew, so a forged object cannot pass for another.
    pack = git.run("pack-objects", "--quiet", "--stdout", stdin="".join(f"{b}\n" for b in blobs))
    family.snapshots.git.run("unpack-objects", "-q", stdin=pack)
    return tuple(commits)


def _no_files(git: Git) -> str:
    return git.text("hash-object", "-t", "tree", "--stdin")


def message_from_answer(host: Host, pid: int) -> str:
    """The answer's first sentence that says something, then the answer. Failing that, the task."""
    job = host.job(pid)
    answer = plain(_first_answer(host, job)).strip() if job else ""
    task = plain(job.request.name or host.prompt(job)[:MAX_BODY_CHARS]) if job else ""
    sentences = [] if answer.startswith(("{", "[", "```")) else _sentences(answer)
    telling = (sentence for sentence in sentences if len(sentence) > 10)
    subject = next(telling, None) or next(iter(_sentences(task)), f"Apply job {pid}")
    is_all = sentences == [subject] and len(subject) <= MAX_SUBJECT_CHARS
    if len(subject) > MAX_SUBJECT_CHARS:
        subject = textwrap.wrap(subject, MAX_SUBJECT_CHARS - 3)[0] + "..."
    body = clip(answer, MAX_BODY_CHARS) if sentences and not is_all else ""
    return f"{subject}\n\n{body}".strip() + "\n"


def _first_answer(host: Host, job: Job) -> str:
    """A repair's answer tells only of the repair."""
    good = (at for at, attempt in enumerate(job.attempts, 1) if not attempt.error)
    attempts = job.attempts[: next(good, None)]
    job = replace(job, attempts=attempts)
    return _closing_words(host, job) or host.answer(job, 2 * MAX_BODY_CHARS)


def _closing_words(host: Host, job: Job) -> str:
    """What follows the last tool call. Some agents' answers begin with "I'll read the file"."""
    text, end = "", job.attempts[-1].ended if job.attempts else None
    for event, _ in host.events(job):
        if end is None or event.at > end:
            break
        if isinstance(event, ToolStarted):
            text = ""
        elif isinstance(event, Message) and len(text) < 2 * MAX_BODY_CHARS:
            text += event.text if event.continues else f"\n\n{event.text}"
    return text.strip()


def _sentences(text: str) -> list[str]:
    parts = re.split(r"\n|(?<=[.!?])\s", text.replace("**", "").replace("`", ""))
    return [sentence for part in parts if (sentence := part.strip("#*->.: \t"))]
