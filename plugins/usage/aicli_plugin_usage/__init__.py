"""What is left of each agent's quota, and what jobs have spent."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from aicli_core.api import Host, Job, hookimpl

if TYPE_CHECKING:
    import click

    from aicli_core.api import Operation


@hookimpl
def finish_job(job: Job, host: Host) -> None:
    from aicli_plugin_usage import spend

    spend.record(host, job, time.time())


@hookimpl
def register_tools() -> Iterator[Operation]:
    from aicli_core.api import operation_of
    from aicli_plugin_usage.tool import query_usage

    yield operation_of(query_usage)


@hookimpl
def register_commands() -> Iterator[click.Command]:
    from aicli_plugin_usage.command import usage_command

    yield usage_command()
