"""The one way in which a job runs a Command, be it the agent or a check."""

import os
from pathlib import Path

from msgspec.structs import replace

from aicli_core import system
from aicli_core.engine import leases
from aicli_core.model.agents import Command, Stage
from aicli_core.model.errors import Refused
from aicli_core.supervisor import terminal_wrapper
from aicli_core.supervisor.process import Child
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.stopping import Stopper
from aicli_core.system.binaries import environment_with, node_path
from aicli_core.system.files import open_private, write_private


class Runner:
    def __init__(self, record: JobRecord, stopper: Stopper) -> None:
        self.record = record
        self.stopper = stopper
        self.env: dict[str, str | None] = {}  # what plugins have added for the whole job

    def require_workdir(self) -> None:
        if not os.path.isdir(folder := self.record.job.workdir):
            raise Refused(f"The folder {folder} no longer exists. Restore it and run again.")

    def wrap(self, command: Command) -> Command:
        """The command as it is to be started: with the job's folder and variables, and wrapped."""
        record = self.record
        env = self.env | command.env
        env |= node_path(command.argv[0], env)
        cwd, needs = command.cwd or record.job.workdir, record.job.needs + command.needs
        command = replace(command, env=env, cwd=cwd, needs=needs)
        plugins = [terminal_wrapper.NAME, *record.plugins_with("wrap_command")]
        record.note_secrets(env)
        for stage in Stage:
            for plugin in plugins:
                wrap_command = record.engine.hooks.wrap_command
                command = self.stopper.call(wrap_command, plugin, command, stage, record.job)
                record.note_secrets(command.env)  # now, as a later plugin may withhold them
        if record.job.request.sandbox and not command.sandboxed:
            raise Refused("The job was to run in a sandbox, and no plugin has put it in one.")
        return command

    def start(self, command: Command, stdout: Path, stderr: Path) -> Child:
        """Start a wrapped command. Its output goes to files, which outlive this process."""
        record = self.record
        cwd = command.cwd or record.job.workdir
        marker = leases.marker_of(record.engine, record.job)
        if command.sandboxed:
            marker = replace(marker, socket=str(record.files.socket))
        env = environment_with({**command.env, **leases.variables_for(marker), "PWD": cwd})
        write_private(record.files.stdin, command.stdin.encode())
        with (
            record.files.stdin.open("rb") as source,
            open_private(stdout, "ab") as output,
            open_private(stderr, "ab") as errors,
        ):
            # On Windows two handles of one file would write over each other.
            streams = (source, output, output if stderr == stdout else errors)
            try:
                child = Child(system.start(command.argv, cwd, env, *streams))
            except (OSError, ValueError) as error:
                program = command.argv[0]
                raise Refused(f"Cannot start {program}: {error}. See `ai-cli doctor`.") from error
        record.log(f"Started {command.argv[0]} as process {child.identity.pid}, in {cwd}.")
        return child
