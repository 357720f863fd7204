"""`ai-cli worker`, which pools run and users need not."""

import os
import signal
import sys
import time
from contextlib import suppress

import click

from aicli_core.api import Client


def register_commands() -> list[click.Command]:
    return [worker]


@click.command(hidden=True, epilog="\b\nExample:\n  ssh HOST ai-cli worker")
@click.option("--stay", type=float, metavar="SECONDS", help="Be a container's main process.")
def worker(stay: float | None) -> None:
    """Run jobs for another machine's ai-cli, which speaks on stdin and stdout."""
    from aicli_plugin_pools.worker import serve

    if stay is None:
        serve()
    else:
        _stay(stay)


def _stay(seconds: float) -> None:
    """Reap orphans, and leave once no job has run and no caller has asked for so long."""
    from aicli_plugin_pools.checkout import top

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    client, used_at = Client(), time.time()
    while time.time() - used_at < seconds:
        time.sleep(min(seconds, 1))
        if sys.platform != "win32":
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        with suppress(FileNotFoundError):
            used_at = max(used_at, top(client.host).stat().st_mtime)
            # A job that waits out a rate limit is queued.
            if any(client.list_processes(status=it) for it in ("running", "queued")):
                used_at = time.time()
