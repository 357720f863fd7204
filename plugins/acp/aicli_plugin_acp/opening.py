"""From the handshake to a session that is ready for its prompt, one request at a time."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from aicli_core.api import Event, Failure, Notice, SessionStarted, name_some
from aicli_plugin_acp import ending, rpc
from aicli_plugin_acp.rpc import at, objects
from aicli_plugin_acp.state import State

_CONTINUING = ("session/resume", "session/load", "session/fork")


def go_on(method: str, reply: dict[str, Any], state: State) -> Iterable[Event]:
    result = reply.get("result")
    if "error" in reply:
        return _on_error(method, reply["error"], state)
    if method == "initialize":
        return _open(result, state)
    if method.startswith("session/set_"):
        return _configure(result, state)
    if state["fork"] and method != "session/fork":  # its parent is loaded now
        state["abilities"]["has_parent"] = True
        return [_continue(state, "session/fork")]
    return _begin(method, result, state)


def _open(result: Any, state: State) -> Iterable[Event]:
    if (version := at(result, "protocolVersion")) != rpc.VERSION:
        return ending.give_up(f"speaks version {version} of ACP, and ai-cli {rpc.VERSION}.", state)
    release = [int(n) for n in re.findall(r"\d{1,9}", str(at(result, "agentInfo", "version")))]
    if release and release < state["oldest"]:
        needed = ".".join(map(str, state["oldest"]))
        return ending.give_up(f"is too old. Upgrade it to {needed} or later.", state)
    offered = at(result, "agentCapabilities")
    can = state["abilities"] = {
        name: at(offered, "sessionCapabilities", name) is not None
        for name in ("resume", "fork", "close")
    }
    can["load"] = at(offered, "loadSession") is True
    is_grok = at(result, "_meta", "grokShell")  # it takes images, though it denies that
    can["image"] = bool(is_grok or at(offered, "promptCapabilities", "image"))
    if not state["source"]:
        return [rpc.request(state, "session/new", **state["place"])]
    if not (can["fork"] if state["fork"] else can["resume"] or can["load"]):
        verb = "fork" if state["fork"] else "resume"
        return ending.give_up(f"cannot {verb} a session. Start a new one.", state)
    return [_continue(state, "session/fork" if state["fork"] else None)]


def _continue(state: State, method: str | None = None) -> Event:
    """To resume is better than to load, which replays the history."""
    method = method or ("session/resume" if state["abilities"]["resume"] else "session/load")
    return rpc.request(state, method, sessionId=state["source"], **state["place"])


def _on_error(method: str, error: Any, state: State) -> Iterable[Event]:
    failure = ending.failure_of(error, state)
    if method not in _CONTINUING or failure.kind != "agent":
        return ending.fail(failure, state)
    can = state["abilities"]
    if method == "session/fork" and (can["resume"] or can["load"]) and "has_parent" not in can:
        return [_continue(state)]  # some can fork only a session that they have loaded
    says_so = re.search(r"(?i)not[ _]found|no such|unknown session", failure.message)
    if says_so or at(error, "code") == rpc.NOT_FOUND:
        message = f"{state['agent']} has no session {state['source']} here. {failure.message}"
        failure = Failure("session_not_found", message)
    return ending.fail(failure, state)


def _begin(method: str, result: Any, state: State) -> Iterator[Event]:
    is_new = method in ("session/new", "session/fork")
    session = at(result, "sessionId") if is_new else state["source"]
    if not isinstance(session, str) or not session:
        yield from ending.give_up("opened a session with no id.", state)
        return
    state["session"], can = session, state["abilities"]
    if can["resume"] or can["load"]:  # otherwise a follow-up has the conversation quoted to it
        yield SessionStarted(session)
    if can.get("has_parent") and can["close"]:  # or no other job could continue it meanwhile
        yield rpc.request(state, "session/close", sessionId=state["source"])
    yield from _configure(result, state)


def _configure(result: Any, state: State) -> Iterator[Event]:
    """The model comes first, as it decides which efforts there are."""
    if model := state["wanted"].pop("model", None):
        option = option_of(result, "model")
        value, current = _value_of(model, option), option.get("currentValue")
        if value is None:
            yield from ending.give_up(f"cannot use the model {model!r}. {_offer(option)}", state)
            return
        if value != current and state["model_is_preset"]:
            problem = f"cannot change this session's model, {current!r}. Start a new session."
            yield from ending.give_up(problem, state)
            return
        if value != current:
            yield _set(option, value, state)
            return
    if effort := state["wanted"].get("effort"):
        option = option_of(result, "thought_level")
        if value := _value_of(effort, option):
            state["phase"] = "setting effort"
            yield _set(option, value, state)
            return
        yield _ignored_effort(_offer(option), state)
    state["phase"] = "ready"


def on_effort_set(reply: dict[str, Any], state: State) -> Iterator[Event]:
    """It may be a default for every model, so one that cannot take it still runs."""
    if "error" in reply:
        yield _ignored_effort(ending.failure_of(reply["error"], state).message, state)
    state["phase"] = "ready"


def _ignored_effort(reason: str, state: State) -> Event:
    return Notice(f"{state['agent']} ignored the effort {state['wanted']['effort']!r}. {reason}")


def _value_of(wanted: str, option: dict[str, Any]) -> str | None:
    choices = choices_of(option)
    by_name = (value for value, name in choices.items() if name == wanted)
    return wanted if wanted in choices else next(by_name, None)


def _offer(option: dict[str, Any]) -> str:
    choices = list(choices_of(option))
    return f"It has {name_some(choices, 12)}." if choices else "It offers no choice."


def _set(option: dict[str, Any], value: str, state: State) -> Event:
    session = state["session"]
    if "id" not in option:
        return rpc.request(state, "session/set_model", sessionId=session, modelId=value)
    method = "session/set_config_option"
    return rpc.request(state, method, sessionId=session, configId=option["id"], value=value)


def option_of(session: Any, category: str) -> dict[str, Any]:
    """The session's option of this category. Older agents list their models apart, with no id."""
    for option in objects(at(session, "configOptions")):
        if option.get("category") == category:
            return option
    models = at(session, "models") if category == "model" else None
    return {
        "currentValue": at(models, "currentModelId"),
        "options": [
            {"value": model.get("modelId"), "name": model.get("name")}
            for model in objects(at(models, "availableModels"))
        ],
    }


def choices_of(option: dict[str, Any]) -> dict[str, Any]:
    """The name of each value. They may be in groups."""
    groups = objects(option.get("options"))
    choices = (choice for group in groups for choice in objects(group.get("options", [group])))
    return {it["value"]: it.get("name") for it in choices if isinstance(it.get("value"), str)}
