"""Start OpenCode again when it has failed before doing anything, for one of two reasons.

It creates and migrates its database at start-up, with no lock. Of several that start together
after an install or an upgrade, some die.

And observer.cjs may not load, as behind a wrapper that runs OpenCode in a container. OpenCode would
then wait for the end of its stdin. So it gets a flag that it refuses, and the script takes away.
"""

import re

from aicli_core.api import Attempt, Failure, Job, Launch, Retry, Update

OBSERVER_FLAG = "--needs-ai-cli-observer"
_BAD_FLAGS = Failure("agent", "OpenCode refused its flags. `opencode run --help` lists them.")
_UNOBSERVED = "unobserved"
_MAX_TRIES = 6
_CAUSE = "OpenCode could not set up its database"


def can_observe(launch: Launch) -> bool:
    return launch.notes.get("opencode") != _UNOBSERVED


def failure(stderr: str) -> Failure | None:
    if "opencode run [message..]" in stderr:
        return _BAD_FLAGS
    if found := re.search(r"(?s)(Failed query|database is locked|SQLITE_BUSY).*", stderr):
        return Failure("agent", f"{_CAUSE}: {' '.join(found[0].split())[:200]}")
    return None


def review_attempt(job: Job, attempt: Attempt) -> Update | None:
    if attempt.error == _BAD_FLAGS and "opencode" not in job.notes:
        return Update(verdict=Retry(target=attempt.target), note=_UNOBSERVED)
    if _lost_race(attempt) and sum(map(_lost_race, job.attempts)) < _MAX_TRIES:
        return Update(verdict=Retry(target=attempt.target))
    return None


def _lost_race(attempt: Attempt) -> bool:
    return attempt.error is not None and attempt.error.message.startswith(_CAUSE)
