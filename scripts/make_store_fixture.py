"""Save a store made by this code as tests/stores/NAME, which every later release must open.

    python scripts/make_store_fixture.py 0.1.0

Run it for each release that changes what is stored. Never remake a published release's store.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT)]

from aicli_core.api import Client  # noqa: E402
from aicli_core.testing import (  # noqa: E402
    install_standin,
    kill_supervisor,
    processes_using,
)
from tests.stored_format import stored_fields  # noqa: E402

ANSWER = 'tool("ls", "a.txt"); emit("Details", values={"turns": 1}); say("Done: 語")'
LIMITED = 'model == "standin-small" and fail("rate_limit", "slow down"); say("second try")'


def run_jobs(client: Client, work: Path) -> None:
    def start(name: str, script: str, model: str = "standin", **arguments: Any) -> int:
        return client.run(script, work_folder=work, model=model, name=name, **arguments)["pid"]

    [first] = client.wait([start("answer", ANSWER, verify="echo fine", access="full")])
    ended = [
        start(
            "follow-up", 'say("Again")', session_id=first["session_id"], system_prompt="Be brief"
        ),
        start("fallback", LIMITED, "standin-small", fallback=["standin-large"]),
        start("failure", 'say("Half"); fail("auth", "log in")', reasoning_effort="high"),
    ]
    client.wait(ended)
    running = start("running", 'say("So far"); time.sleep(600)')
    while "agentOutput" not in client.get_result(running):
        time.sleep(0.05)
    queued = start("queued", "pass", after=[running])
    for pid in (queued, running):
        kill_supervisor(client, pid)  # type: ignore[no-untyped-call]
    for process in processes_using(client.host.state_dir):
        process.kill()


def save(client: Client, work: Path, target: Path) -> None:
    """The work folder's path is replaced, and stdin.txt, which holds more paths, is left out."""
    shutil.rmtree(target, ignore_errors=True)
    left_out = shutil.ignore_patterns("socket", "stdin.txt", "supervisor.log", "stderr.log")
    shutil.copytree(client.host.state_dir / "jobs", target / "jobs", ignore=left_out)
    with closing(sqlite3.connect(client.host.state_dir / "jobs.db", isolation_level=None)) as db:
        db.execute("UPDATE jobs SET folder = '/project'")
        for table in ("jobs", "sessions"):
            anonymous = "CAST(replace(CAST(record AS TEXT), ?, '/project') AS BLOB)"
            db.execute(f"UPDATE {table} SET record = {anonymous}", (str(work),))
        db.execute("VACUUM INTO ?", (str(target / "jobs.db"),))
    with closing(sqlite3.connect(target / "jobs.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")  # a copy does not keep it
    (target / "fields.json").write_text(json.dumps(stored_fields(), indent=1) + "\n")


def main() -> None:
    if len(sys.argv) != 2 or not sys.argv[1].replace(".", "").isdigit():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        os.environ.update(
            HOME=str(root),
            AI_CLI_STATE_DIR=str(root / "state"),
            AI_CLI_CONFIG_DIR=str(root / "config"),
            AI_CLI_BREAKER_DISABLED="true",
            PYTHONPATH=str(root / "site"),
        )
        install_standin(root / "site")
        sys.path.insert(0, str(root / "site"))
        (work := root / "work").mkdir()
        client = Client()
        run_jobs(client, work)
        save(client, work, ROOT / "tests" / "stores" / sys.argv[1])


if __name__ == "__main__":
    main()
