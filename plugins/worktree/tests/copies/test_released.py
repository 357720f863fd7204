"""What 0.1.0 left unapplied still applies.

The archive is that version's state folder and a repository with uncommitted work, after the
worktree job `first` and its follow-up `second`. Never remake it.
"""

import os
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="its records have POSIX paths")

MADE_IN = "/tmp/ai-cli-0.1.0"


@pytest.fixture
def project(home):
    with tarfile.open(Path(__file__).with_name("worktrees-0.1.0.tar.gz")) as archive:
        for member in archive:
            if member.isdir():
                (home / member.name).mkdir(exist_ok=True)
                continue
            data = archive.extractfile(member).read()
            if b"\0" not in data:
                data = data.replace(MADE_IN.encode(), bytes(home))
            (home / member.name).write_bytes(data)
    with closing(sqlite3.connect(home / "state/jobs.db", isolation_level=None)) as db:
        for table in ("jobs", "sessions"):
            moved = "CAST(replace(CAST(record AS TEXT), ?, ?) AS BLOB)"
            db.execute(f"UPDATE {table} SET record = {moved}", (MADE_IN, str(home)))
    return home / "work"


@pytest.mark.parametrize("jobs", [["second"], ["first", "second"]])
def test_its_worktrees_apply(project, git, changes, client, jobs):
    assert len(client.cleanup_processes()["kept"]) == 2
    assert "+second" in changes("second")["diff"]
    for job in jobs:
        changes(job, "apply")
    assert git("status", "-s", cwd=project) == b" M a.txt\n D gone\n?? new\n?? notes\n"
    assert (project / "a.txt").read_text().split() == ["first", *"123456789", "mine"]
    assert client.cleanup_processes()["removed"] == 2
