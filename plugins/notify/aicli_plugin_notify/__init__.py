"""`onDone`: run the user's command when a job or a batch ends."""

from aicli_core.api import Host, Job, Setting, hookimpl

AICLI_STAYS_LOCAL = True

ON_DONE = Setting("onDone", str, "")


@hookimpl
def config_settings() -> list[Setting[str]]:
    return [ON_DONE]


@hookimpl
def finish_job(host: Host) -> None:
    if _command(host):  # now, since once the job has ended `cleanup` may soon remove it
        import aicli_plugin_notify.command  # noqa: F401


@hookimpl
def announce_job(job: Job, ends_batch: bool, host: Host) -> None:
    if _is_an_ending(job, ends_batch) and (command := _command(host)):
        from aicli_plugin_notify.command import notify

        notify(command, job, host)


def _is_an_ending(job: Job, ends_batch: bool) -> bool:
    """Steps end as one, with the last or with the one whose failure stops the rest."""
    if job.step:
        return job.error.kind != "dependency" if job.error else job.step.is_last
    return ends_batch or not job.batch


def _command(host: Host) -> str:
    return host.config.read().value_of(ON_DONE).strip()
