"""What the real `codex app-server` is told, and where it differs from `codex exec`."""

import subprocess
import time

import psutil
import pytest

from aicli_core.api import iso_time
from aicli_core.testing import answer, eventually, is_alive
from aicli_plugin_demo.scripted import call, say, shell
from tests.rig import clis
from tests.rig.steering import steer_across_a_takeover

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]


def test_messages_arrive_once_though_the_supervisor_dies(ask, model, client):
    steer_across_a_takeover("codex", ask, model, client)


def test_it_trusts_no_folder_opens_no_port_and_leaves_no_process(ask, model, home, folder):
    subprocess.run(["git", "init", folder], check=True)
    (folder / ".codex").mkdir()
    (folder / ".codex/config.toml").write_text('developer_instructions = "Say egret."')
    config = (home / ".codex/config.toml").read_text()
    servers, statuses = [], set()

    def look(request):
        for process in psutil.process_iter(["cwd", "name"]):
            if process.info == {"cwd": str(folder), "name": "codex"}:
                servers.append(process)
                statuses.update(socket.status for socket in process.net_connections())
        return say("Done.")

    model.on("Look", look)
    result = ask("Look.", model="codex", access="full")
    assert (psutil.CONN_ESTABLISHED in statuses, psutil.CONN_LISTEN in statuses) == (True, False)
    eventually(lambda: not any(is_alive(it.pid) for it in servers))
    for fork in (False, True):
        result = ask("Hello", session_id=result["session_id"], fork=fork)
        assert (result["status"], result.get("warnings")) == ("completed", None)
    assert (home / ".codex/config.toml").read_text() == config
    assert not any("Say egret." in request.system for request in model.requests)


@pytest.mark.parametrize("access", ["workspace", "read-only"])
def test_an_api_key_wins_over_the_login_and_is_saved_nowhere(
    ask, model, home, tmp_path, monkeypatch, access
):
    clis.log_codex_in(home, expires=2**32, refreshed=iso_time(time.time()))
    login, config = (home / ".codex/auth.json").read_text(), home / ".codex/config.toml"
    text = config.read_text().replace('env_key = "MOCK_API_KEY"', "requires_openai_auth = true")
    config.write_text(f'chatgpt_base_url = "{model.url}/backend-api"\n{text}')
    monkeypatch.setenv("CODEX_API_KEY", key := "sk-made-up-for-this-job")
    assert answer(ask("Hello", model="codex", access=access)) == "hello world"
    assert model.requests[-1].headers["authorization"] == f"Bearer {key}"
    assert (home / ".codex/auth.json").read_text() == login
    assert subprocess.run(["grep", "-rlsD", "skip", key, tmp_path, home], stdout=-1).stdout == b""


def test_no_job_runs_without_the_users_rules(ask, model, home):
    (home / ".codex/rules").mkdir()
    (home / ".codex/rules/mine.rules").write_text(
        'prefix_rule(pattern=["rm"], decision="forbidden"'
    )
    assert "mine.rules" in ask("Hello", model="codex")["error"]["message"]
    assert not model.requests


def test_a_question_is_refused_at_once(ask, model):
    options = [{"label": name, "description": name} for name in ("Red", "Blue")]
    question = {"id": "q", "header": "Colour", "question": "Which?", "options": options}
    model.on("Go", call("request_user_input", {"questions": [question]}), say("Done."))
    result = ask("Go.", model="codex", agent_args=["--enable=default_mode_request_user_input"])
    assert answer(result) == "Done."
    assert "requestUserInput" in str(result["warnings"])


@pytest.mark.usefixtures("no_sandbox")
def test_its_own_sandbox_opens_other_folders_only_for_the_job_that_names_them(ask, model, tmp_path):
    (other := tmp_path / "other").mkdir()
    model.on("First", shell(f"touch {other}/first {tmp_path}/first"), say("Done."))
    model.on("Second", shell(f"touch second {other}/second"), say("Done."))
    first = ask("First.", model="codex", access="workspace", dirs=[str(other)])
    second = ask("Second.", session_id=first["session_id"], dirs=[])
    assert list(tmp_path.rglob("first")) == [other / "first"]
    assert [str(path.parent) for path in tmp_path.rglob("second")] == [second["workdir"]]
