"""For an agent plugin's tests: run its hooks as the engine does, with no agent process."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import deepcopy
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import msgspec
from msgspec.structs import replace

from aicli_core.engine import routing
from aicli_core.engine.host import Host
from aicli_core.model.agents import Agent, Command, Launch
from aicli_core.model.errors import Failure, Refused
from aicli_core.model.events import Event, ToolEnded, ToolStarted, Usage
from aicli_core.model.jobs import Attempt, Job, Reading, Request, Target
from aicli_core.model.json_lines import json_line_reader
from aicli_core.model.text import fits_in_argument, plain
from aicli_core.plugin.discovery import Installed
from aicli_core.plugin.manager import Plugins
from aicli_core.service.peek import visible_events
from aicli_core.storage import joblog
from aicli_core.supervisor.recorder import Recorder
from aicli_core.supervisor.verdict import STDERR_BYTES, judge
from aicli_core.system.files import JobFiles

__all__ = ["Replay", "build", "check_plugin", "replay"]

_JUNK = ["", " ", "text", "{", "{}", "[]", "null", "7", '"a"', "\0\ufffd\x1b[0m", '{"type":"?"}']
_STRANGE_VALUES: list[Any] = [None, 7, "text", [None], {"?": None}]
_ODD_FIGURES: list[Any] = [None, "0.1", {"total": 3}, {"input_tokens": None, "input": None}]
_MAX_LINES_VARIED = 200
_read_json = json_line_reader(Any)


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
) -> Replay:
    """Record a run that printed this. It raises whatever the plugin's parser raises.

    `state` and `text_only` default to what `build_command` gives for a plain prompt. `resumed` is
    a session that the run was to continue in place. At each byte offset in `cuts` a new recorder
    takes over from the saved job, as after a supervisor's death.
    """
    data = stdout.encode() if isinstance(stdout, str) else stdout
    stderr = plain(stderr[-STDERR_BYTES:])
    with _scratch(plugin) as (host, agent, folder):
        command = _plain_command(plugin, folder, resumed)
        attempt = Attempt(
            Target(agent.id),
            resumed=resumed,
            in_place=resumed is not None and agent.forks != "always",
            text_only=command.text_only if text_only is None else text_only,
            reading=Reading(0, deepcopy(command.state if state is None else dict(state))),
        )
        job = Job(1, Request(str(folder), attempt.target), str(folder), 0, attempts=(attempt,))
        files = JobFiles(folder)
        edges = [0, *sorted({cut for cut in cuts if 0 < cut < len(data)}), len(data)]
        for start, end in pairwise(edges):
            with files.stdout.open("ab") as log:
                log.write(data[start:end])
            with closing(_StrictRecorder(files, job, host.plugins)) as recorder:
                while recorder.read():
                    pass
                if end == len(data):
                    files.stderr.write_bytes(stderr.encode())
                    recorder.finish(host, exit_code, stderr)
                job = _as_stored(recorder.checkpoint(job))
        attempt = replace(job.attempts[-1], exit_code=exit_code)
        events = [_timeless(event) for event, _ in joblog.read_events(files, job)]
        return Replay(
            events,
            visible_events(host, agent.id, events),
            joblog.read_answer(files, job),
            attempt.session_id,
            attempt.usage,
            judge(attempt, stderr),
            job.warnings,
            attempt.details,
            attempt.quota,
            [_timeless(call) for call in joblog.read_tools(files)],
        )


def build(plugin: ModuleType, job_dir: Path, host: Host | None = None, **launch: Any) -> Command:
    """The command for a Launch with these fields. By default `host` is an empty installation."""
    with _scratch(plugin) as (empty, agent, _):
        program = (str(job_dir / agent.binary.name),) if agent.binary else ()
        defaults: dict[str, Any] = {"program": program, "prompt": "Hello", "workdir": str(job_dir)}
        given = Launch(job_dir=job_dir, **defaults | launch)
        command: Command = empty.plugins.call(
            plugin.__name__, "build_command", launch=given, host=host or empty
        )
        assert isinstance(command, Command), "build_command must give a Command."
        return command


def check_plugin(
    plugin: ModuleType, *streams: str | bytes, host: Host | None = None, **launch: Any
) -> None:
    """Assert the rules that every agent's plugin keeps, given samples of the agent's stdout.

    `host` and `launch` are as for `build`.
    """
    with _scratch(plugin) as (empty, agent, folder):
        _check_routing(empty, agent)
        _check_prompts(partial(build, plugin, folder, host, **launch), agent, folder)
        command = build(plugin, folder, host, **launch)
        start: dict[str, Any] = {"state": command.state, "text_only": command.text_only}
        assert replay(plugin, "", **start).error, "An agent that prints nothing must fail."
        replay(plugin, "\n".join(_JUNK), stderr="\n".join(_JUNK), exit_code=1, **start)
        for stream in streams:
            data = stream.encode() if isinstance(stream, str) else stream
            _check_odd_lines(empty, agent, data, deepcopy(command.state))
            whole = replay(plugin, data, **start)
            if not whole.error:
                _check_odd_figures(partial(replay, plugin, **start), data)
            in_pieces = replay(plugin, data, cuts=_middles_of_lines(data), **start)
            assert _without_running_totals(in_pieces) == _without_running_totals(whole), (
                "The result changes when another supervisor takes over. "
                "Keep all that the parser remembers in `state`, as JSON data."
            )


class _StrictRecorder(Recorder):
    def _note_parser_error(self, error: Exception) -> None:
        raise error

    def finish(self, host: Host, exit_code: int, stderr: str) -> None:
        self.read_to_end()
        ending = {"exit_code": exit_code, "stderr": stderr, "state": self.state}
        self.record(lambda: host.call_agent(self.attempt.target.agent, "parse_exit", **ending))


@contextmanager
def _scratch(plugin: ModuleType) -> Iterator[tuple[Host, Agent, Path]]:
    """An installation that has only this plugin, its agent, and a folder for a job."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as name:
        root = Path(name)
        (root / "job").mkdir()
        host = Host(root / "state", root / "config")
        host.plugins = Plugins([Installed(plugin.__name__, plugin.__name__)])
        assert not host.plugins.errors, f"The plugin does not load: {host.plugins.errors}"
        assert host.agents, "The plugin has no describe_agent hook."
        yield host, next(iter(host.agents.values())), root / "job"


def _plain_command(plugin: ModuleType, folder: Path, resumed: str | None) -> Command:
    try:
        return build(plugin, folder, session_id=resumed)
    except Refused:  # it needs a model or some config, which says nothing about its parser
        return Command([])


def _as_stored(job: Job) -> Job:
    state = job.attempts[-1].reading.state
    try:
        is_json = msgspec.json.decode(msgspec.json.encode(state)) == state
    except TypeError:
        is_json = False
    assert is_json, f"The parser's state must be JSON data (no set, tuple or object): {state!r}"
    return msgspec.json.decode(msgspec.json.encode(job), type=Job)


def _timeless(event: Any) -> Any:
    event = replace(event, at=0.0)
    return replace(event, duration_ms=None) if isinstance(event, ToolEnded) else event


def _without_running_totals(run: Replay) -> Replay:
    """Only the last Usage of each batch of lines is logged."""
    return replace(run, events=[event for event in run.events if not isinstance(event, Usage)])


def _middles_of_lines(data: bytes) -> list[int]:
    lines = data.splitlines(keepends=True)
    ends = accumulate(map(len, lines))
    middles = [end - len(line) // 2 for end, line in zip(ends, lines, strict=True)]
    return middles[:: len(middles) // _MAX_LINES_VARIED + 1]


def _check_routing(host: Host, agent: Agent) -> None:
    config = host.config.read().usable()
    for name in (*agent.aliases, *(model for model in agent.models if "<" not in model)):
        routing.route(host, config, name)
    claim = host.call_agent(agent.id, "match_model", name="someone.elses.model")
    assert claim is None, "match_model must give None for a name that is not the agent's."


def _check_prompts(command_for: Callable[..., Command], agent: Agent, folder: Path) -> None:
    flag = "--looks-like-a-flag"
    argv = command_for(prompt=flag).argv
    options = argv[: argv.index("--")] if "--" in argv else argv
    assert flag not in options, "A prompt can become a flag. Use stdin, `--prompt=TEXT` or `--`."
    for prompt in (flag, ("語x" * 250_000)[: agent.max_prompt_chars]):
        try:
            command = command_for(prompt=prompt)
        except Refused:
            if prompt == flag:
                raise
            continue
        assert all(map(fits_in_argument, command.argv)), (
            "A long prompt does not fit in an argument. Use stdin, a file or max_prompt_chars."
        )
        saved = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
        carriers = [command.stdin.encode(), *map(str.encode, command.argv), *saved]
        assert any(prompt.encode() in carrier for carrier in carriers), (
            "The whole prompt must be on stdin, in an argument or in a file in job_dir."
        )


def _check_odd_lines(host: Host, agent: Agent, data: bytes, state: dict[str, Any]) -> None:
    parse = host.plugins.line_parser(agent.id)
    assert parse, "The plugin has no parse_output hook."
    for raw in data.splitlines()[:_MAX_LINES_VARIED]:
        line = raw.decode(errors="replace")
        variants = (msgspec.json.encode(value).decode() for value in _variants(_read_json(line)))
        for odd in (*_JUNK, line[: len(line) // 2], *variants):
            try:
                events = list(parse(odd, deepcopy(state)) or ())
                msgspec.json.decode(msgspec.json.encode(events), type=list[Event])
            except Exception as error:
                problem = f"parse_output raises, or gives an ill-typed event, for {odd[:1000]!r}"
                raise AssertionError(problem) from error
        list(parse(line, state) or ())


def _check_odd_figures(run: Callable[[str], Replay], data: bytes) -> None:
    documents = [(line, _read_json(line)) for line in data.decode(errors="replace").split("\n")]
    for odd in _ODD_FIGURES:
        lines = (
            line if value is None else msgspec.json.encode(_with_figures(value, odd)).decode()
            for line, value in documents
        )
        assert not run("\n".join(lines)).error, (
            f"A good run fails when its tokens or cost are {odd!r}. Leave such a figure out."
        )


def _with_figures(value: Any, odd: Any) -> Any:
    """The value with each cost, and each object of token counts, replaced."""
    if isinstance(value, list):
        return [_with_figures(item, odd) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: odd if _holds_figures(key, item) else _with_figures(item, odd)
        for key, item in value.items()
    }


def _holds_figures(key: str, value: Any) -> bool:
    names = "cost|usage|tokens|stats" if isinstance(value, dict) else "cost"
    return bool(re.search(names, key, re.IGNORECASE))


def _variants(value: Any, depth: int = 5) -> Iterator[Any]:
    """The value with one part, at any depth, left out or replaced."""
    if isinstance(value, dict) and depth:
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            for odd in (*_STRANGE_VALUES, *_variants(item, depth - 1)):
                yield value | {key: odd}
    elif isinstance(value, list) and value and depth:
        for odd in (*_STRANGE_VALUES, *_variants(value[0], depth - 1)):
            yield [odd, *value[1:]]
