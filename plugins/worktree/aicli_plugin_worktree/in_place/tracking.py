"""The stages of a job that works in place. Trouble here never fails the job."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import Command, Host, Job, Refused, Update, name_some
from aicli_plugin_worktree.check_output import about_output, checks_begin, without_output
from aicli_plugin_worktree.family import Family, Landed, Work, remove_folder
from aicli_plugin_worktree.in_place import overwrites, writers
from aicli_plugin_worktree.in_place.baseline import Baseline
from aicli_plugin_worktree.landing.journal import turn
from aicli_plugin_worktree.relations import (
    NAME,
    checkout_written_by,
    has_trusted_folder,
    worktree_folders,
)
from aicli_plugin_worktree.snapshots.modes import Modes, umask_in
from aicli_plugin_worktree.snapshots.repository import (
    MAX_UNTRACKED_FILE_MB,
    MAX_UNTRACKED_MB,
    Repository,
)
from aicli_plugin_worktree.snapshots.store import Snapshots
from aicli_plugin_worktree.snapshots.untrusted import check_objects, git_dirs


def begin(job: Job, host: Host) -> Update | None:
    """None if another job is writing there, so that this one had better work in a copy."""
    if (root := checkout_written_by(job)) is None:
        return Update(note={})
    repository = Repository(root)
    family, is_crowded = Family.in_place(host, repository.key, job.pid), False
    try:
        with turn(family):
            is_crowded = _must_give_way(job, family)
            writers.enter(family, job)
            if is_crowded and Path(job.request.folder) == root:
                return None
            is_in_git = _take_baseline(family, job, repository)
            if is_in_git and not is_crowded:
                return Update(note={"in_place": family.key})
            remove_folder(family.folder)
            if not is_in_git:
                writers.leave(family, job)
            return None if is_in_git else Update(note={})
    except (Refused, OSError) as trouble:
        remove_folder(family.folder)
        return None if is_crowded else _untracked(trouble)


def _must_give_way(job: Job, family: Family) -> bool:
    if job.request.access != "workspace" or NAME in job.request.options:
        return False
    return any(other.pid not in (job.pid, *job.ancestors) for other in writers.writers(family))


def _take_baseline(family: Family, job: Job, repository: Repository) -> bool:
    """False if git ignores the job's folder, which is then as good as outside git."""
    root, host = repository.root, family.host
    subfolder = Path(job.request.folder).relative_to(root)
    folders = (folder.resolve() for folder in (host.state_dir, *worktree_folders(host)))
    ours = [f"{it.relative_to(root).as_posix()}/" for it in folders if root in it.parents]
    family.folder.mkdir(mode=0o700)
    work = Work(pid=job.pid, root=str(root), tree="", base="", has_tree=False, in_place=True)
    if not has_trusted_folder(job, host):
        outer = Family.around(job.request.folder, host)
        work = replace(work, is_trusted=False, lenders=outer[1].lenders if outer else ())
        check_objects(git_dirs(root).shared, work.lenders)
    scope, umask = repository.untracked_scope(subfolder), umask_in(family.folder)
    is_shared = bool(job.ancestors) or any(it.pid != job.pid for it in writers.writers(family))
    baseline = Baseline.take(
        family.folder / "baseline", root, scope, ours, umask, is_shared=is_shared
    )
    if baseline.ignores(f"{subfolder.as_posix()}/"):
        return False
    checkout = baseline.checkout
    family.snapshots.create(checkout.object_format)
    repository.git_dir = Path(checkout.common_dir)
    identity = {"root_inode": root.stat().st_ino, "git_stamp": repository.stamp}
    family.save(work, head=checkout.head, base_modes=baseline.record.modes, **identity)
    return True


def before_command(command: Command, job: Job, host: Host) -> None:
    """Files that checks make, such as reports, are told from the agent's here."""
    family, is_check = Family.of(job, host), command.purpose != "agent"
    assert family
    with suppress(Refused, OSError):
        if is_check != bool(family.work(job.pid).checking):
            with turn(family):
                work = family.save(before := family.work(job.pid), checking=None)
                now, _ = look(family, before)
                begun = checks_begin(family, command.purpose, now.base, now.result or now.base)
                family.save(work, output=now.output, checking=begun if is_check else None)


def finish(job: Job, host: Host) -> Update:
    family = Family.of(job, host)
    assert family
    try:
        with turn(family):
            writers.leave(family, job)
            work, warnings = family.work(job.pid), tuple[str, ...]()
            if work.result is None:  # or an earlier supervisor got this far
                restored = overwrites.restore(family, work)
                work, warnings = look(family, work)
                warnings += restored
                family.save(work, checking=None)
            summary = family.snapshots.summary(work.base, work.result or work.base)
    except (Refused, OSError) as trouble:
        return _untracked(trouble)
    finally:
        remove_folder(family.folder / "baseline")
    state = {"state": "applied"} if summary["files"] else {}
    return Update(result={"changes": summary | state}, warnings=warnings)


def look(family: Family, work: Work) -> tuple[Work, tuple[str, ...]]:
    """The job's record if it ended now, and warnings. Hold the lock."""
    baseline, arrivals = Baseline(family.folder / "baseline"), writers.arrivals(family)
    arrived = {p for it in arrivals for p in family.snapshots.changed(it.before, it.after)}
    found = baseline.difference(arrived)
    paths = [p for p in found.before if p in arrived or found.before[p] != found.after[p]]
    users = (Path(checkout.common_dir, "objects") for checkout in baseline.record.checkouts)
    store = baseline.snapshots.reading(*users, family.snapshots.git_dir / "objects")
    base, result = (store.tree_of({p: side[p] for p in paths}) for side in found[:2])
    mixed: list[str] = []
    if arrivals:
        base, result, mixed = _without(store, base, result, arrivals)
    if paths:
        store.send(family.snapshots, base, result)
    work, own = without_output(family, work, base, result)
    if own != result:
        base, result = family.snapshots.narrowed(base, own)
    limits = f"over {MAX_UNTRACKED_FILE_MB} MB, or past {MAX_UNTRACKED_MB} MB in all"
    kinds = {
        f"New repositories, and files that are unreadable, {limits}, are not in changes": (
            found.left_out
        ),
        "Its changes could not be told from what other jobs applied meanwhile in": mixed,
    }
    work = replace(
        work,
        state="applied",
        base=base,
        result=result,
        files=result,
        modes=Modes.of(found.modes, work.base_modes.umask),
        landed=Landed(base, result, work.head),
    )
    warnings = (f"{kind}: {name_some(names, 20)}." for kind, names in kinds.items() if names)
    return work, (*warnings, *about_output(work))


def _without(
    store: Snapshots, base: str, result: str, arrivals: list[writers.Arrival]
) -> tuple[str, str, list[str]]:
    """Add what arrived to `base`. Where the job had changed those lines, take it from `result`."""
    rest, mixed = [], []
    for arrival in arrivals:
        base, conflicts = store.merge_files(arrival.before, base, arrival.after)
        rest.append((arrival, conflicts))
    for arrival, paths in reversed(rest):
        if paths:
            result, conflicts = store.merge_files(arrival.after, result, arrival.before, paths)
            mixed += conflicts
    return *store.narrowed(base, result), sorted(set(mixed))


def _untracked(trouble: Exception) -> Update:
    return Update(note={}, warnings=(f"This job has no changes, diff or undo: {trouble}",))
