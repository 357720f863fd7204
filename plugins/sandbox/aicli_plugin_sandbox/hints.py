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
_TAIL_BYTES = 256 * 1024
_DENIED = re.compile(r"(?i)read-only file ?system|permission denied|not permitted|EROFS|EACCES")
_MISSING = re.compile(r"(?i)no such file|\bENOENT\b|cannot connect|not found")
_QUOTED_PATH = re.compile(r"""['"`\u2018](~?/[^'"`\u2019]+)['"`\u2019]""")
_PATH = re.compile(r"""(?<![\w.:/~-])(?:unix://)?(~?/[^\s'"`:;,()<>\[\]]*[\w/])""")
_GIT = re.compile(r"(^|[\s'\"/])\.git/")


def hints(job: Job, host: Host, policy: Policy | None, withheld: Iterable[str]) -> list[str]:
    failures = list(_failures(job, host))
    found = [*_about_variables(job, "\n".join(failures), withheld)]
    for line in (line for text in failures for line in text.splitlines()) if policy else ():
        assert policy
        found += _about_paths(job, host, policy, line)
    return list(dict.fromkeys(found))[:MAX_HINTS]


def _failures(job: Job, host: Host) -> Iterator[str]:
    """Not every agent says which calls failed, so their output decides too."""
    for event, _ in host.events(job, max(0, job.events_size - _TAIL_BYTES)):
        if isinstance(event, ToolEnded):
            output = event.output
            if event.status == "failed" or _DENIED.search(output) or _MISSING.search(output):
                yield output
        elif isinstance(event, Remark) and event.kind == "output" and job.error:
            yield event.text
    if job.error:
        yield job.error.message


def _about_variables(job: Job, text: str, withheld: Iterable[str]) -> Iterator[str]:
    names = [name for name in withheld if re.search(rf"\b{re.escape(name)}\b", text)]
    if names:
        fix = _command("variables", [*Note.of(job).settings.variables, *names])
        yield f"The job was not given these secrets: {', '.join(names)}. To pass them: {fix}"


def _about_paths(job: Job, host: Host, policy: Policy, line: str) -> Iterator[str]:
    settings, denied = Note.of(job).settings, _DENIED.search(line)
    if not (denied or _MISSING.search(line)):
        return
    if denied and _GIT.search(line) and job.workdir == job.request.folder:
        yield (
            "The sandbox keeps the folder's .git read-only. To let a job commit, give it a "
            "worktree, or access 'full'."
        )
        return
    # A shell or a tool starts the line with its own path.
    for named in _QUOTED_PATH.findall(line) or _PATH.findall(re.sub(r"^\S+: (?=.*: )", "", line)):
        path = os.path.realpath(os.path.expanduser(named))
        rule, cover = policy.real_rule_for(path), policy.ruling_path(path)
        if is_within(path, str(host.state_dir.resolve())):
            continue
        if os.path.exists(path) and Path(path).is_socket() and path not in policy.sockets:
            fix = _command("writable", [*settings.writable, path])
            yield f"The sandbox blocked the socket {path}, a possible way out. To allow it: {fix}"
        elif os.path.exists(path) and rule in ("hidden", None) and path != TEMP:
            shown = path if cover in ("/run", TEMP) else cover
            fix = _command("hidden", [*settings.hidden, f"!{shown}"])
            yield f"The sandbox hid {shown} from the job. To show it: {fix}"
        elif denied and rule == "read" and job.request.access == "workspace":
            folder = _nearest_folder(path)
            if cover != os.sep and policy.real_rule_for(os.path.dirname(cover)) == "write":
                yield f"The sandbox keeps {cover} read-only. Only access 'full' can change it."
            elif os.access(folder, os.W_OK):
                # All of the home folder would be too much, so there only the next step counts.
                is_wide = folder in (str(Path.home().resolve()), os.sep) and folder != path
                wanted = Path(folder, *Path(path).relative_to(folder).parts[:is_wide])
                first = "" if wanted.exists() else f", once {wanted} exists"
                fix = _command("writable", [*settings.writable, str(wanted)])
                yield f"The sandbox blocked a write to {path}. To allow it{first}: {fix}"


def _nearest_folder(path: str) -> str:
    return next(str(each) for each in (Path(path), *Path(path).parents) if os.path.isdir(each))


def _command(key: str, values: list[str]) -> str:
    return f"`{shlex.join(['ai-cli', 'config', 'set', f'sandbox.{key}', *values])}`"
