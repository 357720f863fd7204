"""Read what is piped to `run`, without hanging on a pipe that nothing will ever write to."""

import os
import stat
import sys

import click

from aicli_core import system
from aicli_core.engine.prompts import MAX_PROMPT_BYTES
from aicli_core.model.errors import Refused
from aicli_core.system.inspection import is_in_shell_loop, may_be_fed

PIPE_SEC = 3  # how long a pipe may stay silent
PIPELINE_SEC = 8  # the same, if other commands are feeding it but do nothing

NOTHING_CAME = (
    "Nothing came on stdin, so the job went without it. "
    "To wait for it, use `--prompt TEXT -`. To skip the wait, add </dev/null."
)


def read_prompt() -> str:
    data = _read()
    try:  # one that is too long may be cut inside a character, and is refused for its length
        return data.decode("utf-8-sig", "replace" if len(data) > MAX_PROMPT_BYTES else "strict")
    except UnicodeDecodeError:
        raise Refused("The prompt on stdin is not UTF-8 text. Send it as UTF-8.") from None


def read_context() -> str:
    """A diff or a log may well have a stray byte in it."""
    if b"\0" in (data := _read()):
        raise Refused("What is on stdin is not UTF-8 text. Use --attach, or add </dev/null.")
    return data.decode("utf-8-sig", "replace")


def _read() -> bytes:
    return sys.stdin.buffer.read(MAX_PROMPT_BYTES + 4)


def read_if_sent() -> str | None:
    """Text that was sent beside a prompt, as in `git diff | ai-cli run "Review this"`.

    None if some was to be expected, and did not come.
    """
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return ""
    if stat.S_ISREG(mode):
        # A file that has been partly read is the list of a `while read` loop around this command.
        is_sent = os.lseek(0, 0, os.SEEK_CUR) == 0
    elif stat.S_ISSOCK(mode):  # Node gives each child one, and seldom uses or closes it
        is_sent = system.is_readable(0, timeout=0)
    elif not stat.S_ISFIFO(mode):
        is_sent = False
    elif is_in_shell_loop(0):
        click.echo("Left stdin to the loop around this command.", err=True)
        is_sent = False
    elif system.is_readable(0, timeout=0):
        is_sent = True
    elif (is_sent := may_be_fed(0)) and not _await_input():
        return None
    if not is_sent or not (text := read_context()).strip():
        return ""
    click.echo(f"Added {len(text):,} characters from stdin. </dev/null leaves it out.", err=True)
    return text


def _await_input() -> bool:
    """Wait for as long as the pipeline is at work, as it is in `make | tail | ai-cli run`."""
    from aicli_core.system.pipeline import pipeline_cpu_seconds

    used = pipeline_cpu_seconds()
    while not system.is_readable(0, PIPE_SEC if used is None else PIPELINE_SEC):
        before, used = used, pipeline_cpu_seconds()
        if used is None or used == before:
            return False
    return True
