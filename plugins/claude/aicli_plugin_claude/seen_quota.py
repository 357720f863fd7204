"""Keep the plan's limits as the latest job saw them, for when Claude cannot be asked."""

import time

from aicli_core.api import Host, Job

KEY = "claude/quota"


def finish_job(job: Job, host: Host) -> None:
    for attempt in job.attempts:
        if attempt.target.agent == "claude" and attempt.quota:
            host.save(KEY, {"at": attempt.ended or time.time(), "info": attempt.quota})
