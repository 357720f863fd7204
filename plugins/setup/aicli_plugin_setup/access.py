"""Where no sandbox works, ask once what a job may do that names no access."""

import subprocess
import sys

import click

from aicli_core.api import Host, plain, python_command

_CHOICE = """\
No sandbox works here. {advice}
Without one, a job that names no access is refused until you choose:
  workspace  it writes only in its folder, but most agents get no shell
  full       it has a shell, and all your rights"""


def settle_access(host: Host, may_ask: bool) -> None:
    """`--yes` is no answer to this: nothing gives `full` unasked."""
    if host.config.read().settles_access or (sandbox := host.sandbox()).name:
        return
    click.echo(plain(_CHOICE.format(advice=sandbox.advice)), err=True)
    command = ["config", "set", "defaultAccess"]
    if may_ask and sys.stdin and sys.stdin.isatty():
        levels = click.Choice(["workspace", "full"])
        level = click.prompt("Default access", "workspace", type=levels, err=True)
        subprocess.run([*python_command("aicli_core"), *command, level], stdout=subprocess.DEVNULL)
    else:
        click.echo(f"Choose with `ai-cli {' '.join(command)} LEVEL`.", err=True)
