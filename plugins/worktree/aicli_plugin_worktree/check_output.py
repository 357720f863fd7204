"""Keep what a job's checks do to untracked files, such as writing a report, out of its changes.

The job's edits are noted as its checks begin, and what differs after that is the checks' doing.
In a tracked file or the agent's own it still counts, as a formatter's edits are in what passed.
"""

import re
from contextlib import suppress

from msgspec.structs import replace

from aicli_core.api import Refused, name_some
from aicli_plugin_worktree.family import Checking, Family, Output, Work

# An agent that is told the command often runs it first, which makes its reports look like work.
_REPORT = re.compile(
    r"(^|/)((coverage|cobertura|clover|junit|lcov)[\w-]*\.(xml|json|info|out)$|htmlcov/)"
)


def checks_begin(family: Family, key: str, base: str, files: str) -> Checking:
    """`files` is the snapshot that `without_output` gave just now."""
    edits = family.snapshots.git.versions(base, files)
    return Checking(key, {path: new for path, (_, new) in edits.items()})


def without_output(family: Family, work: Work, base: str, files: str) -> tuple[Work, str]:
    """The record with its `output` up to date, and `files` with those paths as in `base`."""
    if not (work.checking or work.output):
        return work, files
    edits = family.snapshots.git.versions(base, files)
    now = {path: new for path, (_, new) in edits.items()}
    output = {
        path: it if it.version == now.get(path) else Output(it.check, None)
        for path, it in work.output.items()
    }
    if checking := work.checking:
        others = (path for path in now if path not in output or output[path].version is None)
        written = {path for path in others if _is_written_by(checking, path, now[path], work)}
        written -= _tracked(family, work, {path for path in written if edits[path][0]})
        output |= {path: Output(checking.key, now[path]) for path in written}
    restored = {path: edits[path][0] for path, it in output.items() if it.version is not None}
    return replace(work, output=output), family.snapshots.overlay(files, restored)


def _is_written_by(checking: Checking, path: str, version: str, work: Work) -> bool:
    """A file that the agent had written to is the check's only if that has made it anew."""
    if path not in checking.edits:
        return True
    was_its = path in work.output and work.output[path].check == checking.key
    return version != checking.edits[path] and (was_its or bool(_REPORT.search(path)))


def _tracked(family: Family, work: Work, paths: set[str]) -> set[str]:
    with suppress(Refused):  # the user's repository may be gone
        return paths and paths.intersection(family.repository(work).files(None).tracked)
    return paths


def about_output(work: Work) -> tuple[str, ...]:
    paths = sorted(path for path, it in work.output.items() if it.version is not None)
    text = f"What its checks did to untracked files is not in changes: {name_some(paths)}."
    return (text,) if paths else ()
