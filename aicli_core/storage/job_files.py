"""The layout of a job's folder."""

from functools import cached_property
from pathlib import Path


def _file(name: str) -> "cached_property[Path]":
    """Most callers need one path only, and `cleanup` asks for thousands of jobs."""
    return cached_property(lambda files: files.folder / name)


class JobFiles:
    """The paths in a job's `folder`, which need not exist yet.

    The logs and the answer file only ever grow, and each attempt knows where its part starts.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    prompt = _file("prompt.txt")
    system_prompt = _file("system-prompt.txt")
    stdin = _file("stdin.txt")
    inbox = _file("inbox.jsonl")
    exit_code = _file("exit-code")  # of the latest command, written by its relay
    stdout = _file("stdout.log")
    stderr = _file("stderr.log")
    check_output = _file("check.log")
    events = _file("events.jsonl")
    answer = _file("answer.txt")
    tools = _file("tools.json")
    history = _file("history.json")
    next_turn = _file("next-turn.json")  # of a job that went back to the queue
    fetched = _file("fetched")  # on a pool: the paths that it has changed, each ended by a NUL
    supervisor_log = _file("supervisor.log")
    stop_request = _file("stop")  # empty, so that it can be made on a full disk
    taken_over = _file("taken-over")  # empty too: its first supervisor died
    socket = _file("socket")  # where a sandboxed job reaches ai-cli

    def attempt_folder(self, number: int) -> Path:
        """The `job_dir` of a sandboxed agent, counting attempts from 1."""
        return self.folder / f"attempt-{number}"

    def input_folder(self, number: int) -> Path:
        """What is sent to an attempt's two-way agent, after `stdin`."""
        return self.folder / f"stdin-{number}"
