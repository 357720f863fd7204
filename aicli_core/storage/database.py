"""The SQLite file that every client and supervisor shares: opening it, and transactions."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from aicli_core import system
from aicli_core.model.errors import Refused
from aicli_core.storage.migrations import MIGRATIONS
from aicli_core.system.files import open_private

BUSY_TIMEOUT_SEC = 15

_creating = threading.Lock()


class _Connection(sqlite3.Connection):
    file: os.stat_result

    def __del__(self) -> None:
        self.close()


class Database:
    """Each thread gets a connection of its own, when it first needs one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread = threading.local()

    @property
    def _connection(self) -> _Connection:
        if not hasattr(self._thread, "connection"):
            self._thread.connection = _connect(self.path)
        connection: _Connection = self._thread.connection
        return connection

    def execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    def column(self, query: str, *values: object) -> list[Any]:
        return [row[0] for row in self.execute(query, *values)]

    def value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        return next(iter(self.column(query, *values)), None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Exclude every other writer, in every process. Transactions may nest."""
        connection = self._connection
        if connection.in_transaction:
            yield
            return
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            yield

    @contextmanager
    def even_on_full_disk(self) -> Iterator[None]:
        """Sharing the store takes a file of 32 KiB. If there is no room for it, use it alone."""
        try:
            self.execute("SELECT 1")
        except sqlite3.OperationalError as error:
            if not is_disk_full(error):
                raise
        else:
            yield
            return
        self._thread.connection = _connect(self.path, exclusive=True)
        try:
            yield
        finally:
            self.close()

    def was_removed(self) -> bool:
        """Whether the file that this thread has open has since been deleted or moved aside."""
        try:
            opened = hasattr(self._thread, "connection")
            return opened and not os.path.samestat(self._connection.file, self.path.stat())
        except FileNotFoundError:
            return True
        except OSError:  # it may well be there
            return False

    def close(self) -> None:
        """The next query opens the file anew."""
        with suppress(KeyError):
            vars(self._thread).pop("connection").close()

    def explain(self, error: sqlite3.Error | OSError) -> Refused:
        """The cause and the fix, for trouble with the store or the files around it."""
        if isinstance(error, OSError):
            return Refused(f"{error}. Check the permissions and the free space there.")
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            fix = "Another process is holding it: try again."
        elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            fix = "Move it aside to start a new one; the jobs' logs stay in their folders."
        else:
            fix = "Free some disk space, make its folder writable, or set AI_CLI_STATE_DIR."
        return Refused(f"The job store {self.path} cannot be used: {error}. {fix}")


def is_the_stores(error: sqlite3.Error) -> bool:
    """As opposed to one from a plugin's own database."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    return traceback is not None and traceback.tb_frame.f_globals.get("__package__") == __package__


def is_disk_full(error: sqlite3.Error) -> bool:
    """SQLite reports a quota, and some writes to a full disk, as plain I/O errors."""
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _connect(path: Path, *, exclusive: bool = False) -> _Connection:
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _creating:
            if not path.exists():  # closing a file drops this process's SQLite locks on it
                open_private(path, "ab").close()
    connection = sqlite3.connect(
        path,
        timeout=BUSY_TIMEOUT_SEC,
        isolation_level=None,
        check_same_thread=False,
        factory=_Connection,
    )
    if exclusive:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    try:
        connection.file = path.stat()
        if _version(connection, path) < len(MIGRATIONS):
            _migrate(connection, path)
    except Exception:
        connection.close()  # or it would keep its locks for as long as the traceback lives
        raise
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA cache_size = -256")
    return connection


def _version(connection: _Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise Refused(f"{path} was written by a newer ai-cli and is left as it is. Upgrade ai-cli.")
    return version


def _migrate(connection: _Connection, path: Path) -> None:
    # WAL lives in one machine's shared memory, so a second machine would corrupt the store.
    _set_journal_mode(connection, "DELETE" if system.is_on_network(path) else "WAL")
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        for statements in MIGRATIONS[_version(connection, path) :]:
            for statement in statements:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _set_journal_mode(connection: _Connection, mode: str) -> None:
    """SQLite does not wait for other connections here, as it does everywhere else."""
    deadline = time.monotonic() + BUSY_TIMEOUT_SEC
    while True:
        try:
            connection.execute(f"PRAGMA journal_mode = {mode}")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
