"""A job's record, in the hands of the one process that may change it."""

import sqlite3
import time
from collections.abc import Callable, Container, Mapping
from contextlib import suppress

from msgspec.structs import replace

from aicli_core.engine.context import Engine
from aicli_core.engine.sessions import record_session
from aicli_core.model.jobs import Job
from aicli_core.model.messages import InboxMessage
from aicli_core.model.redaction import Secrets
from aicli_core.model.secrets import secret_values
from aicli_core.model.text import iso_time, one_line, plain
from aicli_core.model.updates import Update, add_warnings, apply_update
from aicli_core.storage.inbox import Inbox
from aicli_core.system.files import open_private


class JobRecord:
    """`job` is the truth while the job's lease is held. The store has it as last saved."""

    def __init__(self, engine: Engine, job: Job) -> None:
        self.engine = engine
        self.job = job
        self.files = engine.files(job.pid)
        self.inbox = Inbox(self.files)
        self.secrets = Secrets(fingerprints=job.secrets)

    def note_secrets(self, variables: Mapping[str, str | None], keys: Container[str] = ()) -> None:
        """Redact these variables' secrets from now on. `keys` names more that may hold one."""
        self.secrets.add(secret_values(variables, keys))
        self.job = replace(self.job, secrets=self.secrets.fingerprints)

    def apply(self, plugin: str, update: Update) -> None:
        self.note_secrets(update.env)
        redact = self.secrets.redact_data
        shown = {name: redact(getattr(update, name)) for name in ("warnings", "result", "output")}
        self.job = apply_update(self.job, plugin, replace(update, **shown))

    def log(self, text: str) -> None:
        """Add a line to supervisor.log, for whoever wonders what happened and why."""
        line = f"{iso_time(time.time())} {one_line(self.secrets.redact(plain(text)), 1000)}\n"
        with suppress(OSError), open_private(self.files.supervisor_log, "ab") as log:
            log.write(line.encode(errors="replace"))

    def warn(self, text: str) -> None:
        self.log(text)
        warnings = add_warnings(self.job.warnings, [self.secrets.redact(text)])
        self.job = replace(self.job, warnings=warnings)

    def plugins_with(self, hook: str) -> list[str]:
        """Of the job's own plugins. Others may be loaded too, to route a model name."""
        names = self.engine.plugins.implementing(hook, self.job.target.agent)
        return [name for name in names if name in self.job.plugins]

    def save(self, also: Callable[[], None] = lambda: None) -> None:
        """For progress, which a busy or full store only delays. `also` joins the transaction."""
        with suppress(sqlite3.OperationalError):
            self._save(also)

    def save_progress(self, job: Job, *, insist: bool = False) -> None:
        """Take the job with more of its agent's output, which may have named its session."""
        save, known_session = self.insist_on_saving if insist else self.save, self.job.session_id
        self.job = job
        if job.session_id == known_session:
            save()
        else:
            save(lambda: record_session(self.engine, job))

    def close_inbox(self) -> list[InboxMessage]:
        """Have `send` accept no more messages. Gives those that are waiting."""
        if not self.job.inbox_closed:
            self.job = replace(self.job, inbox_closed=True)
            self.insist_on_saving()
        return self.inbox.waiting(self.job)

    def insist_on_saving(self, also: Callable[[], None] = lambda: None) -> None:
        """For what only this process knows: wait out a full disk or a busy store."""
        while not self.engine.store.was_removed():
            with suppress(sqlite3.OperationalError):
                self._save(also)
                return
            time.sleep(1)

    def _save(self, also: Callable[[], None]) -> None:
        with self.engine.store.transaction():
            self.engine.store.save(self.job)
            also()
