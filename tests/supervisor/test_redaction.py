"""A secret variable's value is in the raw logs, and in nothing else that a job leaves behind."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aicli_core.api import Message, Outcome, Secrets
from aicli_core.supervisor.redactor import Redactor
from aicli_core.testing import answer, eventually, kill_supervisor

KEY = "sk-Qm7Zr2Xv9Lp4Tn8Wb3Yc6Hd1Jf5Gs"
RAW = {"stdout.log", "stderr.log", "check.log", "prompt.txt", "stdin.txt"}
PRELUDE = 'key = os.environ["LAB_TOKEN"]\n'


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", KEY)


@pytest.fixture
def leaks(client):
    """The replies and stored files that have any eight characters of a secret."""

    def leaks(pid, secret=KEY):
        result = client.get_result(pid, verbose=True) | {"prompt": ""}
        peeked = client.peek([pid], since="start", include_tool_calls=True)
        places = {"result": json.dumps(result), "peek": json.dumps(peeked)}
        for path in client.host.state_dir.rglob("*"):
            # Closing the store's files here would drop this process's locks on them.
            if path.is_file() and path.name not in RAW and not path.name.startswith("jobs.db"):
                places[path.name] = path.read_text("latin-1")
        places["job"] = repr(client.host.job(pid))
        parts = [secret[at : at + 8] for at in range(len(secret) - 7)]
        return [name for name, text in places.items() if any(part in text for part in parts)]

    return leaks


def test_every_kind_of_event_is_redacted_and_the_raw_log_is_exact(run, client, leaks):
    script = """
tool(f"curl -H {key}", output=f"used {key}")
emit("ToolStarted", id="1", tool="write", input={"files": [{key: key}]})
emit("Notice", text=f"saw {key}")
emit("Details", values={"reasoning": key})
say(f"It is {key}.")
fail(message=f"bad key {key}")
"""
    result = run(PRELUDE + script)
    assert answer(result) == "It is [redacted]."
    assert result["error"]["message"] == "bad key [redacted]"
    assert result["warnings"] == ["saw [redacted]"]
    assert leaks(result["pid"]) == []
    assert KEY in (client.host.state_dir / f"jobs/{result['pid']}/stdout.log").read_text()


def test_a_secret_is_redacted_before_anything_is_cut(run, leaks):
    script = """
tool("x" * 985 + key + "y" * 5000 + key + "z" * 985, output="x" * 985 + key + "y" * 5000)
tool("x" * 105 + key)
emit("Notice", text="x" * 485 + key + "y" * 5000)
say("x" * 2985 + key)
"""
    result = run(PRELUDE + script)
    assert answer(result) == "x" * 2985 + "[redacted]"
    assert leaks(result["pid"]) == []


def test_a_secret_is_redacted_before_a_parser_cuts_it(install, run, leaks):
    install(
        """
from aicli_core.api import Agent, Notice, hookimpl, one_line
from aicli_core.testing.standin_plugin import build_command, parse_output

@hookimpl
def describe_agent():
    return Agent(id="cutter")

@hookimpl
def parse_stderr(line):
    return [Notice(one_line(line, 25))]
"""
    )
    result = run(PRELUDE + 'print("error: " + key, file=sys.stderr)', model="cutter")
    assert result["warnings"] == ["error: [redacted]"]


@pytest.mark.parametrize("secret", ['pa"ss\\wörd/🔑<with>&escapes', "line-one-of-a-key\nline-two"])
def test_escapes_do_not_hide_a_secret(run, monkeypatch, secret):
    monkeypatch.setenv("LAB_TOKEN", secret)
    script = r"""
say(key + " " + json.dumps(key) + " ")
line = json.dumps({"type": "Message", "text": key, "continues": True})
raw(line.replace("/", "\\/").replace("-", "\\u002d").encode() + b"\n")
"""
    assert answer(run(PRELUDE + script)) == '[redacted] "[redacted]" [redacted]'


def test_a_secret_that_is_streamed_slowly_is_redacted(run, leaks):
    script = """
say("It is ")
for letter in key + ", sk-ish and sk-Qm":
    say(letter, continues=True)
    time.sleep(0.02)
sys.exit(1)
"""
    result = run(PRELUDE + script)
    assert answer(result) == "It is [redacted], sk-ish and sk-Qm"
    assert leaks(result["pid"]) == []


def test_a_whole_message_does_not_wait_for_its_last_letter(start, client):
    pid = start('say("Running the tests"); until("go")')
    eventually(lambda: "agentOutput" in client.get_result(pid))
    assert answer(client.get_result(pid)) == "Running the tests"


@given(
    parts=st.lists(st.sampled_from([KEY, KEY + "-and-more", "s", "sk", "sk-Q", " ", "x" * 50])),
    data=st.data(),
    knows_values=st.booleans(),
)
def test_any_pieces_in_any_batches_give_the_same_text(parts, data, knows_values):
    known = Secrets([KEY, KEY + "-and-more"])
    secrets = known if knows_values else Secrets(fingerprints=known.fingerprints)
    # Each part ends in a dot or a secret, so that no two secrets overlap.
    text = "".join(part + "." for part in parts) + KEY
    cuts = sorted(data.draw(st.sets(st.integers(1, len(text) - 1))))
    held, events, batch = None, [], []
    for begin, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        batch.append(Message(text[begin:end], continues=begin > 0))
        if data.draw(st.booleans()):
            redactor = Redactor(secrets, held)
            events, held, batch = events + redactor.events(batch), redactor.held, []
    *pieces, _ = events + Redactor(secrets, held).events([*batch, Outcome()])
    shown = "".join(piece.text for piece in pieces)
    expected = text.replace(KEY + "-and-more", "[redacted]").replace(KEY, "[redacted]")
    # A first piece may have shown two letters, before anything said that more was to come.
    assert shown.replace("sk[", "[").replace("s[", "[") == expected


def test_the_tails_of_raw_logs_are_redacted_even_where_they_begin(run, leaks):
    result = run(PRELUDE + "print(key * 5000); print(key * 5000, file=sys.stderr); sys.exit(3)")
    for tail in (result["stdout"], result["stderr"], result["error"]["message"][-100:]):
        assert tail.replace("[redacted]", "").strip() == ""
    assert leaks(result["pid"]) == []


def test_a_checks_output_is_redacted(run, folder, leaks):
    (folder / "out").write_text(KEY * 200)
    result = run(
        'say("done")', verify=f"{'type' if os.name == 'nt' else 'cat'} out && exit 1", repairs=0
    )
    assert set(result["verify"]["output"].split("[redacted]")) == {""}
    assert leaks(result["pid"]) == []


def test_a_successor_redacts_without_the_environment(start, client, folder, monkeypatch, leaks):
    script = """
say("One " + key[:12])
until("go")
say(key[12:] + ", two " + key, continues=True)
tool("env", output=key)
"""
    pid = start(PRELUDE + script)
    eventually(lambda: "agentOutput" in client.get_result(pid))
    monkeypatch.delenv("LAB_TOKEN")
    kill_supervisor(client, pid)
    assert client.get_result(pid)["status"] == "running"
    (folder / "go").touch()
    [result] = client.wait([pid])
    assert (result["status"], answer(result)) == ("completed", "One [redacted], two [redacted]")
    assert leaks(pid) == []


def test_later_jobs_are_not_shown_it(run, monkeypatch):
    first = run(PRELUDE + f"say(key)  # {KEY}")
    monkeypatch.delenv("LAB_TOKEN")
    after = run("say(quoted)", after=[first["pid"]])
    handed = run("say(quoted)", session_id=first["session_id"], model="understudy")
    for quoted in (answer(after), answer(handed)):
        assert "[redacted]" in quoted and KEY not in quoted


def test_what_plugins_add_and_say_is_redacted(install, run, monkeypatch, leaks):
    monkeypatch.setenv("ACME_LOGIN", "configured-0123456789")
    install(
        """
import os
from msgspec.structs import replace
from aicli_core.api import Agent, Failure, Stage, Update, Variables, hookimpl
from aicli_core.testing import standin_plugin
from aicli_core.testing.standin_plugin import parse_output

@hookimpl
def describe_agent():
    return Agent(id="acme")

@hookimpl
def describe_variables():
    return Variables(configured=("ACME_LOGIN",))

@hookimpl
def build_command(launch):
    return replace(standin_plugin.build_command(launch), env={"A_KEY": "command-0123456789"})

@hookimpl
def prepare_job():
    return Update(env={"B_KEY": "update-0123456789"})

@hookimpl
def wrap_command(command, stage):
    return replace(command, env=command.env | {"C_KEY": "wrapper-0123456789"})

@hookimpl
def review_attempt():
    key = os.environ["LAB_TOKEN"]
    said = {"warnings": ("x" * 485 + key + "y" * 999,), "result": {"extra": [key]}}
    return Update(**said, output={"more": key}, verdict=Failure("agent", key))
"""
    )
    script = 'say(" ".join(os.environ[name] for name in ("A_KEY", "B_KEY", "C_KEY", "ACME_LOGIN")))'
    result = run(script, model="acme")
    assert answer(result).split() == ["[redacted]"] * 4
    assert (result["extra"], result["error"]["message"]) == (["[redacted]"], "[redacted]")
    assert leaks(result["pid"]) == []


def test_structured_output_is_redacted(run):
    script = """say('{"key": "%s"}' % key.replace("-", chr(92) + "u002d"))"""
    result = run(PRELUDE + script, output_schema={"type": "object"})
    assert result["agentOutput"]["data"] == {"key": "[redacted]"}


def test_paths_short_values_and_other_variables_stay(run, monkeypatch):
    variables = {
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/gcloud/service-account.json",
        "SHORT_KEY": "fifteen-letters",
        "KEYBOARD_LAYOUT": "us-international-dead-keys",
        "PIP_INDEX_URL": "https://ada:a-password-of-some-length@example.test",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = run(f"say(' '.join(os.environ[name] for name in {list(variables)}))")
    expected = " ".join(variables.values()).replace("a-password-of-some-length", "[redacted]")
    assert answer(result) == expected
