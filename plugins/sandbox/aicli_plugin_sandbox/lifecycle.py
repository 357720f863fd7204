"""What the plugin does at each stage of a job below `full` access."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aicli_core.api import Command, Guard, Host, Job, Update, name_some, project_of, replace_file
from aicli_plugin_sandbox import caches, folders, mounts, own_sandbox, project, variables
from aicli_plugin_sandbox.backends import Backend
from aicli_plugin_sandbox.guards import Mode, Watched, add_placeholder
from aicli_plugin_sandbox.hints import hints
from aicli_plugin_sandbox.planning import Plan, temp_paths_in
from aicli_plugin_sandbox.policy import TEMP, Policy, place_of
from aicli_plugin_sandbox.secrets import Secrets
from aicli_plugin_sandbox.settings import Note

_MAX_NAMED = 8


class Record(Struct):
    """What `finish` needs to know. It is on disk, as a successor may have to finish the job."""

    policy: Policy | None = None
    withheld: set[str] = set()
    watched: dict[str, Watched] = {}
    temps: list[str] = []

    @staticmethod
    def file(job: Job, host: Host) -> Path:
        return folders.of_job(job, host) / "record"

    @staticmethod
    def load(job: Job, host: Host) -> "Record":
        with suppress(OSError, ValueError, msgspec.DecodeError):
            return msgspec.convert(json.loads(Record.file(job, host).read_bytes()), Record)
        return Record()

    def save(self, job: Job, host: Host) -> None:
        (file := Record.file(job, host)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Unlike msgspec, json takes any file name.
        replace_file(file, json.dumps(msgspec.to_builtins(self)).encode())


def brief(job: Job) -> str | None:
    in_place = job.request.access == "workspace" and job.workdir == job.request.folder
    if in_place and (project_of(job.workdir) / ".git").exists():
        return "You are in a sandbox where .git is read-only, so leave your changes uncommitted."
    return None


def confine(command: Command, job: Job, host: Host) -> Command:
    record, secrets = Record.load(job, host), Secrets(command, Note.of(job).settings)
    record.withheld.update(secrets.variables)
    withheld: dict[str, str | None] = dict.fromkeys(secrets.variables)
    if not job.request.sandbox:  # the agent confines itself
        record.save(job, host)
        return replace(command, env=withheld | command.env)
    backend = Backend.named(job.request.sandbox)
    plan = Plan(command, job, host, backend, secrets)
    policy = record.policy = plan.policy()
    if command.own_sandbox and job.request.access == "read-only":
        record.save(job, host)
        command = replace(command, env=withheld | command.env)
        return own_sandbox.hand_over(command, policy, backend, job, host)
    _watch(record, command, job, backend)
    record.temps.append(str(plan.temp))
    record.save(job, host)
    env = withheld | variables.for_tools(command, job, plan, policy)
    argv, cwd = mounts.as_seen(command, policy, command.cwd or job.workdir)
    own = host.files(job.pid).folder
    overlaying = mounts.overlaying(policy, own, folders.of_job(job, host))
    argv = [*overlaying, *backend.command(policy, cwd, own), *argv]
    return replace(command, argv=argv, env=env, sandboxed=True)


def _watch(record: Record, command: Command, job: Job, backend: Backend) -> None:
    assert record.policy
    policy = record.policy
    wanted: list[tuple[Guard, Mode]] = []
    for folder in command.needs.scratch if backend.has_mounts else ():
        if policy.rules.get(os.path.realpath(folder)) == "scratch":
            add_placeholder(Guard(os.path.join(folder, "")))
    for guard in command.needs.guarded:
        if policy.real_rule_for(os.path.dirname(place := place_of(guard.path))) == "write":
            if backend.has_mounts:
                add_placeholder(guard)
            wanted.append((replace(guard, path=place), "mounted" if backend.can_guard else "open"))
    if job.request.access == "workspace" and job.workdir == job.request.folder:
        for path in project.reported_paths(job.workdir, Note.of(job).private):
            is_protected = backend.can_guard and policy.rule_for(path) != "write"
            if not (is_protected and os.path.exists(policy.ruling_path(path))):
                # Later jobs would run its commands, with whatever access they have.
                mode: Mode = "open" if os.path.basename(path) == project.SETTINGS else "reported"
                wanted.append((Guard(path, ignored=("worktrees", "*.lock", "*.sample")), mode))
    for guard, how in wanted:
        if guard.path not in record.watched:
            record.watched[guard.path] = Watched.start(guard, how)


def finish(job: Job, host: Host) -> Update:
    record = Record.load(job, host)
    warnings = (
        *_changed_config(record, host),
        *_left_in_temp(record, job, host),
        *hints(job, host, record.policy, sorted(record.withheld)),
    )
    folders.remove(folders.of_job(job, host))
    caches.remove_unused(host)
    return Update(warnings=warnings)


def _changed_config(record: Record, host: Host) -> Iterator[str]:
    undone, changed = [], []
    shelf = host.state_dir / "set-aside"
    for watched in record.watched.values():
        for path, (old, new) in watched.changes().items():
            if folder := watched.put_back(path, old, new, shelf):
                undone.append(f"{path} (see {folder})" if new else path)
            else:
                changed.append(path)
    if undone:
        names = name_some(undone, _MAX_NAMED)
        yield f"Config that is not the job's to change did change, and was put back: {names}."
    if changed:
        yield (
            "These changed while the job ran, and can run programs outside the sandbox, so look "
            f"at them first: {name_some(changed, _MAX_NAMED)}."
        )


def _left_in_temp(record: Record, job: Job, host: Host) -> Iterator[str]:
    """A file that the prompt asks for in /tmp would vanish with the private one."""
    if record.policy is None:
        return
    for path in temp_paths_in(host.prompt(job)):
        for temp in reversed(record.temps):
            inside = os.path.relpath(path, TEMP)
            made, kept = Path(temp, inside), host.files(job.pid).folder / "tmp" / inside
            is_jobs = record.policy.is_in_temp(path) and made.resolve() == made
            if is_jobs and made.exists() and not (os.path.lexists(kept) or os.path.exists(path)):
                kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                shutil.move(made, kept)
                yield f"The job's /tmp is its own, so its {path} is now at {kept}."
