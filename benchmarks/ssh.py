"""What a job over SSH costs beside a bare `ssh`.

scripts/sandbox python -m benchmarks.ssh
"""

import os
import subprocess
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.streams import write_stream
from benchmarks.subject import OURS, Subject, medians_in_turns, milliseconds
from benchmarks.wide.repository import make_repository
from tests.rig.sshd import Server

ROUNDS, FILES = 9, 500


def main() -> None:
    with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
        subject = Subject(OURS, Path(here))
        make_repository(subject.folder, FILES)
        stream = write_stream(Path(here, "stream"), "tools", 0)
        prompt = subject.task(f"echo x > new.txt; cat {stream}")
        variables = {"PATH": os.environ["PATH"], "CLAUDE_CLI_NAME": subject.env["CLAUDE_CLI_NAME"]}
        with closing(Server(Path(there), variables)) as server:
            subject.configure(pools={"box": {"ssh": "box"}})
            env = subject.env | {"PATH": f"{server.client_folder}:{os.environ['PATH']}"}
            job = [*OURS.cli, "run", "--model=sonnet", f"--cwd={subject.folder}", "--wait", prompt]
            sides = {
                "bare ssh": ["ssh", "box", "true"],
                "worktree job here": [*job, "--worktree"],
                "job over ssh": [*job, "--on=box"],
            }
            run = partial(subprocess.check_output, env=env, stdin=subprocess.DEVNULL)
            samplers = [partial(milliseconds, partial(run, argv)) for argv in sides.values()]
            for title, median in zip(sides, medians_in_turns(samplers, ROUNDS), strict=True):
                print(f"{title}: {median:.0f} ms")


main()
