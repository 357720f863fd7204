"""A batch's jobs work in copies, and are seen, retried, applied and discarded together."""

import sys
from pathlib import Path

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer, eventually
from aicli_core.testing.driving import processes_using


def test_an_each_batch_is_retried_in_its_copies_and_merged_as_one_start(
    repo, start, client, changes, tmp_path, monkeypatch
):
    script = f"""
if not os.path.exists("{{item}}"): write("{{item}}", "done")
elif "did not finish" not in quoted: write("{{item}}", "twice")
if "{{item}}" != "a" and not os.path.exists({str(tmp_path / "fixed")!r}): fail()"""
    batch = start(script, each=["a", "b", "given-up"], name="all", verify='test -e "$AI_CLI_ITEM"')
    first = client.wait(["all"])
    assert not (repo / "a").exists()
    changes(batch + 3, "discard")
    (tmp_path / "fixed").touch()
    [again] = client.wait(client.retry(["all"])["pids"])
    assert (again["item"], again["workdir"]) == ("b", first[1]["workdir"])
    diff = changes("all")["diff"]
    assert diff.index(f"# Job {batch + 1} (a,") < diff.index(f"# Job {again['pid']} (b,")
    monkeypatch.delenv("AI_CLI_BREAKER_DISABLED")
    monkeypatch.setenv("AI_CLI_BREAKER_MAX_STARTS", "1")
    merged = ai_cli("apply", "all", "--resolve", cwd=repo, check=True)
    assert len(merged.json) == 2 and "1 discarded" in merged.stderr
    assert [(repo / item).read_text() for item in "ab"] == ["done", "done"]
    assert not (repo / "given-up").exists()
    assert client.cleanup_processes(["all"])["kept"] == []


def test_a_failure_that_changed_nothing_is_retried_after_cleanup(repo, start, client, changes):
    script = 'fail() if "{item}" == "b" and not launch["session_id"] else write("{item}")'
    start(script, each=["a", "b"], name="all")
    client.wait(["all"])
    assert client.cleanup_processes()["removed"] == 0
    assert "# Job" in changes("all")["diff"]
    client.wait(client.retry(["all"])["pids"])
    assert not (repo / "b").exists()
    changes("all", "apply")
    assert (repo / "a").exists() and (repo / "b").exists()


def test_best_of_n(repo, start, run, client, changes):
    script = 'write("a.txt", f"by {model}\\n"); model == "standin-bad" and fail()'
    models = ["standin-small", "standin-bad", "standin-large"]
    batch = start(script, model=None, models=models, name="tries")
    told = answer(run("say(quoted)", after=["tries"], access="read-only"))
    assert all(f"+by {model}" in told for model in models)
    with pytest.raises(Refused, match=rf"rivals.*{batch + 3} \(standin-large\)"):
        changes("tries", "apply")
    changes(batch + 3, "apply")
    assert [reply["pid"] for reply in changes("tries", "discard")] == [batch + 1, batch + 2]
    assert (repo / "a.txt").read_text() == "by standin-large\n"
    assert client.retry(["tries"])["count"] == 0


def test_a_completed_copy_gives_up_ignored_files_but_no_work(repo, commit, start, run, client):
    (repo / ".gitignore").write_text("node_modules/\n.env\nnotes/\n")
    commit()
    for path in ("node_modules/x/index.js", ".env", "notes/old"):
        (repo / path).parent.mkdir(parents=True, exist_ok=True)
        (repo / path).write_text("mine")
    start('write("notes/new"); write("{item}")', each=["b"], name="one", verify="test -e .env")
    [result] = client.wait(["one"])
    assert {it.name for it in Path(result["workdir"]).iterdir()} >= {"b", "notes"}
    assert not any(Path(result["workdir"], name).exists() for name in (".env", "node_modules"))
    look = 'say(open("node_modules/x/index.js").read() + open(".env").read())'
    assert answer(run(look, session_id=result["session_id"], name="one")) == "minemine"
    [applied] = ai_cli("apply", "one", cwd=repo, check=True).json
    assert applied["changes"]["files"] == ["b"]


def test_a_retry_keeps_a_copy_that_began_at_a_base_and_got_no_session(repo, run, client):
    first = run("say(os.getcwd())", base="HEAD", setup="test -e tried || ! touch tried")
    assert first["error"]["kind"] == "setup"
    [again] = client.wait(client.retry([first["pid"]])["pids"])
    assert (again["status"], again["workdir"]) == ("completed", first["workdir"])


def test_a_batchs_merge_queue_shares_one_cap_and_ends_once(
    repo, commit, start, client, configure, home
):
    def merged():
        steps = ai_cli("apply", "all", "--resolve", cwd=repo).json
        eventually(lambda: not processes_using(client.host.state_dir))
        return steps

    (repo / "prose.py").write_text(
        "write('a.txt', 'merged'); emit('Usage', input_tokens=600)\n"
        "if not os.path.exists('resolved'): write('resolved'); emit('Outcome'); sys.exit()\n"
        "until('never')"
    )
    commit()
    start('write("a.txt", "{item}")', each=list("abcd"), name="all", max_tokens=1000, timeout=120)
    client.wait(["all"], timeout=0)
    eventually(lambda: not processes_using(client.host.state_dir))
    record = "import json, sys; print(json.load(sys.stdin)['pid'], file=open('ended', 'a'))"
    configure(onDone=f'"{sys.executable}" -c "{record}"')
    steps = merged()
    assert [it.get("error", {}).get("kind") for it in steps] == [None, None, "budget", "dependency"]
    assert "has used 1,200 tokens" in steps[2]["error"]["message"]
    client.tool("changes")(steps[2]["name"].removeprefix("merge-"), "discard")
    (repo / "resolved").unlink()
    [last] = merged()
    assert (home / "config/ended").read_text().split() == [str(steps[2]["pid"]), str(last["pid"])]
