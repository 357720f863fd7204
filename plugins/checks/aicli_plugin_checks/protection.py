"""`protect`: files that a job may not change, add to or delete."""

import hashlib
import os
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from aicli_core.api import Host, Job, Refused, name_some, project_of
from aicli_plugin_checks.listing import CACHES, Listing, Scope
from aicli_plugin_checks.wanted import Progress, Wanted

MAX_NAMED = 100
_KEPT_DAYS = 30  # like an unused session


def check_globs(job: Job) -> None:
    for glob in Wanted.by(job).protect:
        try:
            usable = glob.isprintable() and ".." not in glob.split("/")
            usable = usable and any(each.include is not None for each in _spec(job, glob).patterns)
        except ValueError:
            usable = False
        if not usable:
            raise Refused(
                f"protect {glob!r} is no pattern for files inside the job's folder. "
                "Write it as a line of .gitignore, such as tests/ or *.lock."
            )
    if all(glob.startswith("!") for glob in Wanted.by(job).protect):
        raise Refused("protect has only exceptions. Give a pattern without ! before them.")


def check_work_from_pool(job: Job, host: Host) -> None:
    """The record of the originals went with the worker, so the next job would trust a breach."""
    session = host.session(job.request.session_id)
    earlier = (*host.previous_jobs(job), *host.jobs([session.pid] if session else []))
    last = next((it for it in earlier if it.attempts), None)
    if not (last and last.error and (fetched := host.files(last.pid).fetched).exists()):
        return
    scope, folder = _Protected(job, unmatched={}), job.request.folder
    top = project_of(folder)
    paths = (top / it for it in os.fsdecode(fetched.read_bytes()).split("\0")[:-1])
    inside = (it.relative_to(folder) for it in paths if it.is_relative_to(folder))
    counted = (it.as_posix() for it in inside if (CACHES - scope.names).isdisjoint(it.parts))
    if breaches := list(filter(scope.includes, counted)):
        raise Refused(
            f"Job {last.pid} changed protected files on its worker: {name_some(breaches)}. "
            "Start anew, or accept that by a run on its session with !PATH in protect."
        )


def record(job: Job, host: Host, folder: str) -> tuple[str, ...]:
    """Note the protected files as they are now, less an earlier job's breaches. Gives warnings."""
    if not (globs := [glob for glob in Wanted.by(job).protect if not glob.startswith("!")]):
        return ()
    scope = _Protected(job, unmatched={glob: _spec(job, glob) for glob in globs})
    _listing(job, host, folder, scope).record(_earlier_breaches(job, host))
    where = job.request.folder
    return tuple(f"protect {glob!r} matches no file in {where}." for glob in scope.unmatched)


def save_breaches(job: Job, host: Host) -> None:
    """So that a follow-up does not take the files that this job changed for the originals."""
    if not (job.error or _earlier_breaches(job, host)):
        return
    file = _breaches_of(job.session_id or _in_place_of_session(job), host)
    with suppress(OSError):  # it ended before they were recorded
        file.parent.mkdir(mode=0o700, exist_ok=True)
        _as_recorded(job, host).save_changes(new := file.with_suffix(f".{job.pid}"))
        new.replace(file)
        for other in file.parent.iterdir():
            if other.stat().st_mtime < time.time() - _KEPT_DAYS * 86400:
                other.unlink()


def violations(job: Job, host: Host) -> dict[str, str]:
    """The first few protected files that differ, and how."""
    if not Wanted.by(job).protect:
        return {}
    return dict(islice(_as_recorded(job, host).changes(), MAX_NAMED))


def _as_recorded(job: Job, host: Host) -> Listing:
    return _listing(job, host, Progress.of(job).folder, _Protected(job, unmatched={}))


def _listing(job: Job, host: Host, folder: str, scope: Scope) -> Listing:
    overlays = (mount for mount in job.needs.mounts if mount.overlay)
    return Listing(host.files(job.pid).folder / "protected.jsonl", folder, scope, overlays)


def _earlier_breaches(job: Job, host: Host) -> Path | None:
    """Those of its session, or else of the nearest one that this was forked from."""
    last = next((earlier for earlier in host.previous_jobs(job) if earlier.attempts), None)
    if last and (file := _breaches_of(_in_place_of_session(last), host)).exists():
        return file
    session, seen = host.session(job.request.session_id), set()
    while session and session.folder == job.request.folder and session.id not in seen:
        if (file := _breaches_of(session.id, host)).exists():
            return file
        seen.add(session.id)
        session = host.session(session.parent)
    return None


def _in_place_of_session(job: Job) -> str:
    """A job that got no session can still be retried or followed up."""
    return f"job {job.pid} of {job.created}"


def _breaches_of(session_id: str, host: Host) -> Path:
    """Outside any job's folder, as a session outlives its jobs."""
    return host.state_dir / "protected" / f"{hashlib.sha256(session_id.encode()).hexdigest()}.jsonl"


class _Protected:
    """The Scope of the job's globs. Each is taken out of `unmatched` once it matches a file."""

    def __init__(self, job: Job, unmatched: dict[str, GitIgnoreSpec]) -> None:
        globs = Wanted.by(job).protect
        self._spec = _spec(job, *globs)
        self.names = frozenset(name for glob in globs for name in _relative(job, glob).split("/"))
        self.unmatched = unmatched

    def enters(self, folder: str) -> bool:
        return True

    def includes(self, path: str) -> bool:
        if not self._spec.match_file(path):
            return False
        for glob in [glob for glob, spec in self.unmatched.items() if spec.match_file(path)]:
            del self.unmatched[glob]
        return True

    def reads(self, status: os.stat_result) -> bool:
        return True  # times can be put back


def _spec(job: Job, *globs: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(_relative(job, glob) for glob in globs)


def _relative(job: Job, glob: str) -> str:
    """People also write `./tests`, the full path, and on Windows `tests\\unit`."""
    negation = "!" if glob.startswith("!") else ""
    path = glob.removeprefix(negation).replace(os.sep, "/")
    for folder in (".", job.request.folder.replace(os.sep, "/")):
        if path == folder or path.startswith(f"{folder}/"):
            return f"{negation}/{path[len(folder) + 1 :] or '**'}"
    return negation + path
