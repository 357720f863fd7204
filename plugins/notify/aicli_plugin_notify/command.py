"""Run `onDone`. What agents wrote reaches it on stdin, and in no other way."""

import json
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Client, Host, Job, Refused, Secrets, Update, kill_tree, one_line, plain

NAME = "notify"
TIMEOUT_SEC = 300
_SHOWN_BYTES = 64 * 1024


def notify(command: str, job: Job, host: Host) -> None:
    """It runs in the config folder, where a relative path cannot lead to an agent's file."""
    result = Client(host).get_result(job.batch.pid if job.batch else job.pid, mark_read=False)
    folder = host.config_file("config.json").parent
    if trouble := _run(command, folder, json.dumps(result).encode() + b"\n"):
        warning = one_line(Secrets(fingerprints=job.secrets).redact(f"onDone {trouble}"), 500)
        with suppress(Refused):  # it has been cleaned up
            host.update(job.pid, NAME, Update(warnings=(warning,)))


def _run(command: str, folder: Path, data: bytes) -> str | None:
    """Says what went wrong. With pipes, we would wait for what it leaves running too."""
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
        stdin.write(data)
        stdin.seek(0)
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            stdin=stdin,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            if process.wait(TIMEOUT_SEC) == 0:
                return None
        except subprocess.TimeoutExpired:
            kill_tree(process)
            return f"was stopped after {TIMEOUT_SEC} s. End it with & to let it run on."
        output.seek(max(output.seek(0, 2) - _SHOWN_BYTES, 0))
        last_line = plain(output.read().decode(errors="replace")).strip().rpartition("\n")[2]
        return f"exited with code {process.returncode}. {last_line}"
