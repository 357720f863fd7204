"""The records in the store: jobs, sessions, and the data that plugins share."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from aicli_core.model.errors import Failure, Refused
from aicli_core.model.jobs import DamagedJob, Job, Request, Session, Status, Target
from aicli_core.model.json_lines import to_json
from aicli_core.storage.database import Database

FIRST_PID = 5_000_001  # above every pid that Linux or macOS can give
SESSION_LIFETIME_SEC = 30 * 86400

IN_LIST = "IN (SELECT value FROM json_each(?))"  # takes `json_list`, of any length
_IN_LINE = "(pid = ?1 OR first = ?1)"
_JOBS_AT_ONCE = 200
_DAMAGE = (msgspec.DecodeError, UnicodeDecodeError)


class Store(Database):
    def select_jobs(self, condition: str, *values: object) -> list[Job]:
        query = f"SELECT pid, status, ended, CAST(record AS BLOB) FROM jobs WHERE {condition}"
        return [_decode_job(*row) for row in self.execute(query, *values)]

    def next_pid(self) -> int:
        used = self.value("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'")
        return int(used) + 1 if used else FIRST_PID

    def add(self, job: Job, holder: int | None = None) -> None:
        request = job.request
        continues = request.session_id if job.continues_in_place else None
        if job.first:
            self.execute(f"UPDATE jobs SET superseded = 1 WHERE {_IN_LINE}", job.first)
        self.execute(
            "INSERT INTO jobs (pid, status, name, folder, depth, continues, holder, batch, first, "
            "record) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(job.pid, job.status, request.name, request.folder, job.lane, continues, holder),
            *(job.batch and job.batch.pid, job.first, msgspec.json.encode(job)),
        )

    def save(self, job: Job) -> None:
        statement = "UPDATE jobs SET status = ?, ended = ?, record = ? WHERE pid = ?"
        self.execute(statement, job.status, job.ended, to_json(job), job.pid)

    def remove(self, pids: Iterable[int]) -> None:
        self.execute(f"DELETE FROM jobs WHERE pid {IN_LIST}", json_list(pids))

    def job(self, pid: int) -> Job | None:
        return next(iter(self.jobs([pid])), None)

    def jobs(self, pids: Iterable[int]) -> list[Job]:
        return self.select_jobs(f"pid {IN_LIST}", json_list(pids))

    def unfinished(self, most_queued: int | None = None) -> list[Job]:
        """Oldest first: every running job, and the newest queued ones."""
        queued = "SELECT pid FROM jobs WHERE status = 'queued' ORDER BY pid DESC LIMIT ?"
        running = "SELECT pid FROM jobs WHERE status = 'running'"
        condition = f"pid IN (SELECT pid FROM ({queued}) UNION ALL {running}) ORDER BY pid"
        return self.select_jobs(condition, -1 if most_queued is None else most_queued)

    def unfinished_among(self, pids: Iterable[int]) -> set[int]:
        query = f"SELECT pid FROM jobs WHERE pid {IN_LIST} AND ended IS NULL"
        return set(self.column(query, json_list(pids)))

    def statuses(self, pids: Iterable[int]) -> dict[int, str]:
        return dict(
            self.execute(f"SELECT pid, status FROM jobs WHERE pid {IN_LIST}", json_list(pids))
        )

    def ended_before(self, moment: float) -> list[Job]:
        return self.select_jobs("ended <= ? ORDER BY pid", moment)

    def listing(
        self, status: str | None, folder: str | None, limit: int, *, lone: bool = False
    ) -> list[Job]:
        """Running jobs, then queued ones, then the rest. Within each, the newest first.

        `lone` leaves out those of batches.
        """
        wanted = "status = coalesce(?, status) AND folder = coalesce(?, folder)"
        wanted += " AND batch IS NULL" if lone else ""
        jobs: dict[int, Job] = {}  # by pid, as one may move on between two queries
        for group in ("status = 'running'", "status = 'queued'", "ended NOT NULL"):
            # The subquery lets SQLite find the few running jobs by their index, and then sort.
            source = f"pid IN (SELECT pid FROM jobs WHERE {group})" if "running" in group else group
            condition = f"{source} AND {wanted} ORDER BY pid DESC LIMIT ?"
            for job in self.select_jobs(condition, status, folder, limit - len(jobs)):
                jobs.setdefault(job.pid, job)
        return list(jobs.values())

    def mentions(self, text: str) -> bool:
        """Whether any job's record has this text. It reads them all."""
        return bool(self.value("SELECT 1 FROM jobs WHERE instr(CAST(record AS TEXT), ?)", text))

    def count(self) -> int:
        return int(self.value("SELECT count(*) FROM jobs"))

    def named(self, name: str) -> dict[int, str]:
        """The folder of each batch, and of each line's newest job, by pid. The newest is first."""
        query = """
            SELECT coalesce(batch, max(pid)), folder FROM jobs WHERE name = ?
            GROUP BY coalesce(batch, first, pid) ORDER BY max(pid) DESC"""
        return dict(self.execute(query, name))

    def line(self, first: int) -> list[int]:
        """A job with its follow-ups and retries, oldest first."""
        return self.column(f"SELECT pid FROM jobs WHERE {_IN_LINE} ORDER BY pid", first)

    def is_superseded(self, pid: int) -> bool:
        """Whether it has had a follow-up or a retry, even one that has been cleaned up."""
        return bool(self.value("SELECT superseded FROM jobs WHERE pid = ?", pid))

    def batches(self) -> list[int]:
        """The newest first."""
        return self.column("SELECT DISTINCT batch FROM jobs WHERE batch NOT NULL ORDER BY 1 DESC")

    def job_in(self, batch: int) -> Job | None:
        """Any one, for what they all share. None if that is no batch's pid."""
        return next(iter(self.select_jobs("batch = ? LIMIT 1", batch)), None)

    def batch_pids(self, batch: int, *, superseded: bool = False) -> list[int]:
        """In the order of its items."""
        query = "SELECT pid FROM jobs WHERE batch = ? AND superseded <= ?"
        return self.column(f"{query} ORDER BY coalesce(first, pid), pid", batch, superseded)

    def batch_counts(self, batch: int) -> dict[str, int]:
        query = "SELECT status, count(*) FROM jobs WHERE batch = ? AND superseded = 0 GROUP BY 1"
        return dict(self.execute(query, batch))

    def last_unfinished(self, batch: int, but: Iterable[int] = ()) -> int | None:
        query = f"SELECT pid FROM jobs WHERE batch = ? AND ended IS NULL AND pid NOT {IN_LIST}"
        last: int | None = self.value(f"{query} ORDER BY pid DESC LIMIT 1", batch, json_list(but))
        return last

    def failures(self) -> Iterator[Job]:
        """The failed jobs that have had no follow-up or retry."""
        return self.each_job(
            self.column("SELECT pid FROM jobs WHERE status = 'failed' AND superseded = 0")
        )

    def each_job(self, pids: Sequence[int]) -> Iterator[Job]:
        """In the given order, with only a few in memory at a time."""
        for start in range(0, len(pids), _JOBS_AT_ONCE):
            some = pids[start : start + _JOBS_AT_ONCE]
            found = {job.pid: job for job in self.jobs(some)}
            yield from (found[pid] for pid in some if pid in found)

    def unfinished_descendants(self, *pids: int) -> list[int]:
        """The unfinished jobs that these started, directly or not."""
        nested = self.select_jobs("ended IS NULL AND depth > 0 AND pid > ?", min(pids))
        starters = set(pids)
        return [job.pid for job in nested if starters.intersection(job.ancestors)]

    def ask_to_stop(self, pids: Iterable[int]) -> None:
        self.execute(f"UPDATE jobs SET stopping = 1 WHERE pid {IN_LIST}", json_list(pids))

    def is_stopping(self, pid: int) -> bool:
        return bool(self.value("SELECT stopping FROM jobs WHERE pid = ?", pid))

    def unread(self, pids: Iterable[int]) -> list[int]:
        return self.column(f"SELECT pid FROM jobs WHERE unread AND pid {IN_LIST}", json_list(pids))

    def mark_read(self, pids: Iterable[int]) -> None:
        if unread := self.unread(pids):
            with suppress(sqlite3.OperationalError):  # a full disk must not withhold a result
                self.execute(f"UPDATE jobs SET unread = 0 WHERE pid {IN_LIST}", json_list(unread))

    def session(self, session_id: str | None) -> Session | None:
        query = "SELECT CAST(record AS BLOB) FROM sessions WHERE id = ?"
        record = self.value(query, session_id) if session_id else None
        try:
            return None if record is None else msgspec.json.decode(record, type=Session)
        except _DAMAGE:  # taken as unrecorded, it would lose its agent and its access level
            raise Refused(f"Session {session_id}'s record is damaged. Start a new one.") from None

    def save_session(self, session: Session) -> None:
        row = (session.id, time.time(), to_json(session))
        self.execute("INSERT OR REPLACE INTO sessions VALUES (?, ?, ?)", *row)

    def touch_session(self, session_id: str) -> None:
        self.execute("UPDATE sessions SET used = ? WHERE id = ?", time.time(), session_id)

    def drop_unused_sessions(self) -> None:
        self.execute("DELETE FROM sessions WHERE used < ?", time.time() - SESSION_LIFETIME_SEC)

    def load_shared(self, key: str) -> Any:
        value = self.value("SELECT CAST(value AS BLOB) FROM shared WHERE key = ?", key)
        try:
            return None if value is None else msgspec.json.decode(value)
        except _DAMAGE:  # or a plugin that reads it for every job would refuse them all
            return None

    def save_shared(self, key: str, value: object) -> None:
        if value is None:
            self.execute("DELETE FROM shared WHERE key = ?", key)
        else:
            self.execute("INSERT OR REPLACE INTO shared VALUES (?, ?)", key, to_json(value))


def json_list(pids: Iterable[int]) -> str:
    return str(list(pids))


def _decode_job(pid: int, status: Status, ended: float | None, record: bytes) -> Job:
    try:
        return msgspec.json.decode(record, type=Job)
    except _DAMAGE as error:  # it must not hide the other jobs
        problem = f"The job's record is damaged: {error}"
    request = Request("", Target("unknown"))
    if ended is None:  # a supervisor that still has the record will write it again
        return DamagedJob(pid, request, "", time.time(), status, warnings=(problem,))
    failure = Failure("lost", problem)
    return DamagedJob(pid, request, "", ended, "failed", ended=ended, error=failure)
