"""The testing helper has to catch the mistakes that it names."""

import sys
from types import ModuleType

import pytest

from aicli_core.api import Agent, Claim, Command, Message, Outcome, hookimpl, json_line_reader
from aicli_core.testing import check_plugin, replay

STREAM = '{"say": "Héllo"}\n{"say": " there"}\n{"done": true, "usage": {"input": 1}}\n'
read = json_line_reader(dict)


def careful(line, state):
    match read(line):
        case {"say": str(text)}:
            yield Message(text, continues=True)
        case {"done": True}:
            yield Outcome()


@pytest.fixture
def plugin(monkeypatch):
    def plugin(**changes):
        hooks = {
            "describe_agent": lambda: Agent(id="toy"),
            "build_command": lambda launch: Command(["toy"], stdin=launch.prompt),
            "parse_output": lambda line, state: careful(line, state),
        }
        module = ModuleType("toy")
        vars(module).update({name: hookimpl(hook) for name, hook in (hooks | changes).items()})
        monkeypatch.setitem(sys.modules, "toy", module)
        return module

    return plugin


def test_a_careful_plugin_passes_and_gets_the_engines_verdict(plugin):
    check_plugin(plugin(), STREAM)
    run = replay(plugin(), STREAM, cuts=range(100))
    assert (run.answer, run.error, run.peek) == ("Héllo there", None, [Message("Héllo there")])
    assert "boom" in replay(plugin(), STREAM, stderr="boom", exit_code=3).error.message


def test_a_parsers_exception_is_not_hidden(plugin):
    with pytest.raises(ZeroDivisionError):
        replay(plugin(parse_output=lambda line, state: 1 / 0), STREAM)


def remembers_by_identity(line, state, seen=[]):  # noqa: B006
    if not any(state is other for other in seen):
        seen.append(state)
        yield Message("first line", continues=True)


def needs_its_usage(line):
    match read(line):
        case {"done": True, "usage": {"input": int()}}:
            yield Outcome()


MISTAKES = {
    "does not load": {"parse_outptu": lambda line: ()},
    "raises": {"parse_output": lambda line, state: [Message((read(line) or {}).get("say", ""))]},
    "JSON data": {"parse_output": lambda line, state: state.update(seen={1})},
    "takes over": {"parse_output": lambda line, state: remembers_by_identity(line, state)},
    "prints nothing": {"parse_exit": lambda: [Outcome()]},
    "tokens or cost": {"parse_output": lambda line, state: needs_its_usage(line)},
    "become a flag": {"build_command": lambda launch: Command(["toy", launch.prompt])},
    "does not fit": {"build_command": lambda launch: Command(["toy", "--", launch.prompt])},
    "whole prompt": {"build_command": lambda launch: Command(["toy"], launch.prompt[:9999])},
    "not the agent's": {"match_model": lambda name: Claim(1, name)},
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_a_mistake_is_named(plugin, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_plugin(plugin(**MISTAKES[complaint]), STREAM)
