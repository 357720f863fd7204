import asyncio
import subprocess
import threading
import time

import msgspec
import pytest

from aicli_core.api import Client, Message
from aicli_core.testing import ai_cli, eventually, save_finished_jobs
from aicli_plugin_top.app import Top
from aicli_plugin_top.confirm import Confirm
from aicli_plugin_top.listing import Listing

pytestmark = pytest.mark.anyio

NASTY = "[bold]x[/nope] \x1b]0;title\x07\x1b[2J\x9b"


def screen(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.05)


async def see(app, text):
    try:
        await until(lambda: text in screen(app))
    except AssertionError:
        pytest.fail(f"{text!r} is not in:\n{screen(app)}")


async def answer(pilot, key, reply):
    await pilot.press(key)
    await see(pilot.app, "[y] yes")
    await pilot.press(reply)
    await until(lambda: not isinstance(pilot.app.screen, Confirm))


@pytest.fixture
def repo(folder):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    subprocess.run(
        ["git", *identity, "commit", "-qm", "1", "--allow-empty"], cwd=folder, check=True
    )
    return folder


async def test_a_new_job_appears_and_is_followed_to_its_end(client, start, folder):
    async with (app := Top(client)).run_test() as pilot:
        await see(app, "No jobs")
        await pilot.press("k", "a", "d", "d", "down")
        start(
            "[say(f'step {n}') for n in range(99)]; until('go'); say('The End'[::-1])", name="live"
        )
        await see(app, "step 98")
        assert "running" in screen(app) and "live" in screen(app)
        (folder / "go").touch()
        await see(app, "dnE ehT")
        await see(app, "1 completed")
        assert " 120 " in screen(app)


async def test_kill_asks_first_and_hits_the_job_that_it_named(client, start):
    pid = start("until('never')")
    async with (app := Top(client)).run_test() as pilot:
        await see(app, "1 running")
        await answer(pilot, "k", "n")
        assert client.host.job(pid).ended is None
        await pilot.press("k")
        newer = start("until('never')")
        await until(lambda: len(app.jobs.rows) == 2)
        await pilot.press("y")
        await see(app, "killed")
    assert client.host.job(pid).error.kind == "killed"
    assert client.host.job(newer).ended is None


async def test_diff_apply_and_discard(client, run, repo):
    kept = run("write('kept.txt', 'yes\\x1b[2J\\n')", worktree=True)["pid"]
    run("write('dropped.txt', 'no\\n')", worktree=True)
    async with (app := Top(client)).run_test(notifications=True) as pilot:
        await see(app, "transcript")
        await pilot.press("d")
        await see(app, "+no")
        await answer(pilot, "x", "y")
        await see(app, "diff, discarded")
        await answer(pilot, "a", "y")
        await see(app, "was discarded")
        await pilot.press("down")
        await see(app, "+yes\\x1b[2J")
        await answer(pilot, "a", "escape")
        assert client.tool("changes")(kept)["state"] == "unapplied"
        await answer(pilot, "a", "y")
        await see(app, "diff, applied")
    assert [path.name for path in repo.glob("*.txt")] == ["kept.txt"]


async def test_without_the_worktree_plugin_its_keys_are_gone(run, monkeypatch):
    run("say('hi')")
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", "worktree")
    async with (app := Top(Client())).run_test() as pilot:
        await see(app, "Kill")
        await pilot.press("d", "a")
        await see(app, "transcript")
        assert "Apply" not in screen(app)


NOTES = f"""
from aicli_core.api import ActionReport, JobAction, JobView, Page, StyledLine, hookimpl

def show(client, job):
    return Page("its notes", [StyledLine(client.host.load(f"extra/{{job.pid}}") or "no notes")])

def flag(client, job):
    client.host.save(f"extra/{{job.pid}}", {NASTY!r})
    return ActionReport("flagged")

@hookimpl
def job_controls():
    return [JobView("notes", "o", show), JobAction("flag", "f", flag, "Mark {{job}}?")]
"""


async def test_any_plugins_views_and_actions_get_their_keys(install, client, run):
    install(NOTES)
    pid = run("pass")["pid"]
    async with (app := Top(client)).run_test(notifications=True, size=(100, 24)) as pilot:
        await see(app, "d Diff  a Apply  u Undo  x Discard  o Notes  f Flag  k Kill  q Quit")
        await see(app, "transcript")
        await pilot.press("d", "o")
        await see(app, "no notes")
        await pilot.press("f")
        await see(app, f"Mark {pid}?")
        await pilot.press("y")
        await see(app, f"Job {pid}: flagged")
        await see(app, "[bold]x[/nope] \\x1b]0;title")
        await pilot.press("o")
        await see(app, "transcript")


async def test_an_agents_text_stays_text(client, start):
    start(f"say({NASTY!r}); tool({NASTY!r}, {NASTY!r}); until('never')", name="[/b][i]")
    async with (app := Top(client)).run_test() as pilot:
        await see(app, "$ [bold]x[/nope]")
        assert "[/b][i]: transcript" in screen(app)
        assert not {"\x1b", "\x07", "\x9b"} & set(screen(app))
        await pilot.press("k")
        await see(app, "[/b][i], and all")


async def test_a_thousand_jobs_and_a_huge_log(client, run):
    host = client.host
    job = host.job(run("pass")["pid"])
    with host.files(job.pid).events.open("r+b") as log:
        log.truncate(2**27)  # one line that a reader from the start would have to swallow
        log.seek(2**27)
        log.writelines(b"\n" + msgspec.json.encode(Message(f"line {n}")) for n in range(20_000))
        size = log.tell()
    copies = (msgspec.structs.replace(job, pid=job.pid + n) for n in range(1, 1000))
    save_finished_jobs(client, [msgspec.structs.replace(job, events_size=size), *copies])
    async with (app := Top(client)).run_test() as pilot:
        await see(app, "1000 completed")
        await pilot.press("end")
        await see(app, f">{job.pid} completed")
        await see(app, "line 19999")
        await pilot.press("tab", "home")
        await see(app, f"ai-cli logs {job.pid}")


async def test_keys_answer_while_the_engine_is_stuck(client, run, monkeypatch):
    first, _ = run("pass")["pid"], run("pass")
    async with (app := Top(client)).run_test() as pilot:
        await see(app, "2 completed")
        stuck, release = threading.Event(), threading.Event()

        def listing(**filters):
            stuck.set()
            release.wait()
            return []

        monkeypatch.setattr(client, "list_processes", listing)
        try:
            await until(stuck.is_set)
            await pilot.press("down")
            await see(app, f"{first}: transcript")
        finally:
            release.set()
        await see(app, "No jobs")


def test_top_without_a_terminal_names_the_alternatives():
    done = ai_cli("top")
    assert done.returncode == 1 and "ai-cli ps" in done.stderr


async def test_apply_says_what_it_left_out(client, run, repo):
    run("write('.gitignore', '*.csv'); write('report.csv', '1')", worktree=True)
    async with (app := Top(client)).run_test() as pilot:
        await see(app, "transcript")
        await answer(pilot, "a", "y")
        await until(lambda: any("report.csv" in note.message for note in app._notifications))


def test_finished_jobs_are_read_again_only_when_the_list_changes(
    client, start, run, folder, monkeypatch
):
    def in_step():
        rows = listing.read(), Client().list_processes()
        ours, true = ([(row["pid"], row["status"]) for row in each] for each in rows)
        return ours == true

    listing = Listing(client)
    slow = start("until('go')")
    oldest, *_ = (run("pass")["pid"] for _ in range(3))
    age = listing.read()[-1]["ageSec"]
    with monkeypatch.context() as patch:
        asked, list_processes = [], client.list_processes
        patch.setattr(
            client,
            "list_processes",
            lambda limit, fold: list_processes(limit=asked.append(limit) or limit),
        )
        assert in_step() and asked == [2]
        assert listing.read()[-1]["ageSec"] > age
    client.cleanup_processes([oldest])
    assert in_step()
    run("pass")
    assert in_step()
    (folder / "go").touch()
    client.wait([slow])
    assert in_step()


def test_the_listing_follows_jobs_through_the_queue(client, configure, start, run):
    def listed():
        return [(row["pid"], row["status"]) for row in listing.read()]

    configure(maxConcurrent=1)
    listing, done = Listing(client), run("pass")["pid"]
    a, b, c, d = (start("until('never')") for _ in range(4))
    old = (done, "completed")
    assert listed() == [(a, "running"), (d, "queued"), (c, "queued"), (b, "queued"), old]
    client.kill_process(c)
    assert listed() == [(a, "running"), (d, "queued"), (b, "queued"), (c, "failed"), old]
    client.kill_process(a)
    eventually(lambda: client.find(b).status == "running")
    assert listed() == [(b, "running"), (d, "queued"), (c, "failed"), (a, "failed"), old]
