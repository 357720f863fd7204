"""Read what is piped to `run`, without hanging on a pipe that nothing will ever write to."""

import os
import stat
import sys

import click

from aicli_core import system
from aicli_core.engine.prompts import MAX_PROMPT_BYTES
from aicli_core.model.errors import Refused
from aicli_core.system.inspection import is_in_shell_loop, may_be_fed

PATIENCE_SEC = 3


def read_all() -> str:
    data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 4)
    try:  # one that is too long may be cut inside a character, and is refused for its length
        return data.decode("utf-8-sig", "replace" if len(data) > MAX_PROMPT_BYTES else "strict")
    except UnicodeDecodeError:
        raise Refused("What is on stdin is not UTF-8 text. Send it as UTF-8.") from None


def read_if_sent() -> str | None:
    """Text that was sent beside a prompt, as in `git diff | ai-cli run "Review this"`."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return None
    if stat.S_ISREG(mode):
        # A file that has been partly read is the list of a `while read` loop around this command.
        text = read_all() if os.lseek(0, 0, os.SEEK_CUR) == 0 else ""
    elif stat.S_ISFIFO(mode) and is_in_shell_loop(0):
        click.echo(
            "Left stdin to the loop around this command. `--prompt TEXT -` reads it.", err=True
        )
        return None
    elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        text = read_all() if _has_input(is_pipe=stat.S_ISFIFO(mode)) else ""
    else:
        return None
    if not text.strip():
        return None
    click.echo(f"Added {len(text):,} characters from stdin. </dev/null leaves it out.", err=True)
    return text


def _has_input(is_pipe: bool) -> bool:
    """A socket is not waited for: Node gives each child one, and seldom uses or closes it."""
    if system.is_readable(0, timeout=0):
        return True
    if not (is_pipe and may_be_fed(0)):
        return False
    if system.is_readable(0, PATIENCE_SEC):
        return True
    click.echo(
        f"Warning: nothing came on stdin in {PATIENCE_SEC} s, so the job goes without it. "
        "To wait for it, use `--prompt TEXT -`. To skip this wait, add </dev/null.",
        err=True,
    )
    return False
