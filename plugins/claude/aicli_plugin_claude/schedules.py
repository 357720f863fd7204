"""Prompts that the model schedules with CronCreate. `claude -p` ends without waiting for them."""

import re
from collections.abc import Iterator

from aicli_core.api import Notice, one_line
from aicli_plugin_claude.records import Block
from aicli_plugin_claude.state import State


def note_call(call: Block, state: State) -> None:
    match call.name, call.input:
        case "CronCreate", {"prompt": str(prompt)}:
            state.setdefault("scheduling", {})[call.id] = one_line(prompt, 100)
        case "CronDelete", {"id": str(schedule)}:
            state.get("schedules", {}).pop(schedule, None)


def note_result(result: Block, output: str, state: State) -> None:
    prompt = state.get("scheduling", {}).pop(result.tool_use_id, None)
    if prompt is None or result.is_error:
        return
    named = re.match(r"Scheduled .*?(?:task|job) (\w+)", output)
    if "Persisted to" in output:
        fate = "It is saved in .claude/scheduled_tasks.json, and runs only while Claude is open."
    else:
        fate = "The schedule ended with the job, and will not run later."
    warning = f'Claude scheduled "{prompt}" but does not wait for it. {fate}'
    state.setdefault("schedules", {})[named[1] if named else result.tool_use_id] = warning


def left_over(state: State) -> Iterator[Notice]:
    return map(Notice, state.get("schedules", {}).values())
