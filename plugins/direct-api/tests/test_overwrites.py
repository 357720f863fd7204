"""`write_file` undoes no change that was made while its session went on."""

import shutil
import sys
import time
from pathlib import Path

import pytest

from aicli_core.testing import eventually
from aicli_plugin_demo.scripted import call, say, shell, write

READ = call("read_file", {"path": "f"})


@pytest.fixture
def tick(tmp_path):
    """Wait until a change gets a time after now, as a file system's clock can lag."""

    def tick():
        now, probe = time.time(), tmp_path / "probe"
        eventually(lambda: probe.write_text("x") and probe.stat().st_mtime > now)

    return tick


@pytest.mark.skipif(sys.platform == "win32", reason="there, every file must be read first")
def test_a_file_that_has_not_changed_in_the_session_needs_no_read(agent, model, folder):
    for name in "fg":
        (folder / name).write_text("old")
    model.on("first", write("f", "new"), say("ok"))
    model.on("second", write("g", "new"), say("ok"))
    agent("second", session_id=agent("first").session)
    assert (folder / "f").read_text() == (folder / "g").read_text() == "new"


@pytest.mark.parametrize("look", [READ, shell("cat f"), call("grep", {"pattern": "old"})])
@pytest.mark.parametrize("fork", [False, True])
def test_an_edit_between_jobs_is_kept(agent, model, folder, tick, look, fork):
    (folder / "f").write_text("old")
    model.on("look", look, say("ok"))
    model.on("write", write("f", "new"), say("ok"))
    session = agent("look").session
    tick()
    (folder / "f").write_text("the user's")
    session = agent("chat", session_id=session, fork=fork).session
    agent("write", session_id=session)
    assert (folder / "f").read_text() == "the user's"
    assert "have not seen" in model.requests[-1].results[-1]


def test_a_session_of_the_last_release_must_read_before_it_writes(agent, model, folder, sessions):
    shutil.copy(Path(__file__).with_name("sessions") / "finished.json", sessions / "old.json")
    (folder / "f").write_text("the user's")
    model.on("blind", write("f", "new"), say("ok"))
    model.on("careful", READ, write("f", "new"), say("ok"))
    agent("blind", session_id="old")
    assert (folder / "f").read_text() == "the user's"
    agent("careful", session_id="old")
    assert (folder / "f").read_text() == "new"


@pytest.mark.parametrize(("moved", "path"), [("a/b/f", "new"), ("a", "new/b/f")])
def test_a_file_that_was_moved_into_place_is_kept(agent, model, folder, tick, moved, path):
    def move_and_write(request):
        tick()
        (folder / moved).rename(folder / "new")
        return write(path, "new")

    (folder / "a/b").mkdir(parents=True)
    (folder / "a/b/f").write_text("the user's")
    model.on("", move_and_write, say("ok"))
    agent()
    assert (folder / path).read_text() == "the user's"


def test_a_read_does_not_count_for_a_write_in_the_same_reply(agent, model, folder):
    def edit_and_write(request):
        (folder / "f").write_text("the user's")
        return READ + write("f", "new")

    (folder / "f").write_text("old")
    model.on("", READ, edit_and_write, say("ok"))
    agent()
    assert (folder / "f").read_text() == "the user's"
