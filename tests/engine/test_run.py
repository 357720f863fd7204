"""Starting a job, and what is refused before anything starts."""

import os
import sys

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer


def test_a_job_works_in_its_folder_and_reports_answer_session_and_usage(run, folder):
    result = run('write("made.txt", "x"); say("Working."); say("Done.")', name="first")
    assert (folder / "made.txt").read_text() == "x"
    assert result["pid"] == 5000001
    assert (result["status"], result["exitCode"], result["name"]) == ("completed", 0, "first")
    assert result["agentOutput"] == {"message": "Done.", "session_id": result["session_id"]}
    assert result["usage"] == {"inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 20}


def test_the_prompt_arrives_unchanged(run):
    prompt = '#--flag "q" $(x) %PATH% 日本語 🎉\r\n' + "#" * 2_000_000 + '\nsay(launch["prompt"])'
    assert answer(run(prompt)) == prompt


@pytest.mark.parametrize("saved", [b'say("\xc3\xa9")\n', b'\xef\xbb\xbfsay("\xc3\xa9")\r\n'])
def test_a_prompt_file_is_read_from_the_work_folder(run, client, folder, saved):
    (folder / "task.md").write_bytes(saved)
    pid = run(None, prompt_file="task.md")["pid"]
    assert client.get_result(pid, verbose=True)["prompt"] == 'say("é")\n'


def test_model_effort_and_system_prompt_reach_the_agent(run):
    script = """say(f'{model} {launch["effort"]} {launch["system_prompt"]}')"""
    assert answer(run(script, model="Standin-Ultra")) == "standin-large high None"
    told = run(script, model="standin:x:8b", reasoning_effort=" LOW ", system_prompt="Be brief")
    assert answer(told) == "x:8b low Be brief"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"prompt": " \n"}, "no prompt"),
        ({"prompt_file": "task.md"}, "exactly one"),
        ({"prompt": None, "prompt_file": "missing.md"}, "missing.md does not exist"),
        ({"prompt": "é" * (4 * 1024**2 + 1)}, "over 8 MiB"),
        ({"prompt": "x" * 100_001, "model": "understudy"}, "at most 100,000"),
        ({"prompt": "\ud800"}, "not valid Unicode"),
        ({"work_folder": "/no/such/folder"}, "does not exist"),
        ({"model": "standn-small"}, "nearest names are: standin-small"),
        ({"model": "--help"}, "no '-'"),
        ({"model": "standin:--help"}, "no '-'"),
        ({"session_id": "--resume"}, "no '-'"),
        ({"reasoning_effort": "max"}, "Use one of: low, high"),
        ({"model": "understudy", "reasoning_effort": "low"}, "Leave it out"),
        ({"model": "understudy", "access": "read-only"}, "cannot enforce"),
        ({"model": "understudy", "system_prompt": "x"}, "takes no system_prompt"),
        ({"model": "understudy", "session_id": "s", "fork": True}, "cannot fork"),
        ({"fork": True}, "needs a session_id"),
        ({"name": "123"}, "not just a number"),
        ({"timeout": -1}, "seconds"),
        ({"after": [5000099]}, "5000099 not found"),
        ({"colour": "red"}, "Unknown argument 'colour'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_and_starts_nothing(client, folder, arguments, says):
    good = {"prompt": "pass", "work_folder": folder, "model": "standin"}
    with pytest.raises(Refused, match=says):
        client.run(**good | arguments)
    assert client.list_processes() == []


@pytest.mark.parametrize("override", ["no-such-program", "./relative"])
def test_a_missing_binary_is_refused_naming_its_variable(start, monkeypatch, override):
    monkeypatch.setenv("CLAUDE_CLI_NAME", override)
    with pytest.raises(Refused, match="CLAUDE_CLI_NAME"):
        start("hello", model="sonnet")


def test_pids_are_not_reused_after_cleanup(run, client):
    first = run("pass")["pid"]
    assert client.cleanup_processes()["removedPids"] == [first]
    assert run("pass")["pid"] == first + 1


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX file modes")
def test_state_is_private_and_holds_no_environment(run, client, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-made-up-0123456789")
    assert answer(run('tool("x"); say(os.environ["SOME_API_KEY"][:3])')) == "sk-"
    state = client.host.state_dir
    for path in [state, *state.rglob("*")]:
        assert path.stat().st_mode & 0o077 == 0, path
        if path.is_file() and not path.name.endswith("-shm"):
            assert b"sk-made-up" not in path.read_bytes()


def test_python_files_in_the_work_folder_are_not_imported(run, folder, monkeypatch):
    (folder / "aicli_core").mkdir()
    for name in ("json.py", "msgspec.py", "aicli_core/__init__.py"):
        (folder / name).write_text(f"open({str(folder / 'imported')!r}, 'w')")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([".", os.environ["PYTHONPATH"]]))
    assert run("pass")["status"] == "completed"
    assert not (folder / "imported").exists()
