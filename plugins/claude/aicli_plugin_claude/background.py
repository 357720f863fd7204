"""The work that Claude waits for after a turn: commands, monitors, sub-agents and wake-ups."""

import re
from collections.abc import Iterator

from aicli_core.api import Notice, Waiting, one_line
from aicli_plugin_claude.records import Block, System
from aicli_plugin_claude.state import BackgroundTask, State

# Claude stops a command after half an hour, but the model may give a server two hours, or start it
# again each time. So commands that never end share one hour.
_COMMAND_WAIT_SEC = 3600
_LEAST_WAIT_SEC = 300
_COMMAND = "local_bash"  # a monitor has this type too


def note_call(call: Block, state: State) -> None:
    if not isinstance(call.input, dict):
        return
    if call.name == "ScheduleWakeup":
        state["wakeup_call"] = call.id
        if call.input.get("stop"):
            state["wakeup_sec"] = None
    elif call.name == "TaskStop":
        for task in state.get("tasks", {}).keys() & map(str, call.input.values()):
            state["tasks"][task]["dismissed"] = True


def note_result(result: Block, output: str, state: State) -> None:
    """Only the result tells whether a wake-up was scheduled, and for when."""
    if result.tool_use_id != state.get("wakeup_call"):
        return
    if due := re.match(r"Next wakeup scheduled .*?\(in (\d{1,9})s\)", output):
        state["wakeup_sec"] = int(due[1]) + 1


def note_tasks(record: System, state: State) -> None:
    known = state.get("tasks", {})
    state["tasks"] = {
        task.task_id: known.get(task.task_id)
        or BackgroundTask(name=one_line(task.description, 100), command=task.task_type == _COMMAND)
        for task in record.tasks
    }


def task_ended(record: System, state: State) -> Iterator[Notice]:
    """Report unfinished work, but not a command's exit code or a stop that the model asked for."""
    task = state.get("tasks", {}).get(record.task_id)
    if not task or task.get("dismissed"):
        return
    if record.status == "stopped":
        if task["command"]:
            state["spent_sec"] = state.get("spent_sec", 0) + record.duration_ms / 1000
        yield Notice(f'Claude\'s background task "{task["name"]}" was stopped before it finished.')
    elif record.status == "failed" and not task["command"]:
        reason = one_line(record.summary, 300)
        yield Notice(f'Claude\'s background task "{task["name"]}" failed: {reason}')


def will_wake(state: State) -> bool:
    """Whether there is work to wait for during which Claude calls itself idle."""
    tasks = state.get("tasks", {}).values()
    return bool(state.get("wakeup_sec")) or any(task["command"] for task in tasks)


def waiting(state: State) -> Iterator[Waiting]:
    """What may still wake Claude, now that a turn has succeeded."""
    tasks = state.get("tasks", {}).values()
    if state.get("unread"):
        yield Waiting("the reply to a message", None)
    elif delay := state.get("wakeup_sec"):
        yield Waiting("a scheduled wake-up", None if tasks else delay + _LEAST_WAIT_SEC)
    elif tasks:
        names = ", ".join(f'"{task["name"]}"' for task in tasks)
        limit = max(_COMMAND_WAIT_SEC - state.get("spent_sec", 0), _LEAST_WAIT_SEC)
        only_commands = all(task["command"] for task in tasks)
        yield Waiting(f"background work ({names})", limit if only_commands else None)
    elif "tasks" in state:  # one that ended during the last reply starts another turn
        yield Waiting("its next turn", _LEAST_WAIT_SEC)
