"""Leave a read-only command to a sandbox of its own, which cannot start inside ours."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from msgspec.structs import replace

from aicli_core.api import Command, Host, Job, Refused, redirect_paths
from aicli_plugin_sandbox import folders
from aicli_plugin_sandbox.backends import Backend
from aicli_plugin_sandbox.policy import TEMP, Policy, is_within


def hand_over(command: Command, policy: Policy, backend: Backend, job: Job, host: Host) -> Command:
    """The agent's own process is not confined, so no other job may choose what that runs."""
    outer = [each for each in host.jobs(job.ancestors) if each.request.sandbox]
    if outer and not backend.can_guard:
        raise Refused(
            f"With Landlock alone, a sandboxed job cannot start {job.target.agent} as read-only. "
            "Give it access 'workspace', or install bubblewrap: see `ai-cli doctor`."
        )
    theirs = [os.path.realpath(path) for it in outer for path in (it.workdir, *it.needs.writable)]

    def is_theirs(path: str) -> bool:
        forms = (os.path.abspath(os.path.join(job.workdir, path)), os.path.realpath(path))
        return any(is_within(form, folder) for form in forms for folder in theirs)

    if is_theirs(command.argv[0]):
        raise Refused(f"{command.argv[0]} can be changed by the job that started this one.")
    search = (command.env.get("PATH") or os.environ.get("PATH", os.defpath)).split(os.pathsep)
    env = command.env | {"PATH": os.pathsep.join(it for it in search if not is_theirs(it))}
    hidden = _flattened(policy, list(_shown(policy, job, host)))
    stdin = command.stdin
    for mount in command.needs.mounts:  # it gets none, so the prompt has to name the real place
        if not mount.overlay and is_within(job.workdir, mount.source):
            stdin = redirect_paths(stdin, mount.path, mount.source)
    return replace(command, stdin=stdin, env=env, hidden=tuple(hidden))


def _shown(policy: Policy, job: Job, host: Host) -> Iterator[str]:
    """Of our own folders, only what plugins left for the job: each costs a list of all jobs'."""
    own, top = host.files(job.pid).folder.resolve(), str(folders.top(host))
    replaced = (TEMP, *_mixed_files(policy))
    for path in policy.paths("read", "write"):
        if not (path in replaced or is_within(path, str(own)) or is_within(path, top)):
            yield path
    for path in map(str, own.iterdir()):
        if os.path.isdir(path) and not path.startswith(str(own / "attempt-")):
            yield path


def _flattened(policy: Policy, shown: list[str]) -> list[str]:
    """The hidden paths, with none inside another, and nothing inside one that is to be shown."""
    hidden = (*policy.paths("hidden"), *_mixed_files(policy))
    shown = list(filter(os.path.exists, shown))
    paths = {part for path in hidden for part in _parts(path, shown)}
    return sorted(path for path in paths if paths.isdisjoint(map(str, PurePath(path).parents)))


def _mixed_files(policy: Policy) -> list[str]:
    """Those that mounts would show less their secrets."""
    return [path for path, source in policy.sources.items() if os.path.isfile(source)]


def _parts(hidden: str, shown: list[str]) -> Iterator[str]:
    inside = [path for path in shown if is_within(path, hidden)]
    if not inside:
        yield hidden
    elif hidden not in inside:
        with suppress(OSError), os.scandir(hidden) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    yield from _parts(entry.path, inside)
