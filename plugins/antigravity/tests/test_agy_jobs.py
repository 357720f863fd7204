import sys
import time
from datetime import datetime
from pathlib import Path

import psutil
import pytest

import aicli_plugin_antigravity as agy
from aicli_core.api import Probe, Refused
from aicli_plugin_antigravity.quota import query_usage
from aicli_plugin_antigravity.releases import check_agent

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in has a #! line")

OLD, NEW = "1.0.3", "1.5.13"


@pytest.fixture
def install(tmp_path, monkeypatch):
    program = tmp_path / "agy"
    monkeypatch.setenv("AGY_CLI_NAME", str(program))
    monkeypatch.setenv("AGY_STAND_IN", str(tmp_path))
    source = Path(__file__).with_name("agy_stand_in.py").read_text("utf-8")

    def install(version):
        (tmp_path / "version").write_text(version)
        program.write_text(f"#!{sys.executable}\n{source}# {version}\n", "utf-8")
        program.chmod(0o700)
        return Probe(agy.AGENT, timeout=60)

    return install


@pytest.fixture
def ask(client, folder):
    def ask(prompt, model="agy", **arguments):
        pid = client.run(prompt, work_folder=folder, model=model, **arguments)["pid"]
        return client.wait([pid], timeout=100)[0]

    return ask


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("prompt", ['--help "me"\n\n  with 世界', "語" * 400_000], ids=len)
def test_a_prompt_arrives_whole_and_the_answer_is_clean(install, ask, version, prompt):
    install(version)
    result = ask(prompt)
    assert result["status"] == "completed", result
    assert result["agentOutput"]["message"] == prompt


def test_dirs_and_agent_args_reach_it_and_an_image_is_refused(install, ask, tmp_path):
    install(NEW)
    (more := tmp_path / "more").mkdir()
    result = ask("where?", dirs=[str(more)], agent_args=["--log-file", "log"])
    assert result["agentOutput"]["message"] == f"{more} log"
    (image := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    with pytest.raises(Refused, match=r"a\.png"):
        ask("Look", attach=[str(image)])


def test_a_follow_up_counts_only_its_own_tokens(install, ask):
    install(NEW)
    first = ask("Hi")
    second = ask("Again", session_id=first["session_id"])
    assert second["session_id"] == "c-1"
    usage = {"inputTokens": 100, "cachedInputTokens": 10, "outputTokens": 7}
    assert first["usage"] == second["usage"] == usage


@pytest.mark.parametrize("version", [OLD, NEW])
def test_an_unknown_session_is_stopped_before_it_goes_on_afresh(install, ask, version):
    install(version)
    result = ask("hang", session_id="gone", timeout=60)
    assert result["error"]["kind"] == "session_not_found"


def test_a_spent_quota_says_when_to_retry_and_falls_back(install, ask):
    install(NEW)
    started = time.time()
    error = ask("Hi", "agy-spent-high")["error"]
    retry_at = datetime.fromisoformat(error["retryAt"]).timestamp()
    assert error["kind"] == "rate_limit"
    assert started - 1 <= retry_at - (4 * 3600 + 53 * 60 + 54) <= time.time()
    assert ask("Hi", "agy-spent-high", fallback=["agy"])["agentOutput"]["message"] == "Hi"


def test_a_task_that_agy_stops_on_exit_is_reported(install, ask):
    install(NEW)
    [warning] = ask("build")["warnings"]
    assert "stopped 1 unfinished background task" in warning


def test_silence_is_no_success(install, ask):
    install(OLD)
    assert "without an answer" in ask("say nothing")["error"]["message"]


def test_a_model_needs_a_newer_release_and_an_update_is_noticed(install, ask):
    install(OLD)
    assert "agy update" in ask("who are you", "agy-ultra")["error"]["message"]
    install(NEW)
    result = ask("who are you", "agy-ultra", reasoning_effort="low")
    assert result["agentOutput"]["message"] == "gemini-4-neon-xhigh None"
    assert "low was not used" in result["warnings"][0]
    result = ask("who are you", "agy-gemini-3.8-flash", reasoning_effort="low")
    assert result["agentOutput"]["message"] == "gemini-3.8-flash low"


def test_kill_reaches_an_agent_on_a_terminal(install, client, folder, tmp_path):
    install(OLD)
    pid = client.run("hang", work_folder=folder, model="agy")["pid"]
    while not ((tmp_path / "pid").exists() and (agent := (tmp_path / "pid").read_text())):
        time.sleep(0.02)
    process = psutil.Process(int(agent))
    client.kill_process(pid)
    assert client.get_result(pid)["error"]["kind"] == "killed"
    assert process.wait(30) is None


def test_doctor_lists_models_under_names_that_route_here(install):
    health = check_agent(install(NEW), list_models=True)
    assert (health.version, health.problems) == (NEW, ())
    names = [model.name for model in health.models]
    assert names == ["agy-gemini-3.8-flash-low", "agy-claude-sonnet-4-6"]
    assert "agy update" in check_agent(install(OLD), list_models=True).problems[0]


@pytest.mark.parametrize(("version", "transport", "left"), [(OLD, "pty", 93.4), (NEW, "cli", 75)])
def test_the_quota_is_read_without_spending_tokens(install, tmp_path, version, transport, left):
    report = query_usage(install(version))
    [row] = report.usage["models"]
    assert (report.transport, row["percentRemaining"]) == (transport, left)
    [window] = report.windows
    assert window.percent_used == pytest.approx(100 - left)
    assert row["model"] in window.name and "Remaining" not in window.name
    assert not (tmp_path / "spent-tokens").exists()


def test_nothing_is_typed_into_a_sign_in_screen(install, tmp_path):
    install(OLD)
    probe = Probe(agy.AGENT, timeout=4)
    (tmp_path / "signed-out").touch()
    with pytest.raises(Refused, match="Run `agy` to sign in"):
        query_usage(probe)
    assert not (tmp_path / "typed").exists()


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("prompt", ["Hello", "語" * 400_000], ids=len)
def test_workspace_takes_the_sandbox(install, ask, client, home, monkeypatch, version, prompt):
    if not (sandbox := client.host.sandbox().name):
        pytest.skip("there is no sandbox here")
    install(version)
    (own := home / ".gemini/antigravity-cli").mkdir(parents=True)
    (own / "version").write_text(version)
    monkeypatch.setenv("AGY_STAND_IN", str(own))  # the sandbox has a /tmp of its own
    result = ask(prompt, access="workspace")
    assert (result["status"], result["sandbox"]) == ("completed", sandbox), result
    assert result["agentOutput"]["message"] == prompt
