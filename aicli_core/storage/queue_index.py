"""The queue's columns and tables in the store. No step reads every queued job's record.

Conditions repeat those of the partial indexes in `migrations` word for word, so that SQLite uses
them. A trigger there counts down `blockers` and sets `failed_dependency` as jobs end.
"""

from collections.abc import Iterable

from msgspec import Struct

from aicli_core.model.jobs import Job
from aicli_core.storage.store import IN_LIST, Store, json_list

_READY = "status = 'queued' AND blockers = 0 AND failed_dependency IS NULL AND stopping = 0"
_DUE = "resumes NOT NULL AND ended IS NULL AND holder = ? AND resumes <= ?"
_DOOMED = "status = 'queued' AND (failed_dependency NOT NULL OR stopping = 1)"


class Ready(Struct, frozen=True):
    pid: int
    lane: int


class QueueIndex:
    def __init__(self, store: Store) -> None:
        self._store = store

    def enqueue(self, job: Job, holder: int) -> None:
        """Add a job to the store, with what it waits for and who holds it."""
        self._store.add(job, holder)
        if not job.waits_for:
            return
        statuses = self._store.statuses(job.waits_for)
        self.block(job, [pid for pid in statuses if statuses[pid] in ("queued", "running")])
        if failed := next((pid for pid in job.request.after if statuses[pid] == "failed"), None):
            self.doom(job.pid, failed)

    def requeue(self, job: Job, holder: int) -> None:
        """It stays its session's writer, so that a follow-up waits for it."""
        self._store.execute(
            "UPDATE jobs SET holder = ?, blockers = 1, resumes = ?, "
            "continues = coalesce(?, continues) WHERE pid = ?",
            *(holder, job.resumes_at, job.session_id, job.pid),
        )

    def has_due(self, holder: int, now: float) -> bool:
        return bool(self._store.value(f"SELECT 1 FROM jobs WHERE {_DUE} LIMIT 1", holder, now))

    def unblock_due(self, holder: int, now: float) -> None:
        statement = f"UPDATE jobs SET blockers = 0, resumes = NULL WHERE {_DUE}"
        self._store.execute(statement, holder, now)

    def doom(self, pid: int, failed: int) -> None:
        """The job will never start, as this other one failed."""
        self._store.execute("UPDATE jobs SET failed_dependency = ? WHERE pid = ?", failed, pid)

    def block(self, job: Job, awaited: list[int]) -> None:
        """Have a job that waits for nothing wait for these unfinished ones."""
        for pid in awaited:
            row = (pid, job.pid, pid in job.request.after)
            self._store.execute("INSERT INTO waits VALUES (?, ?, ?)", *row)
        self._store.execute("UPDATE jobs SET blockers = ? WHERE pid = ?", len(awaited), job.pid)

    def first_ready(self, least_lane: int) -> Ready | None:
        """The oldest job that lacks only a slot, in the first lane that has one."""
        query = f"SELECT pid, depth FROM jobs WHERE {_READY} AND depth >= ? ORDER BY depth, pid"
        rows = self._store.execute(f"{query} LIMIT 1", least_lane).fetchall()
        return Ready(*rows[0]) if rows else None

    def slots_in_use(self, lane: int) -> int:
        query = "SELECT count(*) FROM jobs WHERE status = 'running' AND depth = ?"
        return int(self._store.value(query, lane))

    def has_room(self, new_pid: int, most: int) -> bool:
        oldest = self._store.value("SELECT min(pid) FROM jobs WHERE status = 'queued'") or new_pid
        if new_pid - oldest < most:  # pids only rise, so there cannot be more than this
            return True
        return self.length() < most

    def length(self) -> int:
        return int(self._store.value("SELECT count(*) FROM jobs WHERE status = 'queued'"))

    def writers_of(self, session_id: str, before: int) -> list[int]:
        """Of the older jobs that add to a session: those that are running, and the last of all.

        The last one waits for the one before it, and so on.
        """
        query = "SELECT max(pid) FROM jobs WHERE ended IS NULL AND continues = ? AND pid < ?"
        writers = {self._store.value(query, session_id, before)} - {None}
        for job in self._store.select_jobs("status = 'running'"):
            continues = job.request.session_id if job.continues_in_place else None
            if session_id in (job.session_id, continues) and job.pid < before:
                writers.add(job.pid)
        return sorted(writers)

    def held_up_by(self, pids: Iterable[int]) -> set[int]:
        """Those of these jobs that are unfinished, and all that wait for them, directly or not."""
        query = f"""
            WITH RECURSIVE held_up (pid) AS (
                SELECT pid FROM jobs WHERE pid {IN_LIST} AND ended IS NULL
                UNION SELECT waits.pid FROM held_up JOIN waits ON awaited = held_up.pid
                JOIN jobs ON jobs.pid = waits.pid AND ended IS NULL
            ) SELECT pid FROM held_up"""
        return set(self._store.column(query, json_list(pids)))

    def failed_dependency(self, pid: int) -> int | None:
        failed: int | None = self._store.value(
            "SELECT failed_dependency FROM jobs WHERE pid = ?", pid
        )
        return failed

    def holder_of(self, pid: int) -> int | None:
        """None once the job has a supervisor, or has ended."""
        query = "SELECT holder FROM jobs WHERE pid = ? AND ended IS NULL"
        holder: int | None = self._store.value(query, pid)
        return holder

    def holders_of(self, pids: Iterable[int]) -> dict[int, int | None]:
        """For those of these jobs that are unfinished."""
        query = f"SELECT pid, holder FROM jobs WHERE pid {IN_LIST} AND ended IS NULL"
        return dict(self._store.execute(query, json_list(pids)))

    def held_by(self, holder: int | None, limit: int = -1) -> list[int]:
        """Oldest first. With None, the unfinished jobs that have been given to supervisors."""
        query = "SELECT pid FROM jobs WHERE ended IS NULL AND holder IS ? ORDER BY pid LIMIT ?"
        return self._store.column(query, holder, limit)

    def admitted(self, holder: int) -> list[int]:
        """The holder's jobs that have a slot, and no supervisor yet."""
        query = (
            "SELECT pid FROM jobs INDEXED BY running_jobs WHERE status = 'running' AND holder = ?"
        )
        return self._store.column(f"{query} ORDER BY pid", holder)

    def never_starting(self, holder: int, limit: int) -> list[int]:
        """Its jobs that were killed or whose dependency failed. If it was closed, all of them."""
        if self._store.value("SELECT environment IS NULL FROM holders WHERE id = ?", holder):
            return self.held_by(holder, limit)
        query = f"SELECT pid FROM jobs INDEXED BY doomed_jobs WHERE {_DOOMED} AND holder = ?"
        return self._store.column(f"{query} ORDER BY pid LIMIT ?", holder, limit)

    def hand_over(self, pid: int) -> None:
        self._store.execute("UPDATE jobs SET holder = NULL WHERE pid = ?", pid)

    def holders(self) -> list[int]:
        return self._store.column("SELECT id FROM holders")

    def holder_with(self, environment: str) -> int | None:
        query = "SELECT id FROM holders WHERE environment = ?"
        holder: int | None = self._store.value(query, environment)
        return holder

    def add_holder(self, holder: int, environment: str) -> None:
        self._store.execute("INSERT INTO holders VALUES (?, ?)", holder, environment)

    def close_holder(self, holder: int) -> None:
        """It keeps the jobs that it has, and is given no more."""
        self._store.execute("UPDATE holders SET environment = NULL WHERE id = ?", holder)

    def remove_holder(self, holder: int) -> None:
        self._store.execute("DELETE FROM holders WHERE id = ?", holder)
