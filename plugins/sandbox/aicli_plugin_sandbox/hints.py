"""Tell from a job's output what the sandbox kept from it, and which setting would allow that."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from aicli_core.api import Host, Job, Remark, ToolEnded
from aicli_plugin_sandbox.policy import TEMP, Policy, is_within
from aicli_plugin_sandbox.settings import Note

MAX_HINTS = 4
_MAX_LINE_CHARS = 500
_TAIL_BYTES = 256 * 1024
# The system's own words, as programs print them. npm takes a read-only folder for a missing one.
_DENIED = r"Read-only file system|Permission denied|Operation not permitted|EROFS|EACCES|EPERM"
_WRITE = rf"{_DENIED}|ENOENT(?=.*, mkdir ')"
_ERROR = rf"{_DENIED}|No such file or directory|ENOENT"
_QUOTED_PATH = re.compile(r"""['"`\u2018]((?:~|\.\.)?/[^'"`\u2019]+)['"`\u2019]""")
_BARE_PATH = re.compile(rf"(?:^| )((?:~|\.\.)?/[^:]*): (?:{_ERROR})")
_SOCKET = re.compile(r"(?i)(?:connect|socket).*?[ :\"](?://)?(/[^\s:\"']+)")
_GIT = re.compile(r"""[\s'"/]\.git/""")
# Many programs keep their settings in these, so none is offered whole.
_SHARED_FOLDERS = (".config", ".local", ".local/bin", ".local/share", ".local/state", "Library")


def hints(job: Job, host: Host, policy: Policy | None, withheld: Iterable[str]) -> list[str]:
    outputs = list(_outputs(job, host))
    found = [
        *_about_variables(job, "\n".join(text for text, failed in outputs if failed), withheld)
    ]
    for text, failed in outputs:
        if policy and (failed or re.search(_WRITE, text)):
            for line in text.splitlines():
                found += _about_line(job, host, policy, line[:_MAX_LINE_CHARS], failed)
    return list(dict.fromkeys(found))[:MAX_HINTS]


def _outputs(job: Job, host: Host) -> Iterator[tuple[str, bool]]:
    """Each with whether it is known to come from a failure. Not every agent says."""
    for event, _ in host.events(job, max(0, job.events_size - _TAIL_BYTES)):
        if isinstance(event, ToolEnded):
            yield event.output, event.status == "failed"
        elif isinstance(event, Remark) and event.kind == "output" and job.error:
            yield event.text, True
    if job.error:
        yield job.error.message, True


def _about_variables(job: Job, text: str, withheld: Iterable[str]) -> Iterator[str]:
    names = [name for name in withheld if re.search(rf"\b{re.escape(name)}\b", text)]
    if names:
        fix = _command("variables", [*Note.of(job).settings.variables, *names])
        yield f"The job was not given these secrets: {', '.join(names)}. To pass them: {fix}"


def _about_line(job: Job, host: Host, policy: Policy, line: str, failed: bool) -> Iterator[str]:
    settings, is_write = Note.of(job).settings, re.search(_WRITE, line)
    if is_write and _GIT.search(line) and job.workdir == job.request.folder:
        yield (
            "The sandbox keeps the folder's .git read-only. To let a job commit, run it with "
            "--worktree, or with access 'full'."
        )
        return
    for path in map(os.path.realpath, _SOCKET.findall(line) if failed else ()):
        if os.path.exists(path) and Path(path).is_socket() and path not in policy.sockets:
            fix = _command("writable", [*settings.writable, path])
            yield f"The sandbox blocked the socket {path}, a possible way out. To allow it: {fix}"
            return
    names = _QUOTED_PATH.findall(line) or _BARE_PATH.findall(line)
    for name in names if re.search(_ERROR, line) else ():
        named = os.path.normpath(os.path.join(job.workdir, os.path.expanduser(name)))
        rule = policy.real_rule_for(path := os.path.realpath(named))
        if rule == "read" and is_write and job.request.access == "workspace":
            yield from _about_write(job, policy, named)
        # A mere mention in a file that was read must not get the user to show a secret.
        elif rule in ("hidden", None) and failed and os.path.exists(path):
            cover = policy.ruling_path(path)
            if path not in policy.sources and not is_within(path, str(host.state_dir.resolve())):
                shown = path if cover in ("/run", TEMP) else cover
                fix = _command("hidden", [*settings.hidden, f"!{shown}"])
                yield f"The sandbox hid {shown}. To let jobs read it, and so send it out: {fix}"


def _about_write(job: Job, policy: Policy, named: str) -> Iterator[str]:
    path, note = Path(os.path.realpath(named)), Note.of(job)
    folder = next(each for each in (path, *path.parents) if os.path.isdir(each))
    if not os.access(folder, os.W_OK):  # it would have failed anyway
        return
    blocked, cover = f"The sandbox blocked a write to {named}.", policy.ruling_path(str(path))
    is_guarded = cover != os.sep and policy.real_rule_for(os.path.dirname(cover)) == "write"
    # Of a folder that is too much to offer, only a new folder within it is offered.
    steps = path.relative_to(folder).parts
    wanted = folder / steps[0] if steps and _is_too_wide(folder, policy) else folder
    is_agents = any(is_within(named, private) for private in note.private)
    is_file = wanted.is_file() or wanted.suffix == ".lock"  # its folder would have to be writable
    if is_guarded or is_agents or is_file or _is_too_wide(wanted, policy):
        yield f"{blocked} That needs access 'full'."
    else:
        first = "" if wanted.exists() else f", once {wanted} exists"
        fix = _command("writable", [*note.settings.writable, str(wanted)])
        yield f"{blocked} To allow it{first}: {fix}"


def _is_too_wide(folder: Path, policy: Policy) -> bool:
    home = Path.home().resolve()
    protected = [str(home), *policy.paths("hidden")]
    return folder in [home / name for name in _SHARED_FOLDERS] or any(
        is_within(path, str(folder)) for path in protected
    )


def _command(key: str, values: list[str]) -> str:
    return f"`{shlex.join(['ai-cli', 'config', 'set', f'sandbox.{key}', *values])}`"
