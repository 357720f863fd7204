"""A circuit breaker: refuse every start for a while once starts look like a loop."""

import time

from aicli_core.api import Host, Job, hookimpl


@hookimpl
def breaker_check(job: Job, prompt: str, host: Host) -> str | None:
    from aicli_plugin_breaker.breaker import check

    return check(host, job.request, prompt, time.time)
