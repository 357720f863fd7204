"""Start OpenCode again when it loses the race to set up its database.

It creates and migrates the database at start-up, with no lock. Of several that start together
after an install or an upgrade, some die before they have done anything.
"""

import re

from aicli_core.api import Attempt, Failure, Job, Retry, Update

_MAX_TRIES = 6
_CAUSE = "OpenCode could not set up its database"


def database_failure(stderr: str) -> Failure | None:
    if found := re.search(r"(?s)(Failed query|database is locked|SQLITE_BUSY).*", stderr):
        return Failure("agent", f"{_CAUSE}: {' '.join(found[0].split())[:200]}")
    return None


def review_attempt(job: Job, attempt: Attempt) -> Update | None:
    if _lost_race(attempt) and sum(map(_lost_race, job.attempts)) < _MAX_TRIES:
        return Update(verdict=Retry(target=attempt.target))
    return None


def _lost_race(attempt: Attempt) -> bool:
    return attempt.error is not None and attempt.error.message.startswith(_CAUSE)
