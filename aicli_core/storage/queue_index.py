"""The queue's columns and tables in the store. No query here reads every queued job.

Conditions repeat those of the partial indexes in `migrations` word for word, so that SQLite uses
them. A trigger there counts down `blockers` and sets `failed_dependency` as jobs end.
"""

from collections.abc import Iterable

from aicli_core.model.jobs import Job
from aicli_core.storage.store import IN_LIST, Store, json_list

_READY = "status = 'queued' AND blockers = 0 AND failed_dependency IS NULL AND stopping = 0"
_DUE = "ended IS NULL AND (status = 'running' OR failed_dependency NOT NULL OR stopping = 1)"


class QueueIndex:
    def __init__(self, store: Store) -> None:
        self._store = store

    def enqueue(self, job: Job, holder: int) -> None:
        """Record what a job that has just been added waits for, and who holds it."""
        statuses = self._store.statuses(job.waits_for)
        awaited = [pid for pid, status in statuses.items() if status in ("queued", "running")]
        for pid in awaited:
            row = (pid, job.pid, pid in job.request.after)
            self._store.execute("INSERT INTO waits VALUES (?, ?, ?)", *row)
        failed = next((pid for pid in job.request.after if statuses[pid] == "failed"), None)
        statement = "UPDATE jobs SET holder = ?, blockers = ?, failed_dependency = ? WHERE pid = ?"
        self._store.execute(statement, holder, len(awaited), failed, job.pid)

    def first_ready(self, least_depth: int) -> tuple[int, int] | None:
        """The pid and depth of the oldest job that lacks only a slot, at the first such depth."""
        query = f"SELECT pid, depth FROM jobs WHERE {_READY} AND depth >= ? ORDER BY depth, pid"
        return next(iter(self._store.execute(f"{query} LIMIT 1", least_depth).fetchall()), None)

    def slots_in_use(self, depth: int) -> int:
        query = "SELECT count(*) FROM jobs WHERE status = 'running' AND depth = ?"
        return int(self._store.value(query, depth))

    def has_room(self, new_pid: int, most: int) -> bool:
        oldest = self._store.value("SELECT min(pid) FROM jobs WHERE status = 'queued'") or new_pid
        if new_pid - oldest < most:  # pids only rise, so there cannot be more than this
            return True
        return int(self._store.value("SELECT count(*) FROM jobs WHERE status = 'queued'")) < most

    def writers_of(self, session_id: str) -> list[int]:
        """The jobs that are adding to a session, or will."""
        query = "SELECT pid FROM jobs WHERE ended IS NULL AND continues = ?"
        running = self._store.select_jobs("status = 'running'")
        began_it = (job.pid for job in running if job.session_id == session_id)
        return sorted({*self._store.column(query, session_id), *began_it})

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

    def due(self, holder: int) -> list[int]:
        """The holder's jobs that have been admitted, and those that will never start."""
        query = f"SELECT pid FROM jobs INDEXED BY due_jobs WHERE {_DUE} AND holder = ? ORDER BY pid"
        return self._store.column(query, holder)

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
