"""The manual's overnight migration, with a reboot and a rate limit on the way."""

import json
import os
import re
import subprocess
import threading
import time

import pytest

from aicli_core.testing import ai_cli, eventually, kill_everything
from aicli_plugin_demo.scripted import fail, say, shell

FILES = [f"f{number:02}.txt" for number in range(int(os.environ.get("OVERNIGHT_FILES", 5)))]

pytestmark = [pytest.mark.real, pytest.mark.timeout(100 * len(FILES))]


def _plan_limit(resets):
    facts = {"status": "rejected", "reset": resets, "representative-claim": "five_hour"}
    return fail(429, headers={f"anthropic-ratelimit-unified-{k}": str(facts[k]) for k in facts})


class Migrator:
    """A model that looks before it edits only if it is told of an earlier run."""

    def __init__(self):
        self.half_way, self.rebooted = threading.Event(), threading.Event()
        self.limited = False

    def __call__(self, request):
        [*_, file] = re.findall(r"Migrate (\S+)\.", request.text)
        if file == FILES[-1] and self.rebooted.is_set() and not self.limited:
            self.limited = True
            return _plan_limit(resets=int(time.time()) + 3)
        if request.step == 0:
            unless_done = f"grep -q new {file} ||" if "did not finish" in request.prompt else ""
            return shell(f"{unless_done} echo new >> {file}")
        if file == FILES[len(FILES) // 2]:
            self.half_way.set()
            self.rebooted.wait()
        elif file > FILES[len(FILES) // 2]:
            self.rebooted.wait()
        return say(f"Migrate {file}")


def test_every_file_is_migrated_once(ask, model, folder, home, client, configure, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "made-up-subscription")
    for file in FILES:
        (folder / file).write_text("old\n")
    identity = (("config", "user.name", "test"), ("config", "user.email", "test@localhost"))
    for step in (("init", "-q"), *identity, ("add", "."), ("commit", "-qm", "Start")):
        subprocess.run(["git", *step], cwd=folder, check=True)
    configure(defaultAccess="workspace", maxConcurrent=2, onDone="cat >> endings")
    (home / "config/endings").touch()
    model.script = migrator = Migrator()

    def command(*words, **options):
        done = ai_cli(*words, cwd=folder, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.json

    checked = ("--max-cost", "20", "--fallback", "wait", "--verify", 'grep -q new "$AI_CLI_ITEM"')
    batch = ("run", "--model", "sonnet", "--name", "night", "--each", "-", *checked)
    command(*batch, "Migrate {item}.", input="\n".join(FILES))
    migrator.half_way.wait()
    interrupted = client.host.batch_pids(client.find_batch("night").pid)[len(FILES) // 2]
    session = eventually(lambda: client.find(interrupted).session_id)
    kill_everything(client)
    migrator.rebooted.set()

    again = client.host.jobs(command("retry", "--lost")["pids"])
    [resumed] = [job.pid for job in again if job.previous == interrupted]
    results = command("wait", "night", "--timeout", "0")
    assert results[-1]["attempts"][-2]["error"]["kind"] == "rate_limit"
    assert client.find(resumed).attempts[0].resumed == session

    def endings():
        lines = (home / "config/endings").read_text().split("\n")[:-1]
        return [json.loads(line)["counts"] for line in lines]

    eventually(lambda: {"completed": len(FILES)} in endings())
    assert len(command("apply", "night", "--resolve")) == len(FILES)
    assert {(folder / file).read_text() for file in FILES} == {"old\nnew\n"}
