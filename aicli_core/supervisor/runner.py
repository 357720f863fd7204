"""The one way in which a job runs a Command, be it the agent or a check."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aicli_core import system
from aicli_core.engine import leases
from aicli_core.model.agents import Command, Stage
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import ProcessId
from aicli_core.supervisor import terminal_wrapper
from aicli_core.supervisor.process import Child
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.stopping import Stopper
from aicli_core.system.binaries import environment_with, node_path
from aicli_core.system.files import write_private


class Runner:
    def __init__(self, record: JobRecord, stopper: Stopper) -> None:
        self.record = record
        self.stopper = stopper
        self.env: dict[str, str | None] = {}  # what plugins have added for the whole job
        self._early_child: Child | None = None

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

    def start_first_relay(self) -> None:
        """It takes about as long to start up as the plugins take to load."""
        with suppress(OSError):  # `new_child` will meet the same trouble, and report it
            self._early_child = self.new_child()

    def new_child(self) -> Child:
        """Get it early, so that its relay starts up while the command is being built."""
        child, self._early_child = self._early_child, None
        return child or Child(self.record.files.exit_code)

    def start(self, child: Child, command: Command, stdout: Path, stderr: Path) -> ProcessId:
        """Start a wrapped command. Its output goes to files, which outlive this process."""
        record = self.record
        cwd = command.cwd or record.job.workdir
        marker = leases.marker_of(record.engine, record.job)
        if command.sandboxed:
            marker = replace(marker, socket=str(record.files.socket))
        later_input = record.files.input_folder(len(record.job.attempts))
        write_private(record.files.stdin, command.stdin.encode())
        try:
            started = child.start(
                argv=system.command_line(command.argv),
                cwd=cwd,
                env=environment_with({**command.env, **leases.variables_for(marker), "PWD": cwd}),
                stdin=str(record.files.stdin),
                stdout=str(stdout),
                stderr=str(stderr),
                later_input=str(later_input) if command.two_way else None,
                piped_output=command.piped_output,
            )
        except OSError as error:
            program = command.argv[0]
            raise Refused(f"Cannot start {program}: {error}. See `ai-cli doctor`.") from error
        record.log(f"Started {command.argv[0]} as process {started.pid}, in {cwd}.")
        return started
