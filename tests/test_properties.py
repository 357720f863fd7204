"""Properties of every parser, and of the life cycle. Each run tries the same examples."""

import json
from collections import Counter
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from aicli_core.api import Failure, Host, Job, Refused
from aicli_core.engine import queue
from aicli_core.engine.host import engine_of
from aicli_core.model.events import Event, Outcome
from aicli_core.model.jobs import Attempt, Request, Target
from aicli_core.storage.config import Config
from aicli_core.supervisor.lines import LineReader
from aicli_core.supervisor.verdict import judge
from aicli_core.testing import replay
from aicli_core.testing.rules import _without_running_totals

QUICK = settings(
    derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
PLUGINS = Path(__file__).parent.parent / "plugins"
MODULES = {point.name: point.module for point in entry_points(group="aicli")}
AGENTS = sorted(name for name in MODULES if hasattr(import_module(MODULES[name]), "parse_output"))

# For the agents that have no recorded streams. Every agent is given them.
WRITTEN = [
    "● [12:00:00] Initialize 0b9f6f0e-5a53-4d0c-9d0e-3c1f3f6f8a11",
    "● [12:00:01] Execute [/bin/sh] ls",
    "\x1b[1mA 語 line\x1b[0m\r",
    "",
    "● [12:00:02] Finished 0b9f6f0e-5a53-4d0c-9d0e-3c1f3f6f8a11",
    '{"type":"SessionStarted","id":"s"}',
    '{"type":"Message","text":"a \\ud83d 語","continues":true}',
    '{"type":"ToolStarted","id":"1","tool":"shell","input":{"command":"ls"}}',
    '{"type":"ToolEnded","id":"1","status":"success"}',
    '{"type":"Outcome","answer":"done"}',
]
noise = st.binary(max_size=30) | st.text(max_size=30).map(str.encode)


@cache
def runs_of(agent):
    recorded = sorted((PLUGINS / agent / "tests" / "streams").glob("*.stdout"))
    return [*(path.read_bytes() for path in recorded), "\n".join(WRITTEN).encode()]


@st.composite
def streams(draw, agent):
    """A run's output, with some lines moved, repeated or dropped, and noise put anywhere."""
    lines = draw(st.sampled_from(runs_of(agent))).splitlines(keepends=True)
    if lines and draw(st.booleans()):
        lines = draw(st.lists(st.sampled_from(lines), max_size=12))
    data = b"".join(lines)
    for junk in draw(st.lists(noise, max_size=3)):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + junk + data[at:]
    return data


@pytest.mark.parametrize("agent", AGENTS)
@QUICK
@given(data=st.data(), stderr=noise, exit_code=st.sampled_from([0, 1, 137]))
def test_any_bytes_cut_anywhere_give_the_same_job(agent, data, stderr, exit_code):
    """At each cut another recorder takes over, as after a supervisor's death."""
    plugin, stdout = import_module(MODULES[agent]), data.draw(streams(agent))
    cuts = data.draw(st.lists(st.integers(0, len(stdout)), min_size=1, max_size=8))
    ending = {"stderr": stderr.decode(errors="replace"), "exit_code": exit_code}
    whole = replay(plugin, stdout, **ending)
    pieces = replay(plugin, stdout, cuts=cuts, **ending)
    assert _without_running_totals(pieces) == _without_running_totals(whole)
    assert whole.error or exit_code == 0
    assert msgspec.json.decode(msgspec.json.encode(whole.events), type=list[Event]) == whole.events


@settings(QUICK, max_examples=200)
@given(st.lists(noise | st.sampled_from([b"\n", b"\r\n", b"\xe8\xaa", b"\x9e"])))
def test_lines_do_not_depend_on_how_the_writes_fell(writes):
    log = BytesIO()
    reader, lines = LineReader(log, 0), []
    for write in writes:
        position = log.tell()
        log.seek(0, 2)
        size = log.tell() + log.write(write)
        log.seek(position)
        lines += reader.read(size)
    lines += reader.rest()
    expected = BytesIO(b"".join(writes))
    assert lines == [line.decode(errors="replace").rstrip("\r\n") for line in expected]


@settings(QUICK, max_examples=200)
@given(
    outcome=st.sampled_from([None, Outcome(), Outcome(Failure("auth", "no"))]),
    exit_code=st.sampled_from([None, 0, 1, 137]),
    text_only=st.booleans(),
    answer_chars=st.integers(0, 1),
)
def test_success_needs_the_agents_word_and_exit_code_zero(exit_code, **facts):
    failure = judge(Attempt(Target("agent"), **facts), exit_code, "")
    its_word = facts["outcome"] == Outcome() or (
        facts["outcome"] is None and facts["text_only"] and facts["answer_chars"]
    )
    # If the exit code was lost, only an Outcome counts.
    agrees = exit_code == 0 or (exit_code is None and facts["outcome"] is not None)
    assert (failure is None) == bool(its_word and agrees)


class Queue(RuleBasedStateMachine):
    """The real store and queue rules, with jobs arriving and ending in any order."""

    CONFIG = Config(max_concurrent=2, max_queued=4)

    def __init__(self):
        super().__init__()
        self.folder = TemporaryDirectory(ignore_cleanup_errors=True)
        self.host = Host(self.folder.name)
        self.engine = engine_of(self.host)
        self.store = self.engine.store
        self.pids = []

    def teardown(self):
        self.store.close()  # Windows cannot delete an open file
        self.folder.cleanup()

    def jobs(self, status):
        return [job for job in self.store.unfinished() if job.status == status]

    @rule(data=st.data(), depth=st.integers(0, 1), session=st.sampled_from([None, "a", "b"]))
    def arrive(self, data, depth, session):
        earlier = st.sampled_from(self.pids[-4:]) if self.pids else st.nothing()
        after = data.draw(st.lists(earlier, max_size=2 * bool(self.pids), unique=True))
        request = Request("", Target("agent"), session_id=session, after=tuple(after))
        job = Job(0, request, "", 0, depth=depth, continues_in_place=True, max_concurrent=2)
        try:
            job = queue.place(self.engine, job, self.CONFIG.max_queued)
        except Refused:
            assert len(self.jobs("queued")) == self.CONFIG.max_queued
        else:
            assert job.pid > max(self.pids, default=0)
            if job.status == "queued":
                self.engine.queue.enqueue(job, holder=1)
            else:
                self.store.add(job)
            self.pids.append(job.pid)

    @precondition(lambda self: self.store.unfinished())
    @rule(data=st.data(), succeeds=st.booleans())
    def end(self, data, succeeds):
        job = self.host.job(
            data.draw(st.sampled_from([job.pid for job in self.store.unfinished()]))
        )
        status = "completed" if succeeds and job.status == "running" else "failed"
        self.store.save(msgspec.structs.replace(job, status=status, ended=1))
        before = {job.pid for job in self.jobs("running")}
        queue.admit(self.engine)
        for admitted in self.jobs("running"):
            passed = [job for job in self.ready() if job.depth == admitted.depth]
            assert admitted.pid in before or all(job.pid > admitted.pid for job in passed)

    def ready(self):
        unfinished = self.store.unfinished()
        return [job for job in self.jobs("queued") if self.may_run(job, unfinished)]

    def may_run(self, job, unfinished):
        session = job.request.session_id
        has_its_turn = not session or all(
            other.pid >= job.pid for other in unfinished if other.request.session_id == session
        )
        return has_its_turn and {*self.store.statuses(job.request.after).values()} <= {"completed"}

    @invariant()
    def jobs_run_as_soon_as_they_may_and_no_sooner(self):
        running, unfinished = self.jobs("running"), self.store.unfinished()
        used = Counter(job.depth for job in running)
        assert all(count <= self.CONFIG.max_concurrent for count in used.values())
        assert all(self.may_run(job, unfinished) for job in running)
        assert all(used[job.depth] == self.CONFIG.max_concurrent for job in self.ready())

    @invariant()
    def the_holder_is_told_of_the_jobs_that_will_never_start(self):
        queued = self.jobs("queued")
        doomed = [
            j.pid for j in queued if "failed" in self.store.statuses(j.request.after).values()
        ]
        assert [
            job.pid for job in queued if job.pid in self.engine.queue.never_starting(1, 100)
        ] == doomed


TestQueue = Queue.TestCase
TestQueue.settings = settings(QUICK, stateful_step_count=30)

STEPS = {
    "say": 'say("text")',
    "tool": 'tool("ls")',
    "junk": r'raw(b"\xff{\n")',
    "break": r'raw(b"break the parser\n")',
    "succeed": "succeed()",
}
ENDINGS = {"return": "", "exit 0": "os._exit(0)", "exit 1": "os._exit(1)", "fail": "fail('auth')"}


@settings(QUICK, max_examples=15)
@given(st.lists(st.sampled_from(list(STEPS)), max_size=5), st.sampled_from(list(ENDINGS)))
def test_a_real_job_reports_what_its_agent_did(run, client, steps, ending):
    result = run("\n".join(["pass", *map(STEPS.get, steps), ENDINGS[ending]]))
    work = [step for step in steps if step in ("say", "tool", "succeed")]
    succeeded = ending == "return" or (ending == "exit 0" and work[-1:] == ["succeed"])
    assert result["status"] == ("completed" if succeeded else "failed"), json.dumps(result)
    events = client.peek([result["pid"]], since="start")["processes"][0]["events"]
    assert len(events) == steps.count("say")
