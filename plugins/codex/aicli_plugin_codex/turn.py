"""Follow a turn in its rollouts, which have what `exec --json` leaves out.

The stream gives tokens only as the thread's total, without its sub-agents', and only for a turn
that completes. It has no event for a call that the sandbox denies, a reply that is cut off, or a
script or sub-agent that is still at work when the turn ends.
"""

import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from aicli_core.api import Event, Launch, Notice, Usage, iso_time, json_line_reader, one_line
from aicli_plugin_codex import paths, rollout
from aicli_plugin_codex.rollout import Entry, Payload, Tokens
from aicli_plugin_codex.state import Cursor, State, SubAgent

_DENIAL = (
    r"patch rejected: |: Read-only file system|\] Read-only file system|: Operation not permitted"
)
_read_arguments = json_line_reader(dict[str, Any])


def start(launch: Launch, earlier: Path | None) -> State:
    """The parser's first state: where this turn's entries will be, and the totals before it."""
    state: State = {
        "home": str(paths.home()),
        "sandboxed": not launch.unrestricted,
        "started": iso_time(time.time()),
    }
    if launch.session_id:
        size, totals = rollout.size_and_totals(earlier) if earlier else (0, None)
        state["before"] = totals.counts() if totals else None
        if earlier and not launch.fork:
            state["rollout"], state["offset"] = str(earlier), size
    return state


def catch_up(state: State) -> Iterator[Event]:
    """Events from the entries written since the last call."""
    if "home" not in state or "thread" not in state:
        return
    before = state.get("used")
    if "rollout" not in state:
        _locate(state, state)
    for entry in rollout.new_entries(state):
        _count(entry, state["thread"], state)
        yield from _read_own(entry.payload, state)
    for sub_agent in state.get("sub_agents", ()):  # the list grows as they start others
        if sub_agent.get("rollout") or _locate(sub_agent, state):
            for entry in rollout.new_entries(sub_agent):
                yield from _read_sub_agent(entry, sub_agent, state)
    if state.get("used") != before:
        yield Usage(*state["used"])


def follow_sub_agents(threads: Iterable[str | None], state: State) -> None:
    sub_agents = state.setdefault("sub_agents", [])
    for thread in threads:
        known = (state.get("thread"), *(sub_agent["thread"] for sub_agent in sub_agents))
        if thread and thread not in known:
            sub_agents.append({"thread": thread, "name": thread, "finished": False})


def unfinished_work(state: State) -> Iterator[Notice]:
    """Warn of what Codex did not wait for, at the end of a turn that it calls completed."""
    if state.get("cut_off"):
        yield Notice("The model's last reply was cut off, so the answer is incomplete.")
    if state.get("scripts"):
        yield Notice("Codex ended its turn without waiting for a script, which stops with it.")
    for sub_agent in state.get("sub_agents", ()):
        if not sub_agent["finished"]:
            yield Notice(f"Codex stopped its sub-agent {sub_agent['name']} before it had finished.")


def usage_from_totals(totals: Tokens | None, state: State) -> Iterator[Usage]:
    """The turn's usage from the thread's totals, if the rollout did not record each request."""
    before = state.get("before", [0, 0, 0])
    if totals and before and "used" not in state:
        used = [
            None if now is None or then is None or now < then else now - then
            for now, then in zip(totals.counts(), before, strict=True)
        ]
        if any(used):
            yield Usage(*used)


def _locate(cursor: Cursor, state: State) -> bool:
    path = rollout.find(Path(state["home"]), cursor["thread"])
    cursor["rollout"] = str(path) if path else None
    return path is not None


def _count(entry: Entry, thread: str, state: State) -> None:
    """Add a request's tokens, and follow each sub-agent that is named, for its own."""
    payload = entry.payload
    if payload.thread_id != thread:  # a fork starts with a copy of its parent's entries
        return
    if entry.type == "token_usage_record" and payload.usage:
        used = Usage(*state.get("used", ())) + Usage(*payload.usage.counts())
        state["used"] = [used.input_tokens, used.cached_input_tokens, used.output_tokens]
    elif payload.item:
        follow_sub_agents([payload.item.agent_thread_id, *payload.item.receiver_thread_ids], state)


def _read_own(payload: Payload, state: State) -> Iterator[Notice]:
    if payload.type == "message" and payload.role == "assistant":
        state["cut_off"] = payload.status == "incomplete"
    elif payload.type == "function_call" and payload.name == "wait":
        # If the script is still running afterwards, the call's output says so again.
        script = (_read_arguments(payload.arguments) or {}).get("cell_id")
        state["scripts"] = [other for other in state.get("scripts", ()) if other != script]
    elif payload.type.endswith("_call_output"):
        output = payload.output
        text = output if isinstance(output, str) else "\n".join(part.text for part in output)
        if running := re.match(r"Script running with cell ID (\S+)", text):
            state.setdefault("scripts", []).append(running[1])
        if state.get("sandboxed"):
            yield from _denials(text)


def _read_sub_agent(entry: Entry, sub_agent: SubAgent, state: State) -> Iterator[Notice]:
    payload = entry.payload
    if entry.type == "session_meta" and payload.agent_path:
        sub_agent["name"] = payload.agent_path
    elif payload.type in ("task_started", "task_complete"):
        sub_agent["finished"] = payload.type == "task_complete"
    if entry.timestamp < state.get("started", ""):  # its work for an earlier job
        return
    _count(entry, sub_agent["thread"], state)
    if payload.type == "task_complete" and payload.error:
        reason = one_line(payload.error.message)
        yield Notice(f"Codex's sub-agent {sub_agent['name']} failed: {reason}")


def _denials(text: str) -> Iterator[Notice]:
    if found := re.search(_DENIAL, text):
        # A script may have printed the command's result as JSON.
        around = text[max(0, found.start() - 200) : found.end() + 200]
        lines = re.split(r'\n|\\n|"output":"', around)
        line = next(line for line in lines if found[0] in line)
        yield Notice(f"Codex's sandbox denied a call: {one_line(line)}")
