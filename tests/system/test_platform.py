"""What the platform layer promises on every system. The portable path runs on Linux too."""

import os
import subprocess
import sys
from contextlib import closing
from subprocess import DEVNULL

import pytest

from aicli_core import system
from aicli_core.model.errors import Refused
from aicli_core.model.job_marker import VARIABLE, JobMarker
from aicli_core.model.jobs import ProcessId
from aicli_core.system import portable, process_tree, windows_shims
from aicli_core.testing import eventually, is_alive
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

if sys.platform == "linux":
    from aicli_core.system import linux

both_paths = pytest.mark.parametrize(
    "facts", [linux if sys.platform == "linux" else portable, portable], ids=["native", "portable"]
)


def test_a_lease_has_one_holder_at_a_time(tmp_path):
    path = tmp_path / "租约 é"
    with closing(system.Lease.take(path)):
        assert not lease_is_free(path)
    assert lease_is_free(path)


def test_a_reader_does_not_count_as_a_holder(tmp_path):
    (tmp_path / "lease").touch()
    with open(tmp_path / "lease", "rb"):
        assert lease_is_free(tmp_path / "lease")


def test_a_held_lease_can_be_deleted(tmp_path):
    with closing(system.Lease.take(tmp_path / "lease")):
        (tmp_path / "lease").unlink()
    assert not list(tmp_path.iterdir())


def test_a_lease_in_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        system.Lease.take(tmp_path / "missing" / "lease")


def test_a_detached_process_keeps_the_lease_when_its_starters_tree_is_killed(tmp_path):
    with subprocess.Popen(python(CLIENT, tmp_path)) as client, sleeper(tmp_path / "client"):
        assert not lease_is_free(tmp_path / "lease")
        with sleeper(tmp_path / "detached") as detached:
            process_tree.kill_tree(client)
            client.wait()
            assert is_alive(detached.pid)
            assert not lease_is_free(tmp_path / "lease")
    assert eventually(lambda: lease_is_free(tmp_path / "lease"))
    assert (tmp_path / "log").read_text() == "logged\n"


def test_kill_tree_ends_what_is_left_of_a_group(tmp_path):
    argv = python(ORPHANER, SLEEPER, "orphan")
    with system.start(argv, str(tmp_path), os.environ, DEVNULL, DEVNULL, DEVNULL) as leader:
        leader.wait()
    with sleeper(tmp_path / "orphan") as orphan:
        assert not system.group_is_empty(leader.pid)
        process_tree.kill_tree(leader)
        assert eventually(lambda: not is_alive(orphan.pid))


STOPPER = f"""
import os
from aicli_core.model.job_marker import JobMarker
from aicli_core.system.process_tree import processes_of, stop
print(stop(lambda: processes_of(JobMarker.parse(os.environ[{VARIABLE!r}]), None)))
"""


def test_orphans_that_nobody_adopted_are_found_by_their_mark(tmp_path):
    def marked(pid):
        return {**os.environ, VARIABLE: str(JobMarker(str(tmp_path), pid))}

    for name, pid in {"ours": 1, "other": 2}.items():
        argv = python(ORPHANER, SLEEPER, name, "in its own session")
        subprocess.run(argv, cwd=tmp_path, env=marked(pid), check=True)
    with sleeper(tmp_path / "ours") as ours, sleeper(tmp_path / "other") as other:
        code, survivors = output_of(python(STOPPER), tmp_path, marked(1))
        assert (code, survivors.strip()) == (0, b"[]")
        assert not is_alive(ours.pid)
        assert is_alive(other.pid)


def test_one_process_that_psutil_cannot_read_does_not_hide_the_others(tmp_path):
    """As on macOS, where it raises SystemError for some."""
    marked = {**os.environ, VARIABLE: str(JobMarker(str(tmp_path), 1))}
    subprocess.run(python(ORPHANER, SLEEPER, "ours", "own"), cwd=tmp_path, env=marked, check=True)
    fault = f"""
import psutil
def environ(process, real=psutil.Process.environ):
    if process.pid == {os.getpid()}:
        raise SystemError("returned a result with an exception set")
    return real(process)
psutil.Process.environ = environ
from aicli_core import system
from aicli_core.system import portable
assert portable.ancestors_variable("NOT_SET_ANYWHERE") is None
system.linux = portable
"""
    with sleeper(tmp_path / "ours") as ours:
        code, survivors = output_of(python(fault + STOPPER), tmp_path, marked)
        assert (code, survivors.strip(), is_alive(ours.pid)) == (0, b"[]", False)


@both_paths
def test_a_process_is_ended_only_if_its_start_time_fits(facts):
    argv = python("print('up', flush=True); print(input(), flush=True); input()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, env={**os.environ, "TOLD": "a=é"}, **pipes) as process:
        assert process.stdout.readline().strip() == b"up"
        identity = ProcessId(process.pid, facts.start_time(process.pid))
        assert facts.parents()[identity] == os.getpid()
        assert [facts.variable_of(process.pid, name) for name in ("TOLD", "OLD")] == ["a=é", None]
        facts.end(ProcessId(process.pid, "earlier"), force=True)
        process.stdin.write(b"alive\n")
        assert process.stdout.readline().strip() == b"alive"
        facts.end(identity, force=False)
        process.wait(30)


@both_paths
def test_a_start_time_lasts_until_the_process_ends_even_unreaped(facts):
    with subprocess.Popen(python("import sys; sys.stdin.read()"), stdin=subprocess.PIPE) as process:
        started = facts.start_time(process.pid)
        assert started is not None
        assert facts.start_time(process.pid) == started != facts.start_time(os.getpid())
        process.stdin.close()
        assert eventually(lambda: facts.start_time(process.pid) is None)
    assert facts.start_time(process.pid) is None


@both_paths
def test_a_variable_that_was_stripped_is_found_in_an_ancestor(facts, tmp_path):
    ask = f"import {facts.__name__} as facts; print(ascii(facts.ancestors_variable('PROBE')))"
    strip = f"import os, subprocess; del os.environ['PROBE']; subprocess.run({python(ask)})"
    _, output = output_of(python(strip), tmp_path, {**os.environ, "PROBE": "a → b"})
    assert output.decode().strip() == ascii("a → b")
    assert facts.ancestors_variable("PROBE") is None


def test_a_shell_command_keeps_its_quotes_and_its_exit_code(tmp_path):
    (tmp_path / "a b.py").write_text("import sys; print(sys.argv[1]); sys.exit(7)")
    command = f'echo first&& "{python("")[0]}" "a b.py" "c & d"'
    code, output = output_of(system.shell_command(command), tmp_path)
    assert (code, output.splitlines()) == (7, [b"first", b"c & d"])


PNPM_SHIM = r"""@SETLOCAL
@IF NOT DEFINED NODE_PATH (
  @SET "NODE_PATH=C:\pnpm\node_modules"
) ELSE (
  @SET "NODE_PATH=C:\pnpm\node_modules;%NODE_PATH%"
)
@IF EXIST "%~dp0\node.exe" (
  "%~dp0\node.exe"  "%~dp0\lib\cli.js" %*
) ELSE (
  @SET PATHEXT=%PATHEXT:;.JS;=;%
  node  "%~dp0\lib\cli.js" %*
)
"""
YARN_SHIM = r'@"%~dp0\lib\..\inner.cmd"   %*'


@pytest.fixture
def shim_folder(tmp_path):
    folder = tmp_path / "Jörg & 100% (x86)"
    folder.mkdir()
    (folder / "inner.cmd").write_text(NPM_SHIM)
    return folder


def resolve(folder, text, programs={"node": "node on PATH"}):  # noqa: B006
    (folder / "cli.CMD").write_text(text, "utf-8", newline="\r\n")
    return windows_shims.resolve(str(folder / "cli.CMD"), programs.get)


@pytest.mark.parametrize(
    "text",
    [NPM_SHIM, PNPM_SHIM, YARN_SHIM, "\ufeff" + NPM_SHIM],
    ids=["npm", "pnpm", "yarn", "bom"],
)
def test_a_shim_comes_down_to_node_and_its_script(shim_folder, text):
    script = str(shim_folder / "lib" / "cli.js")
    assert resolve(shim_folder, text) == ("node on PATH", script)
    (shim_folder / "node.exe").touch()
    assert resolve(shim_folder, text) == (str(shim_folder / "node.exe"), script)


def test_a_shim_keeps_the_flags_of_its_scripts_first_line(shim_folder):
    text = NPM_SHIM.replace('"%_prog%" ', '"%_prog%" --no-warnings=DEP0040')
    assert resolve(shim_folder, text)[1] == "--no-warnings=DEP0040"


def test_a_shim_of_a_native_program_needs_no_node(shim_folder):
    (shim_folder / "cli.exe").touch()
    text = NPM_SHIM.partition("\nIF EXIST")[0] + r'"%dp0%\cli.exe"   %*'
    assert resolve(shim_folder, text, {}) == (str(shim_folder / "cli.exe"),)


def test_a_shim_whose_node_is_missing_says_so(shim_folder):
    with pytest.raises(Refused, match="runs node, which was not found"):
        resolve(shim_folder, NPM_SHIM, {})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "set API_URL=elsewhere\n" + NPM_SHIM,
        'node "%APPDATA%\\cli.js" %*',
        "cd lib && node cli.js %*",
        "node cli.js %1 %2",
        "node a.js %*\nnode b.js %*",
        '"%~dp0\\cli.CMD" %*',
    ],
    ids=["empty", "setting", "variable", "compound", "numbered", "two calls", "calls itself"],
)
def test_any_other_batch_file_is_refused(shim_folder, text):
    with pytest.raises(Refused, match=r"cli\.CMD is a batch file"):
        resolve(shim_folder, text)
