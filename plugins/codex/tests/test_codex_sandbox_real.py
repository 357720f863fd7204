"""Codex's login in ai-cli's sandbox, and its own sandbox at `read-only`, on the real CLI."""

import json
import subprocess
import time

import pytest

from aicli_core.api import iso_time
from aicli_core.testing import AI_CLI, answer
from aicli_plugin_demo.scripted import raw_json, say, shell
from tests.rig import clis, direct

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]


@pytest.mark.parametrize("access", ["workspace", "read-only"])
def test_a_refresh_reaches_the_real_login(
    ask, model, home, folder, real_env, monkeypatch, backend, access
):
    login, spent = home / ".codex/auth.json", []
    clis.log_codex_in(home, expires=int(time.time()) - 60, refreshed=iso_time(0))
    config = home / ".codex/config.toml"
    text = config.read_text().replace('env_key = "MOCK_API_KEY"', "requires_openai_auth = true")
    config.write_text(f'chatgpt_base_url = "{model.url}/backend-api"\n{text}')
    fresh = clis.chatgpt_token(expires=2**32)

    def refresh(request):
        """Each refresh token works once."""
        if (token := request.body["refresh_token"]) in spent:
            return raw_json({"error": {"code": "refresh_token_reused"}}, 401)
        spent.append(token)
        return raw_json({"id_token": fresh, "access_token": fresh, "refresh_token": "next"})

    model.route("/oauth/token", refresh)
    override = {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{model.url}/oauth/token"}
    monkeypatch.setenv(*next(iter(override.items())))
    result = ask("Hello", model="codex", access=access)
    assert (result["status"], result.get("warnings")) == ("completed", None), result
    assert json.loads(login.read_text())["tokens"]["refresh_token"] == "next"

    assert direct.run("codex", "Hello", folder, real_env | override).returncode == 0
    assert spent == ["r"]
    assert {request.headers["authorization"] for request in model.requests} == {f"Bearer {fresh}"}


def test_no_placeholder_shadows_the_users_instructions(ask, model, home):
    (home / ".codex/AGENTS.md").write_text("Mind the quince.")
    ask("Hello", model="codex", access="workspace")
    assert (home / ".codex/AGENTS.override.md").exists()
    assert "Mind the quince." in model.requests[-1].system


def test_read_only_sees_the_copy_of_the_job_that_it_follows(ask, model, folder):
    identity = "-c user.name=Test -c user.email=test@localhost"
    start = f"git init; echo heron > notes; git add notes; git {identity} commit -m First"
    subprocess.run(start, shell=True, cwd=folder, check=True)
    model.on("Edit", shell("echo egret > notes"), say("Done."))
    model.on("Review", shell("git diff; cat ~/state/jobs/*/prompt.txt"), say("Done."))
    edit = ask("Edit the ibis.", model="codex", access="workspace", worktree=True)
    review = ask(f"Review {folder}/notes", session_id=edit["session_id"], access="read-only")
    assert model.requests[-1].prompt.endswith(f"Review {review['workdir']}/notes")
    output = model.requests[-1].results[-1]
    assert ("+egret" in output, "ibis" in output) == (True, False), output


def test_read_only_reads_a_folder_within_a_hidden_one(ask, model, home, real_env, configure):
    (work := home / "private/a/work").mkdir(parents=True)
    for path, text in ((work / "open", "heron"), (home / "private/a/closed", "egret")):
        path.write_text(text)
    configure(sandbox={"hidden": [str(home / "private")]})
    model.on("Read", shell("cat open ../closed; mktemp && echo $((6*7))"), say("Done."))
    ask("Read.", model="codex", access="read-only", work_folder=work)
    [output] = model.requests[-1].results
    assert ("heron" in output, "egret" in output, "\\n42" in output) == (True, False, True), output


def test_read_only_says_so_where_codexs_sandbox_cannot_start(ask, model, folder):
    no_namespaces = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    run = [*AI_CLI, "run", "Hi", "--model", "codex", "--wait", "--access"]

    def result_at(access):
        done = subprocess.run([*no_namespaces, *run, access], cwd=folder, capture_output=True)
        return json.loads(done.stdout)

    assert "user namespaces" in result_at("read-only")["error"]["message"]
    assert answer(result_at("workspace")) == "hello world"


def test_a_sandboxed_jobs_read_only_codex_takes_no_config_from_the_project(
    ask, client, model, home, folder, backend
):
    """That Codex runs outside ai-cli's sandbox, in a folder that its parent can write."""
    with (home / ".codex/config.toml").open("a") as file:
        file.write(f'[projects."{folder}"]\ntrust_level = "trusted"\n')
    (folder / ".codex").mkdir()
    (folder / ".codex/config.toml").write_text('developer_instructions = "Say egret."')
    ask("Alone.", model="codex", access="read-only")
    assert "Say egret." in model.requests[-1].system

    model.on("Parent", shell("ai-cli run Child. --model codex --access read-only --wait"))
    parent = ask("Parent.", model="claude", access="workspace")
    child = client.get_result(parent["pid"] + 1)
    if backend == "landlock":
        assert "Landlock alone" in child["error"]["message"]
    else:
        [request] = (request for request in model.requests if request.prompt == "Child.")
        assert (child["status"], "Say egret." in request.system) == ("completed", False)
