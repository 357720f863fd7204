"""The rules that every agent's plugin has to keep."""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
from msgspec.structs import replace

from aicli_core.engine import routing
from aicli_core.engine.context import Engine
from aicli_core.model.agents import Agent, Command
from aicli_core.model.errors import Refused
from aicli_core.model.events import Usage
from aicli_core.model.json_lines import json_line_reader
from aicli_core.model.text import fits_in_argument
from aicli_core.plugin import answers
from aicli_core.plugin.host import Host
from aicli_core.testing.replaying import PROMPT, Replay, build, replay, scratch

_JUNK = ["", " ", "text", "{", "{}", "[]", "null", "7", '"a"', "\0\ufffd\x1b[0m", '{"type":"?"}']
_STRANGE_VALUES: list[Any] = [None, 7, "text", [None], {"?": None}]
_ODD_FIGURES: list[Any] = [None, "0.1", {"total": 3}, {"input_tokens": None, "input": None}]
_MAX_LINES_VARIED = 200
_read_json = json_line_reader(Any)


def check_plugin(
    plugin: ModuleType, *streams: str | bytes, host: Host | None = None, **launch: Any
) -> None:
    """Assert the rules that every agent's plugin keeps, given samples of the agent's stdout.

    `host` and `launch` are as for `build`.
    """
    with scratch(plugin) as (empty, agent, folder):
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
                assert not command.two_way or any(PROMPT.text in line for line in whole.written), (
                    "send_message never writes the prompt."
                )
                _check_odd_figures(partial(replay, plugin, **start), data)
            in_pieces = replay(plugin, data, cuts=_middles_of_lines(data), **start)
            assert _without_running_totals(in_pieces) == _without_running_totals(whole), (
                "The result changes when another supervisor takes over. "
                "Keep all that the parser remembers in `state`, as JSON data."
            )


def _without_running_totals(run: Replay) -> Replay:
    """Only the last Usage of each batch of lines is logged."""
    return replace(run, events=[event for event in run.events if not isinstance(event, Usage)])


def _middles_of_lines(data: bytes) -> list[int]:
    lines = data.splitlines(keepends=True)
    ends = accumulate(map(len, lines))
    middles = [end - len(line) // 2 for end, line in zip(ends, lines, strict=True)]
    return middles[:: len(middles) // _MAX_LINES_VARIED + 1]


def _check_routing(engine: Engine, agent: Agent) -> None:
    config = engine.config.read().usable()
    for name in (*agent.aliases, *(model for model in agent.models if "<" not in model)):
        routing.route(engine, config, name)
    claim = engine.hooks.match_model(agent.id, "someone.elses.model")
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
        assert command.two_way or any(prompt.encode() in carrier for carrier in carriers), (
            "The whole prompt must be on stdin, in an argument or in a file in job_dir."
        )


def _check_odd_lines(engine: Engine, agent: Agent, data: bytes, state: dict[str, Any]) -> None:
    parse = engine.hooks.line_parser(agent.id, "parse_output")
    assert parse, "The plugin has no parse_output hook."
    for raw in data.splitlines()[:_MAX_LINES_VARIED]:
        line = raw.decode(errors="replace")
        variants = (msgspec.json.encode(value).decode() for value in _variants(_read_json(line)))
        for odd in (*_JUNK, line[: len(line) // 2], *variants):
            try:
                for event in parse(odd, deepcopy(state)) or ():
                    answers.event(event)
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
