"""The store's schema, as the steps from each format version to the next."""

_RECORD = "iif(json_valid(CAST(record AS TEXT)), CAST(record AS TEXT), '{}')"

_VERSION_1 = (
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
)

# The queue gets columns of its own, so that no step has to read every queued job.
_VERSION_2 = (
    "ALTER TABLE jobs ADD COLUMN depth INTEGER",  # the job's lane
    "ALTER TABLE jobs ADD COLUMN continues TEXT",  # the session that it will add to
    "ALTER TABLE jobs ADD COLUMN holder INTEGER",  # until a supervisor has it
    "ALTER TABLE jobs ADD COLUMN blockers INTEGER NOT NULL DEFAULT 0",  # its rows in `waits`
    "ALTER TABLE jobs ADD COLUMN failed_dependency INTEGER",
    """CREATE TABLE waits (
        awaited INTEGER, pid INTEGER, needs_success INTEGER NOT NULL, PRIMARY KEY (awaited, pid)
    ) WITHOUT ROWID""",
    "CREATE TABLE holders (id INTEGER PRIMARY KEY, environment TEXT UNIQUE)",
    """CREATE TRIGGER job_ended AFTER UPDATE OF ended ON jobs
    WHEN old.ended IS NULL AND new.ended IS NOT NULL BEGIN
        UPDATE jobs SET failed_dependency = coalesce(failed_dependency, new.pid)
        WHERE new.status = 'failed'
            AND pid IN (SELECT pid FROM waits WHERE awaited = new.pid AND needs_success);
        UPDATE jobs SET blockers = blockers - 1
        WHERE pid IN (SELECT pid FROM waits WHERE awaited = new.pid);
        DELETE FROM waits WHERE awaited = new.pid;
    END""",
    f"""UPDATE jobs SET
        depth = coalesce(json_extract({_RECORD}, '$.depth'), 0),
        continues = iif(
            json_extract({_RECORD}, '$.continues_in_place'),
            json_extract({_RECORD}, '$.request.session_id'),
            NULL
        )
    WHERE ended IS NULL""",
    f"""INSERT INTO waits
    SELECT awaited.value, pid, awaited.value IN (
        SELECT value FROM json_each({_RECORD}, '$.request.after')
    )
    FROM jobs, json_each({_RECORD}, '$.waits_for') AS awaited WHERE status = 'queued'""",
    """UPDATE jobs SET failed_dependency = (
        SELECT min(awaited) FROM waits JOIN jobs AS other ON other.pid = awaited
        WHERE waits.pid = jobs.pid AND needs_success AND other.status = 'failed'
    ) WHERE status = 'queued'""",
    "DELETE FROM waits WHERE awaited NOT IN (SELECT pid FROM jobs WHERE ended IS NULL)",
    """UPDATE jobs SET blockers = (SELECT count(*) FROM waits WHERE waits.pid = jobs.pid)
    WHERE status = 'queued'""",
    "CREATE INDEX queued_jobs ON jobs (pid) WHERE status = 'queued'",
    "CREATE INDEX running_jobs ON jobs (depth) WHERE status = 'running'",
    "CREATE INDEX nested_jobs ON jobs (pid) WHERE ended IS NULL AND depth > 0",
    "CREATE INDEX continuing_jobs ON jobs (continues) WHERE ended IS NULL AND continues NOT NULL",
    "CREATE INDEX held_jobs ON jobs (holder) WHERE ended IS NULL",
    """CREATE INDEX ready_jobs ON jobs (depth)
    WHERE status = 'queued' AND blockers = 0 AND failed_dependency IS NULL AND stopping = 0""",
    """CREATE INDEX doomed_jobs ON jobs (holder)
    WHERE status = 'queued' AND (failed_dependency NOT NULL OR stopping = 1)""",
    # The version is checked on opening, so a program that already has the store open needs this.
    """CREATE TRIGGER only_indexed_jobs BEFORE INSERT ON jobs WHEN new.depth IS NULL BEGIN
        SELECT RAISE(ABORT, 'a newer ai-cli has upgraded it. Restart this program with that one');
    END""",
)

# Batches, and lines: a job with its follow-ups and retries, of which only the newest counts.
_VERSION_3 = (
    "ALTER TABLE jobs ADD COLUMN batch INTEGER",
    "ALTER TABLE jobs ADD COLUMN first INTEGER",
    "ALTER TABLE jobs ADD COLUMN superseded INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX batch_jobs ON jobs (batch, superseded, status) WHERE batch NOT NULL",
    "CREATE INDEX unfinished_batch_jobs ON jobs (batch) WHERE batch NOT NULL AND ended IS NULL",
    "CREATE INDEX lone_jobs ON jobs (pid) WHERE batch IS NULL",
    "CREATE INDEX later_jobs ON jobs (first) WHERE first NOT NULL",
)

# Jobs that went back into the queue. Until that time they have one blocker.
_VERSION_4 = (
    "ALTER TABLE jobs ADD COLUMN resumes REAL",
    "CREATE INDEX requeued_jobs ON jobs (holder, resumes) WHERE resumes NOT NULL AND ended IS NULL",
)

MIGRATIONS = (_VERSION_1, _VERSION_2, _VERSION_3, _VERSION_4)  # only ever appended to
