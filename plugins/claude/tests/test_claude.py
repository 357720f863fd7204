"""Claude's parser on recorded streams, and its quota and login answers."""

import json
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

import aicli_plugin_claude as claude
from aicli_core.api import Delivered, EndInput, QuotaWindow, Refused, Usage, UserMessage, Waiting
from aicli_core.testing import build, check_plugin, replay
from aicli_plugin_claude.health import Login
from aicli_plugin_claude.quota import query_usage

STREAMS = Path(__file__).parent / "streams"


def recording(name, part="stdout"):
    return (STREAMS / f"{name}.{part}").read_text("utf-8")


def play(name, **options):
    ending = {"stderr": recording(name, "stderr"), "exit_code": int(recording(name, "exit"))}
    return replay(claude, recording(name), **ending | options)


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def said(text, **extra):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}, **extra}


def result(text, **extra):
    return {"type": "result", "subtype": "success", "result": text, **extra}


def system(subtype, **extra):
    return {"type": "system", "subtype": subtype, **extra}


def running(kind):
    return system("background_tasks_changed", tasks=[{"task_id": "t", "task_type": kind}])


def test_the_common_rules():
    check_plugin(claude, *map(recording, ("shell", "http_429", "unknown_session", "background")))


def test_a_turn_with_a_failing_command():
    job = play("shell")
    assert (job.error, job.answer, job.warnings) == (None, "It failed.", ())
    assert job.usage == Usage(200, 80, 40, 0.001296)
    [tool] = job.tools
    assert (tool.tool, tool.status, tool.exit_code) == ("Bash", "failed", 3)


def test_a_resumed_turn_costs_only_its_own_share():
    assert play("resume").usage == Usage(100, 40, 20, 0.000648)


def test_an_older_releases_totals_count_only_for_a_new_session():
    def usage(name, **options):
        stream = recording(name).replace("model_usage_since_last_result", "other")
        return replay(claude, stream, **options).usage

    assert usage("background") == Usage(300, 120, 60, pytest.approx(0.001944))
    assert usage("resume", resumed="earlier") == Usage(100, 40, 20)


@pytest.mark.parametrize(
    ("figures", "usage"),
    [
        ({"usage": {"input_tokens": None, "output_tokens": 2}}, Usage(output_tokens=2)),
        ({"usage": {"input_tokens": 1}, "total_cost_usd": "0.1"}, Usage(1, 0)),
        ({"usage": [], "total_cost_usd": 0.1}, Usage(cost_usd=0.1)),
        ({"modelUsage": {"m": {"inputTokens": 1, "costUSD": "?"}}, "num_turns": "1"}, Usage(1, 0)),
    ],
)
def test_an_odd_figure_is_left_out(figures, usage):
    job = replay(claude, lines(result("Done.", **figures)))
    assert (job.error, job.answer, job.usage) == (None, "Done.", usage)


def test_an_odd_error_flag_is_no_success():
    assert replay(claude, lines(result("No.", is_error="true"))).error


@pytest.mark.parametrize(
    ("name", "kind", "reason"),
    [
        ("http_401", "auth", "scripted failure 401"),
        ("http_429", "rate_limit", "scripted failure 429"),
        ("http_500", "agent", "scripted failure 500"),
        ("cut_short", "agent", "malformed response"),
        ("unknown_session", "session_not_found", "No conversation found"),
    ],
)
def test_a_failure_has_its_kind_and_reason_and_is_no_answer(name, kind, reason):
    job = play(name, exit_code=0)
    assert (job.error.kind, job.answer) == (kind, "")
    assert reason in job.error.message
    assert (job.session_id is None) == (kind == "session_not_found")


def test_a_turn_cut_off_keeps_its_own_words_and_the_tokens_so_far():
    begun = recording("shell").partition('{"type":"user"')[0]
    job = replay(claude, begun + lines(said("A sub-agent's.", parent_tool_use_id="toolu_1")))
    assert (job.error.kind, job.answer, job.usage) == ("agent", "Running it.", Usage(100, 40, 20))


def test_several_turns_add_up():
    job = play("background")
    assert (job.error, job.answer) == (None, "Waiting.\n\nIt was stopped.")
    assert job.usage == Usage(300, 120, 60, pytest.approx(0.001944))


def test_a_later_turn_that_is_cut_off_is_counted_and_is_no_success():
    *begun, _ = recording("background").splitlines(keepends=True)
    job = replay(claude, "".join(begun))
    assert (job.error.kind, job.usage) == ("agent", Usage(300, 120, 40, 0.001296))


def test_results_that_were_held_back_are_answered_in_order():
    stream = lines(said("One."), system("init"), said("Two."), result("One."), result("Two."))
    assert replay(claude, stream).answer == "One.\n\nTwo."


def test_a_turn_that_failed_is_told_whichever_turn_it_was():
    good, bad = (said("Report."), result("Report.")), result("No.", is_error=True)
    job = replay(claude, lines(*good, system("init"), said("Also"), bad))
    assert (job.error.message, job.answer) == ("No.", "Report.\n\nAlso")
    job = replay(claude, lines(bad, system("init"), *good))
    assert (job.error, job.warnings) == (None, ("An earlier turn of Claude's failed: No.",))


def test_a_run_that_ends_within_a_later_turn_keeps_each_reply_and_fails():
    job = replay(claude, lines(said("One."), result("One."), system("init"), said("Two.")))
    assert (job.error.kind, job.answer) == ("agent", "One.\n\nTwo.")


@pytest.mark.parametrize("reason", [{"structured_output": {"a": 1}}, {"local_command": "compact"}])
def test_a_turn_may_rightly_end_with_no_text(reason):
    block = {"type": "tool_use", "name": "StructuredOutput", "input": {"a": 1}}
    call = {"type": "assistant", "message": {"content": [block]}}
    for stream in (lines(result("", **reason)), lines(call, result("", **reason))):
        job = replay(claude, stream)
        assert (job.error, job.warnings) == (None, ())


def events_of(*steps):
    """Each step is a line of Claude's, or a message for it."""
    state, events = {}, []
    for step in steps:
        if isinstance(step, UserMessage):
            events += claude.send_message(step, state)
        else:
            events += claude.parse_output(json.dumps(step), state)
    return events


def last_wait(*records):
    *_, last = (event for event in events_of(*records) if event != EndInput())
    return last.limit if isinstance(last, Waiting) else "none"


def wakeup(reply="Next wakeup scheduled for 17:09:00 (in 113s).", **given):
    call = {"type": "tool_use", "id": "w", "name": "ScheduleWakeup", "input": given}
    output = {"type": "tool_result", "tool_use_id": "w", "content": reply}
    return (
        {"type": "assistant", "message": {"content": [call]}},
        {"type": "user", "message": {"content": [output]}},
    )


def lifecycle(state, uuid="m", **extra):
    return {"type": "command_lifecycle", "command_uuid": uuid, "state": state, **extra}


FIRED = lifecycle("started", wakeup_source="loop_wakeup")
BUSY, IDLE = (system("session_state_changed", state=state) for state in ("running", "idle"))
STEER = lifecycle("started", "prompt"), UserMessage("m", "Also this."), lifecycle("queued")
DONE = result("Done.")


def test_only_sub_agents_are_waited_for_with_no_limit():
    server = running("local_bash")
    assert last_wait(DONE) == last_wait(*wakeup(), *wakeup("Stopped.", stop=True), DONE) == "none"
    assert last_wait(server, DONE) == last_wait(server, *wakeup(), DONE, FIRED, DONE) == 3600
    assert last_wait(running("local_agent"), DONE) is last_wait(server, *wakeup(), DONE) is None
    assert last_wait(server, DONE, system("init")) is None
    assert 113 < last_wait(*wakeup(), DONE) < 600
    assert last_wait(server, DONE, system("background_tasks_changed")) < 600


@pytest.mark.parametrize(
    "steps",
    [
        (DONE,),
        (BUSY, DONE, system("init"), DONE, IDLE),
        (*wakeup(), DONE, IDLE, FIRED, system("init"), DONE),
        (*wakeup("No such tool available"), DONE),
        (running("local_bash"), DONE, IDLE, system("background_tasks_changed"), BUSY, DONE, IDLE),
        (running("of_a_new_kind"), BUSY, DONE, IDLE),
        (*STEER, DONE, IDLE, lifecycle("started"), system("init"), DONE),
        (*STEER, DONE, lifecycle("cancelled")),
        (running("local_bash"), BUSY, result("No.", is_error=True)),
    ],
    ids=range(9),
)
def test_input_ends_once_no_more_work_is_due(steps):
    assert EndInput() not in events_of(*steps[:-1])
    assert EndInput() in events_of(*steps)


def test_a_message_is_delivered_only_once_claude_begins_on_it():
    assert Delivered("m") not in events_of(*STEER, DONE, lifecycle("cancelled"))
    assert Delivered("m") in events_of(*STEER, lifecycle("started"))
    assert claude.send_message(STEER[1], {}) is None, "an older Claude would not tell"


def test_a_message_that_a_hook_blocks_is_told():
    blocked = result("Not today.", num_turns=0, user_message_uuid="m")
    job = replay(claude, recording("answer") + lines(system("init"), blocked))
    assert (job.error, job.warnings) == (None, ("The model never saw a message: Not today.",))


def test_the_turn_of_a_message_decides_though_the_one_before_failed():
    failed = lifecycle("started", "prompt"), result("No.", is_error=True)
    stream = lines(*failed, lifecycle("started"), system("init"), DONE)
    job = replay(claude, stream, messages=[STEER[1]])
    assert (job.error, job.warnings) == (None, ("An earlier turn of Claude's failed: No.",))
    assert not any(getattr(event, "error", None) for event in job.events)


def test_a_server_that_is_started_again_and_again_is_not_waited_for_without_end():
    expired = system("task_notification", task_id="t", status="stopped", duration_ms=600_000)
    server = running("local_bash")
    assert last_wait(*[server, expired] * 6, server, result("Restarted.")) < 600


@pytest.mark.parametrize(
    "code", ["oauth_org_not_allowed", "cloud_credential_error", "account_on_hold"]
)
def test_claudes_codes_for_a_bad_login(code):
    stream = lines(said("No.", error=code), result("No.", is_error=True))
    assert replay(claude, stream).error.kind == "auth"


@pytest.mark.parametrize(
    ("stderr", "fix"),
    [
        (
            "--dangerously-skip-permissions cannot be used with root/sudo privileges",
            "ordinary user",
        ),
        ("error: unknown option '--restricted'", "claude update"),
    ],
)
def test_a_refusal_to_start_comes_with_its_fix(stderr, fix):
    message = replay(claude, "", stderr=stderr, exit_code=1).error.message
    assert fix in message
    assert stderr in message


def test_settings_with_a_bom_are_read_and_their_keys_stay_off_disk(home, tmp_path):
    (home / ".claude").mkdir()
    settings = json.dumps({"env": {"ANTHROPIC_API_KEY": "made-up"}, "model": "haiku"}, indent=2)
    (home / ".claude/settings.json").write_text(settings, "utf-8-sig", newline="\r\n")
    command = build(claude, tmp_path, access="read-only")
    assert command.env["ANTHROPIC_API_KEY"] == "made-up"
    assert "made-up" not in str([command.argv, *map(Path.read_text, tmp_path.iterdir())])


@pytest.mark.parametrize("text", ["{broken", '{"permissions": []}', '{"env": 7}'])
def test_deny_rules_are_never_dropped_silently(home, tmp_path, text):
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(text)
    with pytest.raises(Refused, match=r"settings\.json"):
        build(claude, tmp_path, access="workspace")


def test_a_key_is_billed_even_beside_a_subscription():
    assert Login(True, "claude.ai").billing == "subscription"
    assert Login(True, "claude.ai", "ANTHROPIC_API_KEY").billing == "api_key"


def answering(response):
    @contextmanager
    def talk(*arguments, env):
        reply = {"response": {"response": response}}
        yield SimpleNamespace(send=lambda message: None, receive=lambda **wanted: reply)

    return SimpleNamespace(talk=talk)


def test_the_usage_request_gives_percent_used(client):
    window = {"utilization": 0.5, "resets_at": "2030-01-01T10:00:00.250000+02:00"}
    limits = {"five_hour": window, "seven_day": {"utilization": None}, "seven_day_sonnet": None}
    usage = query_usage(answering({"rate_limits": limits}), client.host).usage
    assert (usage["sessionPercent"], usage["sessionResetAt"]) == (0.5, "2030-01-01T08:00:00.250Z")
    assert usage["weekAllModelsPercent"] is usage["weekSonnetPercent"] is None


def test_each_models_weekly_limit_is_given(client):
    scoped = [{"display_name": "Fable", "utilization": 100, "resets_at": "2030-01-01T08:00:00Z"}]
    scoped += [{"display_name": "Sonnet", "utilization": 7}, {"display_name": "Haiku"}]
    limits = {"seven_day_sonnet": None, "model_scoped": scoped, "extra_usage": {"utilization": 1}}
    report = query_usage(answering({"rate_limits": limits}), client.host)
    assert report.windows == (
        QuotaWindow("week sonnet", 7),
        QuotaWindow("fable, 7 d", 100, "2030-01-01T08:00:00.000Z"),
    )
    usage = report.usage
    [fable] = usage["weekOtherLimits"]
    assert (fable["name"], fable["percentUsed"], usage["weekSonnetPercent"]) == ("fable", 100, 7)
    assert fable["resetAt"] == "2030-01-01T08:00:00.000Z"


@pytest.mark.parametrize(
    ("age", "left", "percent"), [(5, 600, 42), (5, -1, None), (7200, 600, None)]
)
def test_a_jobs_figures_count_only_while_they_are_current(client, age, left, percent):
    info = {"rateLimitType": "five_hour", "utilization": 0.42, "resetsAt": time.time() + left}
    client.host.save("claude/quota", {"at": time.time() - age, "info": info})
    report = query_usage(answering({"rate_limits": None}), client.host)
    assert (report.usage and report.usage["sessionPercent"]) == percent
    assert [window.percent_used for window in report.windows] == ([percent] if percent else [])
    assert bool(report.reason) == (percent is None)


def retries(*statuses, delay=500):
    retry = {"type": "system", "subtype": "api_retry", "error": "no", "retry_delay_ms": delay}
    return lines(*(retry | {"attempt": n, "error_status": s} for n, s in enumerate(statuses, 1)))


@pytest.mark.parametrize(
    ("stream", "has_fallback", "kind"),
    [
        (retries(401, 401, 401, 401), False, "auth"),
        (retries(401) * 9, 0, None),  # a token that is renewed each time
        (retries(500, 500, 500, 401), True, None),
        (retries(*[500] * 9), True, None),
        (retries(529, 429, 529, 529), True, "rate_limit"),
        (retries(503, 503, 503, 503), True, "rate_limit"),
        (retries(503, 503, delay=9000), True, "rate_limit"),
        (retries(*[529] * 9), False, None),
        (retries(429, 429), True, None),
        (retries(429, 429, 429, 429), True, "rate_limit"),
        (retries(429, delay=60_000), True, "rate_limit"),
        (retries(*[429] * 9, delay=60_000), False, None),  # Claude is the last resort
    ],
    ids=range(12),
)
def test_retries_are_cut_short_only_where_waiting_is_no_use(tmp_path, stream, has_fallback, kind):
    state = build(claude, tmp_path, has_fallback=has_fallback).state
    job = replay(claude, stream + recording("answer"), state=state)
    assert (job.error and job.error.kind) == kind
