import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer


def models(result):
    return [attempt["model"] for attempt in result["attempts"]]


@pytest.mark.parametrize("kind", ["rate_limit", "auth"])
def test_another_agent_carries_on_in_the_same_folder(run, kind):
    script = f"""
if not os.path.exists('half'):
    write('half'); tool('make ' + 'half'); say('So far ' + 'so good')
    emit('Usage', input_tokens=7); fail({kind!r}, 'no more')
say(quoted)"""
    result = run(script, fallback=["understudy"])
    assert (result["status"], result["agent"]) == ("completed", "understudy")
    first, second = result["attempts"]
    assert first["error"] == {"kind": kind, "message": "no more"}
    assert (result["handoffFrom"], result["session_id"]) == (
        first["session_id"],
        second["session_id"],
    )
    assert "make half" in answer(result)
    assert "So far so good" in answer(result)
    assert result["usage"]["inputTokens"] == 107


def test_the_conversation_survives_a_model_that_fails_at_once(run):
    script = """
if model is None: say('So far ' + 'so good')
if model != 'standin-large': fail('rate_limit')
say(quoted)"""
    result = run(script, fallback=["standin-small", "standin-large"])
    assert models(result) == ["standin", "standin-small", "standin-large"]
    assert "So far so good" in answer(result)


def test_the_last_models_failure_is_the_jobs(folder):
    flags = ["--model", "standin", "--fallback", "standin-small", "--fallback", "standin-large"]
    done = ai_cli("run", "fail('rate_limit', str(model))", *flags, "--wait", cwd=folder)
    assert done.returncode == 1
    assert models(done.json) == ["standin", "standin-small", "standin-large"]
    assert done.json["error"] == {"kind": "rate_limit", "message": "standin-large"}


def test_it_happens_only_when_asked_and_only_for_those_errors(run):
    for result in (run("fail('rate_limit')"), run("fail('agent')", fallback=["understudy"])):
        assert (result["status"], result["agent"]) == ("failed", "standin")
        assert "attempts" not in result


@pytest.mark.parametrize(("model", "effort"), [("standin-small", "high"), ("understudy", "None")])
def test_an_effort_is_kept_where_it_exists(run, model, effort):
    script = "if not os.path.exists('x'): write('x'); fail('auth')\nsay(str(launch['effort']))"
    assert answer(run(script, fallback=[model], reasoning_effort="high")) == effort


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"fallback": ["standin", "nonesuch"]}, "Unknown model"),
        ({"fallback": ["understudy"], "access": "read-only"}, "cannot enforce"),
        ({"fallback": ["understudy"], "system_prompt": "Be brief."}, "no system_prompt"),
        ({"fallback": ["standin"] * 9}, "at most 8"),
    ],
)
def test_a_model_that_could_not_serve_is_refused_at_once(start, client, arguments, reason):
    with pytest.raises(Refused, match=reason):
        start("pass", **arguments)
    assert client.list_processes() == []


def test_a_model_that_has_gone_since_is_skipped(start, client, configure, folder):
    configure(aliasModel={"spare": "standin-small"})
    pid = start("until('go'); model or fail('auth')", fallback=["spare", "standin-large"])
    configure()
    (folder / "go").touch()
    [result] = client.wait([pid])
    assert models(result) == ["standin", "standin-large"]
    assert "Skipped fallback 'spare'" in result["warnings"][0]


def test_a_limit_during_a_repair_turn_hands_on_the_repair_and_not_the_task(run, folder):
    (folder / "prose.py").write_text(
        "if not model: emit('Usage', input_tokens=7); fail('rate_limit')\n"
        "write('told', quoted); say('[]')"
    )
    task = "with open('log', 'a') as log: log.write('done')\nsay('{}')"
    result = run(task, fallback=["standin-small"], output_schema={"type": "array"})
    assert (folder / "log").read_text() == "done"
    assert result["agentOutput"]["data"] == []
    assert "is not of type 'array'" in (folder / "told").read_text()
    assert result["usage"]["inputTokens"] == 207
