"""Make the paths in a text lead into a copy of a folder."""

import os
import re
from pathlib import Path

from aicli_core.model.jobs import Job
from aicli_core.model.needs import Mount

_BEFORE = r"(?:(?<![\w.~-])|(?<=(?<!\S)-[A-Za-z]))"  # as in `cc -I/path`
_AFTER = r"(?![\w~+@-]|\.\w)"
_PATH = r"""(?<![\w.~/}-])(?:~|\$HOME|\$\{HOME\})?(?:/[^\s/'"`:;,<>|&()\0]{1,255}){1,40}"""
_HOME = r"^(?:~|\$HOME|\$\{HOME\})"


def redirect_paths(text: str, folder: str, copy: str) -> str:
    """`folder` is a real path. It is also found where `~` or a link is used to name it."""

    def respelt(found: re.Match[str]) -> str:
        path = found[0]
        for end in re.finditer(r"(?<=[^/])(?=/|[.!?]*$)", path):
            start = re.sub(_HOME, lambda _: os.path.expanduser("~"), path[: end.start()])
            if not os.path.isdir(start):
                break
            if os.path.realpath(start) == folder:
                return folder + path[end.start() :]
        return path

    if os.name == "posix":
        text = re.sub(_PATH, respelt, text)
    for separator in {os.sep, "/", os.sep.replace("\\", "\\\\")}:
        old, new = (path.replace(os.sep, separator) for path in (folder, copy))
        # The copy may lie in the folder, so its own path is matched first and stays as it is.
        pattern = f"{_BEFORE}(?:{re.escape(new)}|{re.escape(old)}){_AFTER}"
        text = re.sub(pattern, new.replace("\\", "\\\\"), text)
    return text


def copies_elsewhere(job: Job) -> dict[str, str]:
    """The job's `paths`, less those where the copy is mounted at the folder's own."""
    return {it: copy for it, copy in job.paths.items() if Mount(it, copy) not in job.needs.mounts}


def text_for(job: Job, text: str) -> str:
    """A prompt or a command, with the paths that mean the job's copy leading there."""
    for folder, copy in copies_elsewhere(job).items():
        text = redirect_paths(text, folder, copy)
    return text


def folder_for(job: Job | None, folder: str) -> str:
    """What a job means by this folder."""
    real = Path(os.path.realpath(folder))
    for original, copy in reversed(job.paths.items()) if job else ():
        if real.is_relative_to(original) and not real.is_relative_to(copy):
            return str(copy / real.relative_to(original))
    return folder


def dirs_for(job: Job) -> tuple[str, ...]:
    """The job's `dirs`, with those in a folder that it has a copy of leading into that."""
    return tuple(folder_for(job, path) for path in job.request.dirs)
