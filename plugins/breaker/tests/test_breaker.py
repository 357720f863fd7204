import subprocess

import pytest

from aicli_core.api import Refused, Request, Target
from aicli_core.testing import AI_CLI
from aicli_plugin_breaker.breaker import check


@pytest.fixture(autouse=True)
def enabled(home, monkeypatch):
    monkeypatch.delenv("AI_CLI_BREAKER_DISABLED")


@pytest.fixture
def attempt(client):
    """The breaker's veto of a start at a given time."""

    def attempt(at, prompt="same", agent="a", folder="/f", session=None):
        request = Request(folder, Target(agent), session_id=session)
        return check(client.host, request, prompt, lambda: 1000 + at)

    return attempt


def test_the_seventh_duplicate_refuses_every_start_until_the_cooldown_ends(attempt, monkeypatch):
    monkeypatch.setenv("AI_CLI_BREAKER_WINDOW_SEC", "3600")
    assert [attempt(second) for second in range(6)] == [None] * 6
    assert "120 more seconds. Reason: duplicate" in attempt(10)
    assert "20 more seconds" in attempt(110, "another")
    assert [attempt(130) for _ in range(6)] == [None] * 6
    assert attempt(130)


@pytest.mark.parametrize("field", ["prompt", "agent", "folder", "session"])
def test_a_start_that_differs_is_no_duplicate_but_counts_for_the_rate(attempt, field):
    assert not any(attempt(0, **{field: str(number)}) for number in range(30))
    assert "Reason: rate, 31 starts" in attempt(0, **{field: "last"})


def test_the_window_slides(attempt):
    assert not any(attempt(second) for second in range(0, 1000, 10))
    assert attempt(991)


def test_a_clock_set_back_does_not_hold_the_breaker_open(attempt):
    assert any(attempt(86400) for _ in range(7))
    assert attempt(0) is None


def test_warn_mode_only_logs(attempt, monkeypatch, capsys):
    monkeypatch.setenv("AI_CLI_BREAKER_MODE", " WARN ")
    assert not any(attempt(0) for _ in range(8))
    output = capsys.readouterr()
    assert (output.out, output.err.count("duplicate")) == ("", 2)


def test_disabled_neither_checks_nor_counts(attempt, monkeypatch):
    monkeypatch.setenv("AI_CLI_BREAKER_DISABLED", "TRUE")
    assert not any(attempt(0) for _ in range(40))
    monkeypatch.setenv("AI_CLI_BREAKER_DISABLED", "false")
    assert attempt(0) is None


@pytest.mark.parametrize(
    ("value", "admitted"), [("2", 2), *((bad, 6) for bad in ("0", "-1", "few", "nan", "inf", ""))]
)
def test_a_bad_limit_means_the_default(attempt, monkeypatch, value, admitted):
    monkeypatch.setenv("AI_CLI_BREAKER_DUP_LIMIT", value)
    assert [attempt(0) for _ in range(10)].count(None) == admitted


def test_the_rate_and_the_cooldown_can_be_set(attempt, monkeypatch):
    monkeypatch.setenv("AI_CLI_BREAKER_MAX_STARTS", "1")
    monkeypatch.setenv("AI_CLI_BREAKER_COOLDOWN_SEC", "0.5")
    assert [bool(attempt(at, str(at))) for at in (0, 1, 1.4, 1.5)] == [False, True, True, False]


def test_invalid_calls_do_not_count(start, monkeypatch):
    monkeypatch.setenv("AI_CLI_BREAKER_MAX_STARTS", "1")
    with pytest.raises(Refused, match="reasoning_effort"):
        start("pass", reasoning_effort="huge")
    start("pass")
    with pytest.raises(Refused, match="circuit breaker"):
        start("pass")


def test_ten_simultaneous_identical_starts_admit_exactly_six(client, folder, start, monkeypatch):
    monkeypatch.setenv("AI_CLI_BREAKER_WINDOW_SEC", "3600")
    argv = [*AI_CLI, "run", "say('hi')", "--model", "standin", "--cwd", folder]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    callers = [subprocess.Popen(argv, **pipes) for _ in range(10)]
    errors = [caller.communicate()[1] for caller in callers]
    assert sorted(caller.returncode for caller in callers) == [0] * 6 + [1] * 4
    assert sum("duplicate" in error for error in errors) == 4
    with pytest.raises(Refused, match="circuit breaker"):
        start("something else")
    results = client.wait([row["pid"] for row in client.list_processes()], timeout=0)
    assert [result["status"] for result in results] == ["completed"] * 6
