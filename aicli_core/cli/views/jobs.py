"""Jobs and their results on a terminal."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from rich.live import Live
from rich.table import Table
from rich.text import Text

from aicli_core.cli.hints import way_back
from aicli_core.cli.views import display
from aicli_core.cli.views.display import console, text
from aicli_core.cli.views.markdown import markdown
from aicli_core.model.events import ToolStarted
from aicli_core.model.jobs import Job
from aicli_core.model.json_lines import json_line_reader
from aicli_core.model.replies import Cleaned, JobResult, Kept, Killed, Peek, Result, Retried
from aicli_core.model.text import one_line, plain
from aicli_core.plugin.host import Host
from aicli_core.service.transcript import transcript_lines

_MARKDOWN_CHARS = 50_000  # a longer answer would take seconds to lay out
_MOST_KEPT_SHOWN = 20
_MOST_ANSWERS_SHOWN = 10  # of a batch. Beyond that, a job gets one line.
_MOST_LIVE_LINES = 20
_PASSED_CHECK_LINES = 3
_read_json = json_line_reader(dict[str, Any] | list[Any])


def run(reply: Result) -> None:
    if reply["status"] != "started":
        return result(reply)
    screen = console()
    screen.print(text(f"{reply['pid']}: {reply['message']}."))
    for warning in reply.get("warnings", ()):
        screen.print(text(f"warning: {warning}", "yellow"))
    return screen.print(text(way_back([reply["pid"]]), "dim"))


def send(reply: Result) -> None:
    what_happens = {
        "steered": "its agent sees the message at its next step",
        "queued": "the message is its agent's next turn",
        "interrupted": "its current step is being stopped, and the message comes next",
        "follow_up": "the job had ended, so this new one follows it up",
    }
    run({**reply, "status": "started", "message": what_happens[reply["delivery"]]})


def wait(results: list[Result]) -> None:
    _results(results)
    if going := {each.get("batch", each["pid"]): None for each in results if each.get("timedOut")}:
        hint = way_back(list(going))
        console().print(text(f"\nStopped waiting; the work goes on.\n{hint}", "dim"))


def _results(results: list[Result]) -> None:
    screen = console()
    is_brief = sum("batch" in each for each in results) > _MOST_ANSWERS_SHOWN
    for index, each in enumerate(results):
        if is_brief and "batch" in each:
            screen.print(_footer(each))
            if error := each.get("error"):
                screen.print(text(one_line(f"{error['kind']}: {error['message']}", 300), "red"))
            continue
        if index:
            screen.print()
        result(each)


def _batch(batch: Result) -> None:
    screen = console()
    _results(batch["results"])
    screen.print()
    for warning in batch.get("warnings", ()):
        screen.print(text(f"warning: {warning}", "yellow"))
    screen.print(_footer(batch))
    if "failures" in batch:
        screen.print(text(f"To try the failures again: ai-cli retry {batch['pid']}", "dim"))


def result(result: Result) -> None:
    if "results" in result and "counts" in result:
        _batch(result)
        return
    screen = console()
    output = result.get("agentOutput", {})
    if "prompt" in result:
        screen.print(text(f"prompt: {one_line(result['prompt'], 2000)}", "dim"))
    calls = [ToolStarted("", call["tool"], call["input"]) for call in output.get("tools", ())]
    for call in transcript_lines(calls):
        screen.print(text(one_line(call.text, screen.width), "cyan"))
    message = output.get("message") or ""
    if message and result["status"] == "failed":  # the answer may well claim success
        screen.print(text("The job failed. Its last answer was:", "red"))
    if len(message) > _MARKDOWN_CHARS:
        screen.file.write(plain(message) + "\n")
    elif (data := _read_json(message)) is not None:
        screen.print_json(data=data, ensure_ascii=True)
    elif message:
        screen.print(markdown(message))
    if output.get("message"):
        screen.print()
    for line in _remarks(result):
        screen.print(line)
    screen.print(_footer(result))


def _remarks(result: Result) -> Iterator[Text]:
    for attempt in result.get("attempts", [])[:-1]:
        reason = attempt.get("error", {}).get("kind", "tried again")
        yield text(f"earlier attempt: {attempt['model'] or attempt['agent']} ({reason})", "dim")
    for warning in result.get("warnings", ()):
        yield text(f"warning: {warning}", "yellow")
    for key, value in result.items():
        if key not in JobResult.__annotations__:
            yield from _from_plugin(key, value)
    if error := result.get("error"):
        retry = f" Retry at {error['retryAt']}." if "retryAt" in error else ""
        yield text(f"error ({error['kind']}): {error['message']}{retry}", "red")
    if "logDir" in result:
        yield text(f"logs: {result['logDir']}", "dim")
    if "session_id" in result:
        yield text(f"session: {result['session_id']}", "dim")


def _from_plugin(key: str, value: Any) -> Iterator[Text]:
    """A check's output keeps its lines: all that the result has if it failed, else the last few."""
    lines: list[str] = []
    if isinstance(value, dict) and value.keys() >= {"command", "exitCode", "output"}:
        lines = str(value["output"]).strip("\n").splitlines()
        lines = lines[-_PASSED_CHECK_LINES:] if value["exitCode"] == 0 else lines
        value = value | {"output": ""}
    yield text(one_line(f"{key}: {_in_words(value)}", 300), "dim")
    yield from map(text, lines)


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return " · ".join(
            f"{key} {_in_words(item)}" for key, item in value.items() if item not in ("", [], None)
        )
    return ", ".join(map(_in_words, value)) if isinstance(value, list) else str(value)


def _footer(result: Result) -> Text:
    usage = result.get("usage", {})
    tokens = display.token_count(usage)
    facts = [
        one_line(result.get("item", ""), 40),
        "counts" in result and "results" in result and display.progress(result["counts"]),
        result.get("model") or result.get("agent"),
        "durationSec" in result and display.duration(result["durationSec"]),
        tokens and f"{tokens} tokens",
        display.cost(usage),
        one_line(result.get("lastActivity", ""), 30),
    ]
    label = " ".join(filter(None, [str(result["pid"]), result.get("name")]))
    return Text.assemble(
        text(f"{label} ", "bold"),
        display.status(result["status"]),
        text("".join(f" · {fact}" for fact in facts if fact), "dim"),
    )


def peek(reply: Peek) -> None:
    screen = console()
    for process in reply["processes"]:
        screen.print(text(f"{process['pid']} ", "bold") + display.status(process["status"]))
        for event in process["events"]:
            if event["kind"] == "message":
                screen.print(text(event["text"]))
            else:
                status = event.get("status", "started")
                style = {"started": "cyan", "failed": "red"}.get(status, "dim")
                screen.print(text(one_line(f"{status}: {event['summary']}", screen.width), style))
    screen.print(text(f"To go on from here: --since {reply['cursor']}", "dim"))


def kill(reply: Killed) -> None:
    console().print(text(f"{reply['pid']}: {reply['message']}"))


def retry(reply: Retried) -> None:
    _with_reasons(reply["message"], reply["skipped"])
    if 0 < len(reply["pids"]) <= _MOST_ANSWERS_SHOWN:
        console().print(text(way_back(reply["pids"]), "dim"))


def cleanup(reply: Cleaned) -> None:
    _with_reasons(reply["message"], reply["kept"])


def _with_reasons(message: str, left: list[Kept]) -> None:
    screen = console()
    screen.print(text(message))
    for kept in left[:_MOST_KEPT_SHOWN]:
        screen.print(text(f"{kept['pid']}: {kept['reason']}", "dim"))
    if len(left) > _MOST_KEPT_SHOWN:
        screen.print(text("For the rest, add --json.", "dim"))


class LiveLines:
    """One line a job while a command waits. The lines are gone when the results are printed."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._live = Live(console=console(), auto_refresh=False, transient=True)
        self._drawn_at = 0.0

    def close(self) -> None:
        self._live.stop()

    def draw(self, pids: Sequence[int], unfinished: set[int]) -> None:
        if time.monotonic() - self._drawn_at > 0.2:
            self._drawn_at = time.monotonic()
            grid = Table.grid(padding=(0, 2), expand=True)
            for _ in range(4):
                grid.add_column(no_wrap=True)
            grid.add_column(no_wrap=True, ratio=1)
            is_crowd = len(pids) > _MOST_LIVE_LINES
            for job in self._host.jobs(sorted(unfinished)[:_MOST_LIVE_LINES] if is_crowd else pids):
                grid.add_row(*_live_line(job))
            if is_crowd:
                grid.add_row(text(f"{len(pids) - len(unfinished):,} of {len(pids):,} ended", "dim"))
            self._live.start()
            self._live.update(grid, refresh=True)


def _live_line(job: Job) -> list[Text]:
    elapsed = (job.ended or time.time()) - (job.started or job.created)
    return [
        text(one_line(job.item or job.request.name or str(job.pid), 20), "bold"),
        display.status(job.status),
        text(one_line(job.target.name or job.target.agent, 20)),
        text(display.duration(elapsed)),
        text(job.last_activity if job.status == "running" else "", "dim"),
    ]
