"""Change the user's folder all at once or not at all, even if this process is killed.

What is about to happen is saved first. Whoever takes the folder's lock next finishes it if it had
reached its end, and takes it back if not.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from aicli_core.api import Refused, Update, replace_file
from aicli_plugin_worktree.family import Applying, Committing, Family, Outcome, Work, remove_folder
from aicli_plugin_worktree.in_place.writers import announce
from aicli_plugin_worktree.landing import files, refs
from aicli_plugin_worktree.landing.replaced import keep_replaced
from aicli_plugin_worktree.relations import NAME


class CommitFailed(Refused):
    """The files merged, but a hook or git refused the commit."""


@contextmanager
def turn(family: Family) -> Iterator[None]:
    """Hold the lock of the family's folder, with nothing left half done there."""
    with family.lock():
        with suppress(FileNotFoundError):
            job = family.host.job(int(family.shared_file("writing").read_bytes()))
            if job and (other := Family.of(job, family.host)) and (work := other.find(job.pid)):
                settle(other, work)
            family.shared_file("writing").unlink()
        yield


def land(
    family: Family,
    work: Work,
    before: str,
    after: str,
    outcome: Outcome | None,
    commit: Callable[[], Committing | None] | None = None,
) -> None:
    """Turn the files of the snapshot `before` into those of `after`. Call it in a `turn`.

    `commit` is called once they are written. It makes commits, but leaves the ref for us to move.
    """
    root, snapshots = Path(work.root), family.snapshots
    changed = snapshots.changed(before, after)
    parents = {parent for path in changed for parent in Path(path).parents}
    new_folders = [str(path) for path in parents if not os.path.isdir(root / path)]
    applying = Applying(f".ai-cli-apply-{os.urandom(4).hex()}", before, after, new_folders, outcome)
    modes = work.modes if work.modes and outcome and outcome.landed else work.base_modes
    replace_file(family.shared_file("writing"), str(work.pid).encode())
    work = family.save(work, applying=applying)
    is_committing = False
    try:
        keep_replaced(family, work, before, changed)
        files.write(snapshots, root, applying, modes)
        is_committing = commit is not None
        if commit and (committing := commit()):
            applying = replace(applying, committing=committing)
            family.save(work, applying=applying)
            refs.move(root, committing)
        family.save(work, applying=replace(applying, done=True))
    except Refused as error:
        if not is_committing:
            raise
        saved = settle(family, family.work(work.pid), even_edited=True)
        note = (
            "\nWhat you or a hook edited in the job's own lines meanwhile was taken back with "
            f"them. The edited files are in {saved}."
        )
        raise CommitFailed(f"{error}{note if saved else ''}") from None
    finally:
        settle(family, family.work(work.pid), even_edited=is_committing)
        family.shared_file("writing").unlink()


def settle(family: Family, work: Work, *, even_edited: bool = False) -> Path | None:
    """Tidy up after `land`, taking it back if it did not reach its end. Safe to repeat.

    Edits made since stay. One in the very lines that were written keeps its whole file as it is,
    or with `even_edited` is taken back too: this then gives the folder in which it was saved.
    """
    if (applying := work.applying) is None:
        return None
    root, committing, saved = Path(work.root), applying.committing, None
    is_done = applying.done or (applying.outcome is None and work.state == "applied")
    if is_done or (committing and refs.leads_to(root, committing.ref, committing.commit)):
        work = _finish(family, work, applying)
    else:
        if committing:
            refs.move_back(root, committing)
        if (root / applying.stage / "old").is_dir():
            saved = _take_back(family, work, applying, even_edited)
    remove_folder(root / applying.stage)
    family.save(work, applying=None)
    return saved


def _finish(family: Family, work: Work, applying: Applying) -> Work:
    root, was_applied = Path(work.root), work.state == "applied"
    if applying.committing:
        refs.update_index(root, applying.committing)
    if applying.outcome:
        commit = applying.committing.commit if applying.committing else None
        work = replace(work, committed_as=commit, **asdict(applying.outcome))
    if work.state == "unapplied":
        _carry_back(family, work)
    else:
        _carry_along(family, work, work)
        if not (work.landed and (was_applied or work.landed.branch)):
            files.withdraw_permissions(root, work)
    changed = family.snapshots.changed(applying.before, applying.after)
    for path in (path for path, status in changed.items() if status == "D"):
        files.remove_empty_parents(root, path)
    if changed:
        announce(family, work.pid, applying)
    show_in_result(family, work.pid, {"state": work.state})
    return work


def _take_back(family: Family, work: Work, applying: Applying, even_edited: bool) -> Path | None:
    root, snapshots, saved = Path(work.root), family.snapshots, None
    try:
        now, entangled = files.carry_edits_back(snapshots, root, applying)
        if even_edited:
            edits = snapshots.changed(now, applying.after)
            saved = keep_replaced(family, work, now, {path: edits[path] for path in entangled})
        files.take_back(snapshots, root, applying, but=() if even_edited else entangled)
    except (OSError, Refused) as error:
        raise Refused(
            f"Job {work.pid} is half applied, and that could not be undone: {error}. Fix that, "
            f"and apply again. Your files as they were are in {root / applying.stage / 'old'}."
        ) from None
    return saved


def _carry_along(family: Family, work: Work, carrier: Work) -> None:
    """Mark as applied the jobs whose changes were part of those of `work`.

    An earlier job that was edited after it passed its result on still has something to apply.
    """
    if work.resolves and (found := family.original_of(work)):
        theirs, original = found
        if original.result == work.resolves.result and original.state == "unapplied":
            _carry_along(theirs, original, carrier)
            _mark_carried(theirs, replace(original, merged_as=carrier.pid), carrier)
    for earlier, passed in family.ancestors(work):
        if earlier.state != "unapplied" and earlier.carried_by != carrier.pid:
            return
        if earlier.result == passed:
            if earlier.resolves:
                _carry_along(family, earlier, carrier)
            _mark_carried(family, earlier, carrier)


def _mark_carried(family: Family, work: Work, carrier: Work) -> None:
    show_in_result(family, work.pid, {"state": "applied"})
    on_branch = carrier.landed if carrier.landed and carrier.landed.branch else None
    landed = on_branch and replace(on_branch, before=work.base, after=work.result or work.base)
    work = replace(work, carried_by=carrier.pid, committed_as=carrier.committed_as)
    family.save(work, state="applied", landed=landed)


def _carry_back(family: Family, carrier: Work) -> None:
    originals = filter(None, map(family.original_of, family.members()))
    for theirs in (family, *(other for other, _ in originals)):
        for work in theirs.members():
            if work.carried_by == carrier.pid:
                show_in_result(theirs, work.pid, {"state": "unapplied"})
                theirs.save(work, state="unapplied", carried_by=None)


def show_in_result(
    family: Family, pid: int, fields: dict[str, Any], hold: bool | None = None
) -> None:
    """Add to the `changes` of a job that has ended."""
    host = family.host
    with host.transaction():
        if (job := host.job(pid)) and job.ended:
            summary = job.result.get("changes", {}) | fields
            settled = fields["state"] != "unapplied" if "state" in fields else None
            host.update(pid, NAME, Update(result={"changes": summary}, hold=hold, settled=settled))
