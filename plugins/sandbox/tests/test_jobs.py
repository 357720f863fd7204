"""A job's life in the sandbox: stopping, recovery, its own jobs, and what it is told."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from aicli_core.api import Refused
from aicli_core.testing import (
    ai_cli,
    answer,
    eventually,
    is_alive,
    kill_supervisor,
    processes_using,
)

SLEEPER = "import time; time.sleep(600)"
TOKEN = "made-up-token-0123456789"


def sleepers(home):
    found = []
    for process in processes_using(home / "state"):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (SLEEPER in process.cmdline())
    return found


@pytest.mark.parametrize("kind", ["killed", "timeout"])
def test_stopping_leaves_nothing(kind, backend, start, client, home):
    script = f"spawn({SLEEPER!r}, start_new_session=True, env={{}}); spawn({SLEEPER!r}).wait()"
    pid = start(script, timeout=3 if kind == "timeout" else 0)
    if kind == "killed":
        eventually(lambda: sleepers(home))
        tree = sleepers(home)[0].parent().children()
        client.kill_process(pid)
        assert [is_alive(child.pid) for child in tree] == [False, False]
    assert client.wait([pid])[0]["error"]["kind"] == kind
    assert not sleepers(home)


def test_only_a_server_that_was_detached_stays(backend, run, home):
    result = run(f"spawn({SLEEPER!r}); spawn({SLEEPER!r}, start_new_session=True); say('ok')")
    assert (result["status"], result.get("warnings")) == ("completed", None)
    assert len(sleepers(home)) == 1


def test_the_exit_code_comes_through(backend, run):
    assert run("fail(exit_code=7)")["exitCode"] == 7


def test_a_successor_carries_on(backend, start, client, folder, home):
    pid = start("write('began'); until('end'); write('.envrc'); say('whole')")
    eventually((folder / "began").exists)
    kill_supervisor(client, pid)
    (folder / "end").touch()
    [result] = client.wait([pid])
    assert answer(result) == "whole"
    assert any(".envrc" in warning for warning in result["warnings"])


def nested(run, *arguments, **options):
    """What the command printed, inside a job."""
    script = f"done = ai_cli(*{arguments!r}); say(done.stdout + done.stderr)"
    return answer(run(script, **options))


def test_a_job_starts_jobs_with_no_more_than_its_rights(backend, run, folder, home):
    (folder / "sub").mkdir()
    (folder / "sub/task").write_text("os.system('touch made ../beside ~/escaped'); say('child')")
    command = ("run", "--model", "standin", "--wait", "--cwd", "sub", "--prompt-file", "task")
    result = json.loads(nested(run, *command))
    assert (answer(result), result["sandbox"]) == ("child", backend)
    made = [path.exists() for path in (folder / "sub/made", folder / "beside", home / "escaped")]
    # Beside its own folder is still within its parent's. Only Landlock narrows it further, and
    # not beneath the mount of the private /tmp.
    is_narrowed = backend == "landlock" or not folder.is_relative_to("/tmp")
    assert made == [True, backend == "seatbelt" or not is_narrowed, False]


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        (["run", "--model=standin", "--access=full", "x"], "more than the calling job allows"),
        (["run", "--model=standin", "--cwd=..", "x"], "can only run jobs in"),
        (["run", "--model=standin", "--prompt-file=~/.ssh/key"], ".ssh/key"),
        (["run", "--model=standin", "--after=other", "x"], "No job is named"),
        (["run", "--session-id=SESSION", "x"], "only the sessions of its own jobs"),
        (["result", "5000001"], "not one that this sandboxed job has started"),
        (["logs", "5000001"], "cannot be done from a sandboxed job"),
        (["cleanup"], "does not let it"),
        (["config", "set", "defaultAccess", "full"], "does not let it"),
    ],
)
def test_a_job_is_refused_the_rest(arguments, refusal, backend, run, home, put, client):
    put(home / ".ssh/key", "say('key')")
    session = run("say('private')", name="other")["session_id"]
    assert refusal in nested(run, *(word.replace("SESSION", session) for word in arguments))
    assert client.host.count_jobs() == 2


def test_a_call_written_by_hand_reads_no_hidden_file(backend, run, home, put, folder):
    arguments = {"prompt_file": str(put(home / ".ssh/key")), "work_folder": str(folder)}
    call = {"tool": "run", "arguments": arguments, "folder": None, "limits": [None, 1, 1]}
    script = f"""
import socket
os.chdir(os.path.dirname(json.loads(os.environ['AI_CLI_JOB'])['socket']))
(way_out := socket.socket(socket.AF_UNIX)).connect('socket')
way_out.sendall({json.dumps(call).encode()!r} + b'\\n')
say(way_out.recv(999).decode())
"""
    assert "has to read its prompt file itself" in json.loads(answer(run(script)))["refusal"]


def test_a_job_lists_and_kills_its_own_and_is_killed_with_them(backend, run, start, client, folder):
    run("say('private')")
    pid = start(
        """
for name in 'ab':
    ai_cli('run', '--model=standin', '--name', name, 'until("never")')
ai_cli('kill', 'a')
write('draft', ai_cli('ps').stdout); os.rename('draft', 'listed'); until('never')
"""
    )
    eventually((folder / "listed").exists)
    listed = {row["pid"]: row["status"] for row in json.loads((folder / "listed").read_text())}
    assert listed == {pid: "running", pid + 1: "failed", pid + 2: "running"}
    client.kill_process(pid)
    assert client.get_result("b")["error"]["kind"] == "killed"


def test_python_and_mcp_work_inside(backend, run):
    program = """
import anyio, os, pathlib
from aicli_core.api import Client
from aicli_core.testing.mcp_client import call, mcp_server

async def main():
    first = Client().run("say('one')", model="standin", work_folder=pathlib.Path("."), wait=True)
    async with mcp_server({name: os.environ[name] for name in ("PATH", "PYTHONPATH")}) as server:
        more = {"workFolder": os.getcwd(), "after": [first["pid"]], "wait": 50}
        print(await call(server, "run", prompt="say(quoted)", model="standin", **more))

anyio.run(main)
"""
    result = run(f"say(subprocess.getoutput({shlex.join([sys.executable, '-c', program])!r}))")
    assert "'status': 'completed'" in answer(result)
    assert "one" in answer(result)


def test_the_agent_is_told_that_it_cannot_commit(backend, run, folder):
    assert answer(run("say('>' + quoted)")) == ">"
    subprocess.run(["git", "init", "-q", folder], check=True)
    assert ".git is read-only" in answer(run("say(quoted)"))


@pytest.mark.parametrize(
    "script",
    [
        "echo x >~/'my tools'/file",
        "touch ~/'my tools'/new",
        "cat ~/.aws/config",
        'echo "${DEPLOY_TOKEN:?}" >/dev/null',
    ],
)
def test_the_result_gives_the_command_that_allows_it(script, shell, home, put, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", TOKEN)
    put(home / "my tools/file")
    put(home / ".aws/config")
    script = f"({script}) && echo allowed"
    blocked = shell(script)
    assert "allowed" not in blocked["output"]
    [warning] = blocked["warnings"]
    assert ai_cli(*shlex.split(warning.split("`")[1])[1:]).returncode == 0
    allowed = shell(script)
    assert (allowed["output"].endswith("allowed\n"), allowed.get("warnings")) == (True, None)


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("mkdir ~/.config/tool", "sandbox.writable HOME/.config/tool`"),
        ("echo x >~/'a b'/c/file", "sandbox.writable 'HOME/a b/c'`"),
        ("git config --global a.b c", "needs access 'full'."),
        ("echo x >~/.bashrc", "needs access 'full'."),
        ("echo 'cat: ~/.ssh/id: No such file or directory'", None),
        ("echo 'If you see \"permission denied\" on ~/a, run chmod.'", None),
    ],
)
def test_no_advice_opens_more_than_was_needed(script, advice, shell, home, put):
    for name in (".config/gh/hosts.yml", "a b/c/file", ".bashrc", ".ssh/id"):
        put(home / name)
    put(home / ".gitconfig", "")
    warnings = shell(script).get("warnings", [])
    assert len(warnings) == bool(advice)
    assert all(text.endswith(advice.replace("HOME", str(home))) for text in warnings), warnings


def test_files_that_the_prompt_names_in_tmp(backend, run):
    if backend != "bubblewrap":
        pytest.skip("only mounts make /tmp private")
    with tempfile.NamedTemporaryFile("w", dir="/tmp", buffering=1) as given:
        given.write("given\n")
        result = run(f"write('{given.name}.out', open('{given.name}').read())")
    assert not os.path.exists(f"{given.name}.out")
    assert Path(result["warnings"][0].rpartition(" at ")[2][:-1]).read_text() == "given\n"


def test_an_agent_with_no_level_of_its_own_gets_workspace(backend, run, client, home):
    result = run("os.system('touch ~/escaped'); say(launch['access'])", model="understudy")
    assert (answer(result), (home / "escaped").exists()) == ("full", False)
    assert client.models()["agents"]["understudy"]["access"] == ["workspace", "full"]
    with pytest.raises(Refused, match="cannot enforce access 'read-only'"):
        run("say('x')", model="understudy", access="read-only")


def test_dirs_are_writable_and_nothing_beside_them(shell, tmp_path, backend, put):
    put(tmp_path / "lib/.git/config")
    (tmp_path / "other").mkdir()
    script = "; ".join(
        f"echo new > {tmp_path}/{it}" for it in ("lib/a", "other/a", "lib/.git/config")
    )
    shell(script, dirs=[tmp_path / "lib"])
    assert (tmp_path / "lib/a").exists() and not (tmp_path / "other/a").exists()
    if backend != "landlock":
        assert (tmp_path / "lib/.git/config").read_text() == "decoy\n"


def test_a_job_passes_on_only_what_it_has(backend, run, start, home, folder, tmp_path, put):
    stranger = start('until("never")', access="read-only")
    image = put(folder / "own.gif", "GIF89a")
    secret = put(home / ".ssh/key.gif", "GIF89a secret")
    (lib := tmp_path / "lib").mkdir()
    child = f'write({str(lib / "a")!r}); say(open(launch["attachments"][0]["path"]).read())'
    script = f"""
def child(*flags):
    return ai_cli("run", {child!r}, "--model=standin", "--wait", *flags)
done = json.loads(child("--attach", {image.name!r}, "--dirs", {str(lib)!r}).stdout)
refused = [
    child("--attach", {str(secret)!r}),
    child("--dirs", {str(home)!r}),
    child("--agent-args=-x"),
    ai_cli("send", {stranger}, "pass"),
]
followed = json.loads(ai_cli("send", done["pid"], "say('again')", "--wait").stdout)
answers = [it["agentOutput"]["message"] for it in (done, followed)]
say(json.dumps(answers + [it.stderr for it in refused]))
"""
    said = json.loads(answer(run(script, dirs=[lib])))
    causes = ["GIF89a", "again", "Cannot attach", "only its own dirs", "agent_args", "is not one"]
    assert all(cause in text for cause, text in zip(causes, said, strict=True)), said
    assert (lib / "a").exists()
