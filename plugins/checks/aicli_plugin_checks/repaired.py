"""`verify.repairedFiles`: what the agent changed after a failure was sent back to it."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from aicli_core.api import Host, Job, write_private
from aicli_plugin_checks.listing import Listing, read_blocks
from aicli_plugin_checks.wanted import Progress

MAX_NAMED = 100
_LARGEST_READ = 256 * 1024
_COARSEST_CLOCK_SEC = 2


def record(job: Job, host: Host) -> None:
    """Begin a repair, unless one is under way that a fallback or a schema's repair continues."""
    listing, ignored = _files(job, host)
    if not ignored.exists():
        folder = Progress.of(job).folder
        keep_ignore_rules(folder, kept := ignored.with_suffix(".new"))
        Listing(listing, folder, NotIgnored(kept)).record()
        kept.rename(ignored)


def keep_ignore_rules(folder: str, copy: Path) -> None:
    """The agent may change them."""
    rules = b""
    with suppress(OSError):
        if os.path.realpath(file := os.path.join(folder, ".gitignore")) == file:
            rules = next(read_blocks(file), b"")
    write_private(copy, rules)


def collect(job: Job, host: Host) -> list[str]:
    """End the repair that is under way, if any, and give the first files that it changed."""
    listing, ignored = _files(job, host)
    if not ignored.exists():
        return []
    changes = Listing(listing, Progress.of(job).folder, NotIgnored(ignored)).changes()
    paths = [path for path, _ in islice(changes, MAX_NAMED + 1)]
    ignored.unlink()
    return paths


def _files(job: Job, host: Host) -> tuple[Path, Path]:
    folder = host.files(job.pid).folder
    return folder / "before-repair.jsonl", folder / "before-repair.gitignore"


class NotIgnored:
    """The Scope of a project's own files. An agent that runs the tests also writes build output."""

    names: frozenset[str] = frozenset()

    def __init__(self, rules: Path, largest_read: int = _LARGEST_READ) -> None:
        """`rules` was written just before the first listing."""
        self._largest_read = largest_read
        self._recent = rules.stat().st_mtime - _COARSEST_CLOCK_SEC
        try:
            self._ignored = GitIgnoreSpec.from_lines(
                rules.read_text("utf-8", "replace").splitlines()
            )
        except ValueError:
            self._ignored = GitIgnoreSpec([])

    def includes(self, path: str) -> bool:
        return not self._ignored.match_file(path)

    def enters(self, folder: str) -> bool:
        return self.includes(folder)

    def reads(self, status: os.stat_result) -> bool:
        """A file that was just written can be written again without a change in its times."""
        is_recent = max(status.st_mtime, status.st_ctime) >= self._recent
        return is_recent or status.st_size <= self._largest_read
