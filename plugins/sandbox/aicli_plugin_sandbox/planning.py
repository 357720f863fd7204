"""Work out the Policy for one command of a job."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Command, Host, Job, Needs, Refused, project_of, write_private
from aicli_plugin_sandbox import caches, folders, mounts, project
from aicli_plugin_sandbox.backends import Backend
from aicli_plugin_sandbox.policy import TEMP, Policy, Rule, is_within, place_of
from aicli_plugin_sandbox.secrets import Secrets
from aicli_plugin_sandbox.settings import Note, expand, split

_IN_TEMP = re.compile(r"(?<![\w./-])/tmp/[^\s'\"`:;,()<>|&]*[^\s'\"`:;,()<>|&.?!]")
# /run is hidden for its sockets and tokens. These parts look up hosts and users, or hold programs.
_LOOKUPS = ("/run/systemd/resolve", "/run/systemd/userdb", "/run/nscd", "/var/lib/sss/pipes")
_SYSTEM = ("/etc/resolv.conf", "/run/media", "/run/current-system", "/run/opengl-driver")


class Plan:
    """Links in a writable folder may be a job's work, so none is followed to allow something."""

    def __init__(
        self, command: Command, job: Job, host: Host, backend: Backend, secrets: Secrets
    ) -> None:
        self._command, self._job, self._host = command, job, host
        self._backend, self._secrets = backend, secrets
        self._note = Note.of(job)
        self._writes = job.request.access == "workspace"
        self.own = host.files(job.pid).folder.resolve()
        self.temp = folders.new_temp(job, host)
        self.cache = caches.cache_of(job, host)
        self.copies: dict[str, str] = {}  # of files less their secrets, by the original's path

    def policy(self) -> Policy:
        job = self._job
        in_place = [job.workdir] if job.workdir == job.request.folder else []
        for path in (*job.request.dirs, *in_place):
            if path != os.path.realpath(path):
                raise Refused(f"{path} has become a link since the job was accepted.")
        policy = self._policy_in(job)
        parents = [it for it in self._host.jobs(job.ancestors) if it.request.sandbox]
        if not parents:
            return policy
        outermost = self._policy_in(parents[0])
        if in_place:
            # That job can swap this one's folder for a link at any time, but not its own.
            holder = next((it for it in parents if is_within(job.workdir, it.workdir)), parents[0])
            policy.outer = outermost if holder is parents[0] else self._policy_in(holder)
        if outermost.rule_for(job.request.folder) == "hidden":
            raise Refused(f"{job.request.folder} is hidden from the job that started this one.")
        return policy

    def _policy_in(self, owner: Job) -> Policy:
        """With the folder of `owner`, which is this job or one that it was started from."""
        policy, needs = Policy(), self._command.needs + owner.needs
        folder = os.path.realpath(owner.workdir)
        hidden, shown = (
            [os.path.join(folder, expand(path)) for path in paths]
            for paths in split(self._note.settings.hidden)
        )
        self._hide(policy, folder, hidden)
        # What a plugin has declared for the whole job counts as its folder.
        work = [folder, *owner.needs.writable]
        extra = [expand(path) for path in self._note.settings.writable]
        own = [path for path in needs.writable if path not in work]
        _allow(policy, "write", [str(self.temp), str(self.cache), *own])
        _allow(policy, "write" if self._writes else "read", [*work, *extra])
        _allow(policy, "read", [str(self.own), *needs.readable, *shown, *_LOOKUPS, *_SYSTEM])
        self._hide_mixed_files(policy, folder, shown)
        self._keep_usable(policy, folder)
        if not self._backend.can_guard and self._writes:
            _refuse_to_expose(policy, [*work, *extra])
        self._guard(policy, needs, owner)
        for original, copy in owner.paths.items():
            mounts.hide_alike(policy, original, os.path.realpath(copy))
        if self._backend.has_mounts:
            mounts.add(policy, needs.mounts)
        policy.sockets = [str(self.own), *_LOOKUPS, *(extra if self._writes else ())]
        policy.sockets = list(map(os.path.realpath, policy.sockets))
        return policy

    def _hide(self, policy: Policy, folder: str, more: list[str]) -> None:
        ours = [str(self._host.state_dir), str(folders.top(self._host))]
        system = ["/run"] if sys.platform == "linux" else []
        secrets = [path for path in self._secrets.paths() if not _is_kept_in(folder, path)]
        for path in (*secrets, *self._note.private, *ours, *system, *more):
            if os.path.exists(path):
                policy.rules[os.path.realpath(path)] = "hidden"
        if self._backend.has_mounts:
            policy.rules[TEMP], policy.sources[TEMP] = "write", str(self.temp)

    def _hide_mixed_files(self, policy: Policy, folder: str, shown: list[str]) -> None:
        for number, (path, text) in enumerate(self._secrets.mixed_files()):
            real = os.path.realpath(path)
            if path in shown or policy.rule_for(real) == "hidden" or _is_kept_in(folder, path):
                continue
            write_private(copy := self.own / f"without-secrets-{number}", text)
            self.copies[path] = policy.sources[real] = str(copy)
            policy.rules[real] = "read" if self._backend.has_mounts else "hidden"

    def _keep_usable(self, policy: Policy, folder: str) -> None:
        """Show the programs and files that the command would miss in a hidden or temp folder."""
        command, checkout = self._command, project_of(self._job.request.folder)
        env = {**os.environ, **command.env, **dict.fromkeys(self._secrets.variables)}
        programs = [command.argv[0], sys.executable, *(env.get("PATH") or "").split(os.pathsep)]
        for path in filter(os.path.isabs, [*programs, sys.prefix, sys.base_prefix, *sys.path]):
            if policy.real_rule_for(place_of(path)) != "write" and os.access(path, os.X_OK):
                _show(policy, place_of(path))
                _show(policy, os.path.realpath(path))
        _show(policy, str(project_of(folder)))
        named = _IN_TEMP.findall("\n".join([*command.argv, *filter(None, env.values())]))
        config = str(self._host.config_file("config.json"))
        for path in (*named, *project.git_folders(checkout), str(checkout), config):
            if policy.is_in_temp(path := os.path.normpath(path)) and _is_plain(path):
                _show(policy, path)
        if not self._job.ancestors:  # or the prompt is another job's
            for path in filter(os.path.isfile, temp_paths_in(self._host.prompt(self._job))):
                if policy.is_in_temp(real := os.path.realpath(path)):
                    policy.rules[real] = "read"

    def _guard(self, policy: Policy, needs: Needs, owner: Job) -> None:
        paths = [guard.path for guard in needs.guarded]
        paths.append(str(self._host.config_file("config.json").parent))
        if owner.workdir == owner.request.folder:  # a copy's .git is the job's own
            paths += project.read_only_paths(owner.workdir)
        paths += [path for each in owner.request.dirs for path in project.read_only_paths(each)]
        # Scratch folders come first, as one may lie within a guarded folder.
        rules: list[tuple[Rule, Iterable[str]]] = [("scratch", needs.scratch), ("read", paths)]
        for rule, each in rules:
            for real in map(os.path.realpath, each):
                if policy.real_rule_for(real) == "write" and real != owner.workdir:
                    policy.rules[real] = rule


def temp_paths_in(text: str) -> list[str]:
    return list(dict.fromkeys(_IN_TEMP.findall(text)))[:100]


def _is_kept_in(folder: str, path: str) -> bool:
    """Whether the path leads into the job's folder from outside, as to a repository of dotfiles."""
    return is_within(os.path.realpath(path), folder) and not is_within(path, folder)


def _is_plain(path: str) -> bool:
    """A socket would be a way out."""
    return os.path.isdir(path) or os.path.isfile(path)


def _allow(policy: Policy, rule: Rule, paths: Iterable[str]) -> None:
    for path in sorted(paths, key=len):
        if policy.real_rule_for(place_of(path)) == "write":
            continue
        if rule == "write" and path.endswith(os.sep):
            with suppress(OSError):  # the command will say what it cannot write
                os.makedirs(path, 0o700, exist_ok=True)
        real = os.path.realpath(path)
        if real == TEMP:  # the job is to work in the real one
            policy.sources.pop(TEMP, None)
        if rule == "write" or real == TEMP or policy.real_rule_for(real) in ("hidden", None):
            policy.rules[real] = rule


def _show(policy: Policy, path: str) -> None:
    """Make a path readable, with as much around it as is likely to belong to it."""
    cover = policy.ruling_path(path)
    if path == cover or policy.real_rule_for(path) not in ("hidden", None):
        return
    names = Path(path).relative_to(cover).parts
    if cover == TEMP:
        depth = 1
    elif "node_modules" in names:
        depth = names.index("node_modules") + 1
    elif "bin" in names:
        depth = names.index("bin") or 1
    else:
        depth = len(names) if os.path.isdir(path) else max(1, len(names) - 1)
    policy.rules.setdefault(os.path.join(cover, *names[:depth]), "read")


def _refuse_to_expose(policy: Policy, writable: list[str]) -> None:
    for folder in map(os.path.realpath, writable):
        for path in policy.paths("hidden"):
            if is_within(path, folder):
                raise Refused(
                    f"{folder} holds {path}, which Landlock alone cannot hide from a job that may "
                    "write there. Give a narrower folder, as the job's or in sandbox.writable, or "
                    "get bubblewrap to work: see `ai-cli doctor`."
                )
