"""A `verify` that is only a default is skipped if the job changed nothing."""

import os
from pathlib import Path

from aicli_core.api import Host, Job, project_of
from aicli_plugin_checks.listing import Listing
from aicli_plugin_checks.repaired import NotIgnored, keep_ignore_rules
from aicli_plugin_checks.wanted import Progress


def record(job: Job, host: Host, folder: str) -> None:
    """Not if the job may have changes that this would miss: elsewhere, or from an earlier run."""
    request, project = job.request, project_of(folder)
    is_optional = "verify" in request.defaults and not (request.dirs or job.is_retry)
    if is_optional and not Path.home().is_relative_to(project):
        keep_ignore_rules(str(project), _rules(job, host))
        _listing(job, host, project).record()


def changed_nothing(job: Job, host: Host) -> bool:
    """Once verify has run, it runs again after every turn."""
    if "verify" in job.result or not _rules(job, host).exists():
        return False
    return not any(_listing(job, host, project_of(Progress.of(job).folder)).changes())


def _rules(job: Job, host: Host) -> Path:
    return host.files(job.pid).folder / "untouched.gitignore"


def _listing(job: Job, host: Host, project: Path) -> Listing:
    rules = _rules(job, host)
    scope = NotIgnored(rules, largest_read=0)
    return Listing(rules.with_suffix(".jsonl"), os.fspath(project), scope)
