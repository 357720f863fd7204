"""What only Windows has: Job Objects, consoles, PATHEXT, batch files and code pages."""

import json
import math
import os
import subprocess
import sys
import sysconfig
from contextlib import contextmanager

import pytest

from aicli_core import system
from aicli_core.model.agents import Binary
from aicli_core.model.errors import Refused
from aicli_core.system import binaries
from aicli_core.system import windows_api as api
from aicli_core.testing import answer, eventually, is_alive
from aicli_core.testing.mcp_client import call, mcp_server
from tests.platform_support import (
    CLIENT,
    NPM_SHIM,
    ORPHANER,
    SLEEPER,
    lease_is_free,
    output_of,
    python,
    sleeper,
)

KILL_ON_CLOSE = 0x2000
SILENT_BREAKAWAY = 0x1000
AWKWARD = ['a "b" & echo x > made %PATH%', "one\ntwo\r\nthree", "", "→ 日本語 🙂", "^ ! end\\"]


@contextmanager
def in_job_object(argv, flags):
    """As an MCP client runs its server. Leaving the block closes the Job Object."""
    job = api.create_job(KILL_ON_CLOSE | flags)
    access = api.PROCESS_SET_QUOTA | api.PROCESS_TERMINATE | api.PROCESS_SUSPEND_RESUME
    with subprocess.Popen(argv, creationflags=api.CREATE_SUSPENDED) as process:
        try:
            with api.opened_process(process.pid, access) as handle:
                api.add_to_job(job, handle)
                api.resume(handle)
            yield
        finally:
            api.close(job)


@pytest.mark.parametrize(
    "flags",
    [api.JOB_OBJECT_LIMIT_BREAKAWAY_OK, SILENT_BREAKAWAY, 0],
    ids=["breakaway", "silent breakaway", "no breakaway"],
)
def test_a_detached_process_outlives_its_starters_job_object(tmp_path, flags):
    with in_job_object(python(CLIENT, tmp_path), flags):
        assert eventually((tmp_path / "client").exists)
        assert eventually((tmp_path / "detached").exists)
    with sleeper(tmp_path / "detached") as detached:
        assert eventually(lambda: not is_alive(int((tmp_path / "client").read_text())))
        assert is_alive(detached.pid)
        assert not lease_is_free(tmp_path / "lease")


def test_a_detached_start_that_fails_raises_and_keeps_no_lease(tmp_path):
    lease = system.Lease.take(tmp_path / "lease")
    with open(tmp_path / "log", "ab") as log, pytest.raises(FileNotFoundError):
        system.start_detached([str(tmp_path / "none.exe")], str(tmp_path), os.environ, log, lease)
    lease.close()
    assert lease_is_free(tmp_path / "lease")


def test_a_started_process_has_a_console_but_no_window(tmp_path):
    code = (
        "from ctypes import windll; k = windll.kernel32\n"
        "print(bool(k.GetConsoleCP()), windll.user32.IsWindowVisible(k.GetConsoleWindow()))"
    )
    assert output_of(python(code), tmp_path) == (0, b"True 0\r\n")


@pytest.fixture
def npm(tmp_path, monkeypatch):
    """A CLI as npm installs it, with Python for its node."""
    folder = tmp_path / "Jörg's npm & more"
    (folder / "lib").mkdir(parents=True)
    (folder / "lib/cli.js").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    (folder / "tool").write_text("#!/bin/sh\n")
    (folder / "tool.ps1").touch()
    (folder / "tool.cmd").write_text(NPM_SHIM.replace("_prog=node", "_prog=python"))
    monkeypatch.setenv("PATH", f"{folder};{os.path.dirname(sys.executable)};{os.environ['PATH']}")
    return folder


def test_arguments_pass_an_npm_shim_unchanged(npm, tmp_path):
    code, output = output_of([*binaries.program_of(Binary("tool")), *AWKWARD], tmp_path)
    assert (code, json.loads(output)) == (0, AWKWARD)
    assert not (tmp_path / "made").exists()


def test_an_agent_from_npm_is_found_under_a_bare_path(npm, home, monkeypatch):
    monkeypatch.setenv("APPDATA", str(home))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    installed = npm.rename(home / "npm")
    assert binaries.program_of(Binary("tool")) == (sys.executable, str(installed / "lib/cli.js"))


def test_the_suffix_is_chosen_by_pathext_and_is_one_that_can_be_run(npm, monkeypatch):
    monkeypatch.setenv("PATHEXT", ".PS1;.EXE;.CMD")
    assert system.executable(str(npm / "tool")) == str(npm / "tool.cmd")
    (npm / "tool.exe").touch()
    assert system.executable(str(npm / "tool")) == str(npm / "tool.exe")
    assert system.executable(str(npm / "tool.cmd")) == str(npm / "tool.cmd")
    assert system.executable(str(npm / "tool.ps1")) is None
    monkeypatch.delenv("PATHEXT")
    assert system.executable(str(npm / "tool")) == str(npm / "tool.exe")


def test_programs_in_the_work_folder_are_never_found(tmp_path, monkeypatch):
    (tmp_path / "planted.exe").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f".;;{tmp_path.drive};{str(tmp_path).removeprefix(tmp_path.drive)}")
    assert binaries.find_program("planted") is None


def test_a_batch_file_is_never_started(tmp_path):
    (tmp_path / "wrapper.bat").write_text("echo ran > made\n")
    with pytest.raises(Refused, match="is a batch file"):
        output_of([str(tmp_path / "wrapper.bat"), "text"], tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_command_line_past_the_limit_is_explained(tmp_path):
    with pytest.raises(OSError, match="over Windows' limit"):
        output_of(python("", "🙂" * 17_000), tmp_path)


def test_a_shell_command_of_several_lines_is_refused():
    with pytest.raises(Refused, match="only the first line"):
        system.shell_command("echo fine\nexit 1")


@pytest.mark.anyio
async def test_a_job_outlives_the_job_object_of_the_mcp_sdks_client(client, folder):
    async with mcp_server() as server:
        script = "until('go'); say('still here')"
        started = await call(server, "run", prompt=script, workFolder=str(folder), model="standin")
    (folder / "go").touch()
    [result] = client.wait([started["pid"]], timeout=math.inf)
    assert (result["status"], answer(result)) == ("completed", "still here")


def test_kill_ends_an_orphan_that_has_lost_its_mark(client, start, folder):
    orphaner = python(ORPHANER, SLEEPER, "orphan")
    pid = start(
        f"del os.environ['AI_CLI_JOB']; subprocess.run({orphaner}); write('ready'); until('never')"
    )
    with sleeper(folder / "orphan") as orphan:
        eventually((folder / "ready").exists)
        client.kill_process(pid)
        assert not is_alive(orphan.pid)


def test_the_installed_command_keeps_text_whatever_the_code_page(folder):
    text = "→ 日本語 🙂 *.py %PATH%"
    command = [os.path.join(sysconfig.get_path("scripts"), "ai-cli.exe"), "run", "--wait"]
    options = {"capture_output": True, "cwd": folder, "encoding": "utf-8"}
    options["env"] = {**os.environ, "PYTHONUTF8": "0", "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*command, "--model", "standin", f"say({text!r})"], **options)
    assert answer(json.loads(done.stdout)) == text
    refused = subprocess.run([*command, "--model", "日本語", "hello"], **options)
    assert "日本語" in refused.stderr


def test_a_checks_two_streams_do_not_overwrite_each_other(run):
    result = run("say('done')", verify="echo to stdout&& echo to stderr>&2")
    assert result["verify"]["output"].splitlines() == ["to stdout", "to stderr"]
