"""A real read-only agent can read the file that it is given for a long diff."""

import re

import pytest

from aicli_plugin_demo.scripted import call, say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

READ = {
    "claude": lambda path: call("Read", {"file_path": path, "offset": 1500, "limit": 20}),
    "codex": lambda path: shell(f"sed -n 1500,1520p {path}"),
    "gemini": lambda path: call("read_file", {"file_path": path}),
    "opencode": lambda path: call("read", {"filePath": path, "offset": 1500, "limit": 20}),
}


@pytest.mark.parametrize("agent", READ)
def test_a_reviewer_reads_a_long_diff(repo, model, ask, agent):
    def read(request):
        return READ[agent](re.search(r"Read all of it in (\S+)", request.prompt)[1])

    model.on("Write", shell("seq -f 'line-%g-of-many' 3000 > long"))
    model.on("Review", read, say("Fine."))
    pids = [ask("Write", model="claude", worktree=True)["pid"] for _ in range(2)]
    ask("Review", model=agent, access="read-only", after=pids)
    assert "line-1500-of-many" in model.requests[-1].text
