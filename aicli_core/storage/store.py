"""The SQLite store that every client and supervisor shares."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from aicli_core.model.errors import Failure, Refused
from aicli_core.model.jobs import Job, Request, Session, Status, Target
from aicli_core.model.json_lines import to_json
from aicli_core.system.files import open_private

FIRST_PID = 5_000_001  # above every pid that Linux or macOS can give
BUSY_TIMEOUT_SEC = 15
SESSION_LIFETIME_SEC = 30 * 86400

# One entry a format version. Entries are only ever appended.
MIGRATIONS = (
    (
        """CREATE TABLE jobs (
            pid INTEGER PRIMARY KEY AUTOINCREMENT,
            status TEXT NOT NULL,
            name TEXT,
            folder TEXT NOT NULL,
            ended REAL,
            stopping INTEGER NOT NULL DEFAULT 0,
            unread INTEGER NOT NULL DEFAULT 1,
            record BLOB NOT NULL
        )""",
        "CREATE INDEX unfinished_jobs ON jobs (pid) WHERE ended IS NULL",
        "CREATE INDEX named_jobs ON jobs (name) WHERE name IS NOT NULL",
        "CREATE TABLE sessions (id TEXT PRIMARY KEY, used REAL NOT NULL, record BLOB NOT NULL)",
        "CREATE INDEX sessions_by_use ON sessions (used)",
        "CREATE TABLE shared (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    ),
)

_IN_LIST = "IN (SELECT value FROM json_each(?))"
_DAMAGE = (msgspec.DecodeError, UnicodeDecodeError)


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        self.close()


class Store:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "jobs.db"
        self._thread = threading.local()

    @property
    def _db(self) -> sqlite3.Connection:
        if not hasattr(self._thread, "db"):
            self._thread.db = _connect(self.path)
        db: sqlite3.Connection = self._thread.db
        return db

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Exclude every other writer, in every process. Transactions may nest."""
        db = self._db
        if db.in_transaction:
            yield
            return
        db.execute("BEGIN IMMEDIATE")
        with db:
            yield

    @contextmanager
    def even_without_room(self) -> Iterator[None]:
        """Sharing the store takes a file of 32 KiB. If there is no room for it, use it alone."""
        try:
            db, alone = self._db, False
        except sqlite3.OperationalError as error:
            if not lacks_room(error):
                raise
            db, alone = _connect(self.path, alone=True), True
            self._thread.db = db
        try:
            yield
        finally:
            if alone:
                del self._thread.db
                db.close()

    def _column(self, query: str, *values: object) -> list[Any]:
        return [row[0] for row in self._db.execute(query, values)]

    def _jobs(self, condition: str, *values: object) -> list[Job]:
        query = f"SELECT pid, status, ended, CAST(record AS BLOB) FROM jobs WHERE {condition}"
        return [_decode_job(*row) for row in self._db.execute(query, values)]

    def next_pid(self) -> int:
        used = self._column("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'")
        return int(used[0]) + 1 if used else FIRST_PID

    def add(self, job: Job) -> None:
        self._db.execute(
            "INSERT INTO jobs (pid, status, name, folder, record) VALUES (?, ?, ?, ?, ?)",
            (job.pid, job.status, job.request.name, job.request.folder, msgspec.json.encode(job)),
        )

    def save(self, job: Job) -> None:
        self._db.execute(
            "UPDATE jobs SET status = ?, ended = ?, record = ? WHERE pid = ?",
            (job.status, job.ended, to_json(job), job.pid),
        )

    def remove(self, pids: Iterable[int]) -> None:
        self._db.execute(f"DELETE FROM jobs WHERE pid {_IN_LIST}", (_json_list(pids),))

    def job(self, pid: int) -> Job | None:
        return next(iter(self.jobs([pid])), None)

    def jobs(self, pids: Iterable[int]) -> list[Job]:
        return self._jobs(f"pid {_IN_LIST}", _json_list(pids))

    def unfinished(self) -> list[Job]:
        return self._jobs("ended IS NULL ORDER BY pid")

    def unfinished_pids(self, status: str | None = None) -> list[int]:
        query = "SELECT pid FROM jobs WHERE ended IS NULL AND status = coalesce(?, status)"
        return self._column(query, status)

    def queued_before(self, pid: int, limit: int) -> list[int]:
        """The nearest first."""
        query = "SELECT pid FROM jobs WHERE ended IS NULL AND status = 'queued' AND pid < ?"
        return self._column(f"{query} ORDER BY pid DESC LIMIT ?", pid, limit)

    def statuses(self, pids: Iterable[int]) -> dict[int, str]:
        query = f"SELECT pid, status FROM jobs WHERE pid {_IN_LIST}"
        return dict(self._db.execute(query, (_json_list(pids),)))

    def ended_before(self, moment: float) -> list[Job]:
        return self._jobs("ended <= ? ORDER BY pid", moment)

    def listing(self, status: str | None, folder: str | None, limit: int) -> list[Job]:
        """Unfinished jobs first, then the newest."""
        wanted = "status = coalesce(?, status) AND folder = coalesce(?, folder)"
        order = "ORDER BY pid DESC LIMIT ?"
        jobs = self._jobs(f"ended IS NULL AND {wanted} {order}", status, folder, limit)
        ended = self._jobs(f"ended IS NOT NULL AND {wanted} {order}", status, folder, limit)
        listed = {job.pid for job in jobs}  # one may have ended between the two queries
        return (jobs + [job for job in ended if job.pid not in listed])[:limit]

    def count(self) -> int:
        return int(self._column("SELECT count(*) FROM jobs")[0])

    def pids_named(self, name: str) -> list[int]:
        return self._column("SELECT pid FROM jobs WHERE name = ? ORDER BY pid DESC", name)

    def unfinished_family(self, pid: int) -> list[int]:
        """Of a job and the jobs that it started, those that are unfinished."""
        return [job.pid for job in self.unfinished() if pid in (job.pid, *job.ancestors)]

    def ask_to_stop(self, pid: int) -> list[int]:
        """Flag a job and the jobs that it started. Returns those that are unfinished."""
        with self.transaction():
            pids = self.unfinished_family(pid)
            query = f"UPDATE jobs SET stopping = 1 WHERE pid {_IN_LIST}"
            self._db.execute(query, (_json_list([pid, *pids]),))
        return pids

    def is_stopping(self, pid: int) -> bool:
        return any(self._column("SELECT stopping FROM jobs WHERE pid = ?", pid))

    def unread(self, pids: Iterable[int]) -> list[int]:
        return self._column(
            f"SELECT pid FROM jobs WHERE unread AND pid {_IN_LIST}", _json_list(pids)
        )

    def mark_read(self, pids: Iterable[int]) -> None:
        if unread := self.unread(pids):
            with suppress(sqlite3.OperationalError):  # a full disk must not withhold a result
                query = f"UPDATE jobs SET unread = 0 WHERE pid {_IN_LIST}"
                self._db.execute(query, (_json_list(unread),))

    def session(self, session_id: str) -> Session | None:
        records = self._column("SELECT CAST(record AS BLOB) FROM sessions WHERE id = ?", session_id)
        try:
            return msgspec.json.decode(records[0], type=Session) if records else None
        except _DAMAGE:  # taken as unrecorded, it would lose its agent and its access level
            raise Refused(f"Session {session_id}'s record is damaged. Start a new one.") from None

    def save_session(self, session: Session) -> None:
        row = (session.id, time.time(), to_json(session))
        self._db.execute("INSERT OR REPLACE INTO sessions VALUES (?, ?, ?)", row)

    def touch_session(self, session_id: str) -> None:
        self._db.execute("UPDATE sessions SET used = ? WHERE id = ?", (time.time(), session_id))

    def drop_unused_sessions(self) -> None:
        cutoff = time.time() - SESSION_LIFETIME_SEC
        self._db.execute("DELETE FROM sessions WHERE used < ?", (cutoff,))

    def load_shared(self, key: str) -> Any:
        values = self._column("SELECT CAST(value AS BLOB) FROM shared WHERE key = ?", key)
        try:
            return msgspec.json.decode(values[0]) if values else None
        except _DAMAGE:  # or a plugin that reads it for every job would refuse them all
            return None

    def save_shared(self, key: str, value: object) -> None:
        if value is None:
            self._db.execute("DELETE FROM shared WHERE key = ?", (key,))
        else:
            self._db.execute("INSERT OR REPLACE INTO shared VALUES (?, ?)", (key, to_json(value)))


def lacks_room(error: sqlite3.Error) -> bool:
    """SQLite reports a quota, and some writes to a full disk, as plain I/O errors."""
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _json_list(pids: Iterable[int]) -> str:
    return str(list(pids))


def _decode_job(pid: int, status: Status, ended: float | None, record: bytes) -> Job:
    try:
        return msgspec.json.decode(record, type=Job)
    except _DAMAGE as error:  # it must not hide the other jobs
        problem = f"The job's record is damaged: {error}"
    request = Request("", Target("unknown"))
    if ended is None:  # its supervisor has the last word; waiting for itself, it never starts
        return Job(pid, request, "", time.time(), status, warnings=(problem,), waits_for=(pid,))
    return Job(pid, request, "", ended, "failed", ended=ended, error=Failure("lost", problem))


def _connect(path: Path, *, alone: bool = False) -> sqlite3.Connection:
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _creating:
            if not path.exists():  # closing a file drops this process's SQLite locks on it
                open_private(path, "ab").close()
    db = sqlite3.connect(
        path,
        timeout=BUSY_TIMEOUT_SEC,
        isolation_level=None,
        check_same_thread=False,
        factory=_Connection,
    )
    if alone:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
    try:
        if _version(db, path) < len(MIGRATIONS):
            _migrate(db, path)
    except Exception:
        db.close()  # or it would keep its locks for as long as the traceback lives
        raise
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA cache_size = -256")
    return db


_creating = threading.Lock()


def _version(db: sqlite3.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise Refused(f"{path} was written by a newer ai-cli and is left as it is. Upgrade ai-cli.")
    return version


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    _enable_wal(db)
    db.execute("BEGIN IMMEDIATE")
    with db:
        for statements in MIGRATIONS[_version(db, path) :]:
            for statement in statements:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _enable_wal(db: sqlite3.Connection) -> None:
    """SQLite does not wait for other connections here, as it does everywhere else."""
    deadline = time.monotonic() + BUSY_TIMEOUT_SEC
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
