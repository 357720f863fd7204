"""Run an agent plugin's hooks as the engine does, with no agent process."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import msgspec
from msgspec.structs import replace

from aicli_core.engine.context import Engine
from aicli_core.engine.host import LocalHost
from aicli_core.model.agents import Agent, Command, Launch
from aicli_core.model.errors import Failure, Refused
from aicli_core.model.events import Event, ToolEnded, ToolStarted, Usage, Write
from aicli_core.model.jobs import Attempt, Checkpoint, Job, Request, Target
from aicli_core.model.json_lines import to_json
from aicli_core.model.messages import UserMessage
from aicli_core.model.redaction import Secrets
from aicli_core.model.text import plain
from aicli_core.plugin.host import Host
from aicli_core.service.peek import visible_events
from aicli_core.storage import joblog
from aicli_core.storage.job_files import JobFiles
from aicli_core.supervisor.recorder import Recorder
from aicli_core.supervisor.verdict import STDERR_BYTES, judge

PROMPT = UserMessage("00000000-0000-4000-a000-000000000000", "Hello", is_prompt=True)


class Replay(msgspec.Struct, frozen=True):
    """What a job would have. Its events carry no time, so that they can be compared."""

    events: list[Event]
    peek: list[Event]
    answer: str
    session_id: str | None
    usage: Usage
    error: Failure | None
    warnings: tuple[str, ...]
    details: dict[str, Any]
    quota: dict[str, Any]
    tools: list[ToolStarted | ToolEnded]
    written: list[str]  # to a two-way agent


def replay(
    plugin: ModuleType,
    stdout: str | bytes,
    *,
    stderr: str = "",
    exit_code: int = 0,
    state: Mapping[str, Any] | None = None,
    text_only: bool | None = None,
    resumed: str | None = None,
    cuts: Iterable[int] = (),
    messages: Sequence[UserMessage] = (PROMPT,),
) -> Replay:
    """Record a run that printed this. It raises whatever the plugin's parser raises.

    `state` and `text_only` default to what `build_command` gives for a plain prompt. `resumed` is
    a session that the run was to continue in place. At each byte offset in `cuts` a new recorder
    takes over from the saved job, as after a supervisor's death. A two-way agent's plugin is
    offered `messages`, in order, before each line.
    """
    data = stdout.encode() if isinstance(stdout, str) else stdout
    stderr = plain(stderr[-STDERR_BYTES:])
    with scratch(plugin) as (engine, agent, folder):
        command = _plain_command(plugin, folder, resumed)
        attempt = Attempt(
            Target(agent.id),
            resumed=resumed,
            in_place=resumed is not None and agent.forks != "always",
            text_only=command.text_only if text_only is None else text_only,
            checkpoint=Checkpoint(0, deepcopy(command.state if state is None else dict(state))),
        )
        job = Job(
            1, Request(str(folder), attempt.target), str(folder), 0, "running", attempts=(attempt,)
        )
        files, written = JobFiles(folder), []
        untaken = list(messages) if engine.plugins.implementing("send_message") else []
        edges = [0, *sorted({cut for cut in cuts if 0 < cut < len(data)}), len(data)]
        for start, end in pairwise(edges):
            with files.stdout.open("ab") as log:
                log.write(data[start:end])
            with closing(_StrictRecorder(files, job, engine.hooks, Secrets())) as recorder:
                recorder.offer(untaken)
                while recorder.read():
                    pass
                if end == len(data):
                    files.stderr.write_bytes(stderr.encode())
                    recorder.read_to_end()
                    recorder.read_exit(exit_code, stderr)
                written += [it.line for it in recorder.take_directives() if isinstance(it, Write)]
                _check_is_json(recorder.state)
                job = msgspec.json.decode(to_json(recorder.checkpoint(job)), type=Job)
        attempt = job.attempts[-1]
        events = [_timeless(event) for event, _ in joblog.read_events(files, job)]
        return Replay(
            events,
            visible_events(engine, agent.id, events),
            joblog.read_answer(files, job),
            attempt.session_id,
            attempt.usage,
            judge(attempt, exit_code, stderr),
            job.warnings,
            attempt.details,
            attempt.quota,
            [_timeless(call) for call in joblog.read_tools(files)],
            written,
        )


def build(plugin: ModuleType, job_dir: Path, host: Host | None = None, **launch: Any) -> Command:
    """The command for a Launch with these fields. By default `host` is an empty installation."""
    with scratch(plugin, host) as (engine, agent, _):
        program = (str(job_dir / agent.binary.name),) if agent.binary else ()
        defaults: dict[str, Any] = {"program": program, "prompt": "Hello", "workdir": str(job_dir)}
        given = Launch(job_dir=job_dir, **defaults | launch)
        return engine.hooks.build_command(agent.id, given)


class _StrictRecorder(Recorder):
    def _note_parser_error(self, error: BaseException) -> None:
        raise error

    def offer(self, untaken: list[UserMessage]) -> None:
        """Offer these now, and after every line."""
        parse, agent = self._parse, self.attempt.target.agent

        def offered() -> Iterator[object]:
            send = self._hooks.send_message
            while untaken and (events := send(agent, untaken[0], self.state)) is not None:
                del untaken[0]
                yield from events

        self.add_events(list(offered()))
        if parse and untaken:
            self._parse = lambda line, state: [*(parse(line, state) or ()), *offered()]


@contextmanager
def scratch(plugin: ModuleType, host: Host | None = None) -> Iterator[tuple[Engine, Agent, Path]]:
    """An installation that has only this plugin, its agent, and a folder for a job."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as name:
        root = Path(name)
        (root / "job").mkdir()
        folders = (root / "state", root / "config")
        given = host or LocalHost(*folders)
        engine = Engine(*folders, host_for=lambda _: given)
        engine.load_plugins({plugin.__name__: plugin.__name__})
        assert not engine.plugins.errors, f"The plugin does not load: {engine.plugins.errors}"
        assert engine.agents, "The plugin has no describe_agent hook."
        yield engine, next(iter(engine.agents.values())), root / "job"


def _plain_command(plugin: ModuleType, folder: Path, resumed: str | None) -> Command:
    try:
        return build(plugin, folder, session_id=resumed)
    except Refused:  # it needs a model or some config, which says nothing about its parser
        return Command([])


def _check_is_json(state: dict[str, Any]) -> None:
    try:
        is_json = msgspec.json.decode(msgspec.json.encode(state)) == state
    except TypeError:
        is_json = False
    assert is_json, f"The parser's state must be JSON data (no set, tuple or object): {state!r}"


def _timeless(event: Any) -> Any:
    event = replace(event, at=0.0)
    return replace(event, duration_ms=None) if isinstance(event, ToolEnded) else event
