"""Landlock's rules for a Policy. It can only add rights, so nothing is denied beneath a grant."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from aicli_core.api import replace_file
from aicli_plugin_sandbox import launcher
from aicli_plugin_sandbox.launcher import CONNECT, READ, READ_DIR, WRITE
from aicli_plugin_sandbox.policy import Policy

_LAUNCHER = Path(launcher.__file__).read_bytes()  # read now, as an upgrade may remove it
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")
_LOGS = ("/proc/self/fd/1", "/proc/self/fd/2")  # for `> /dev/stderr`

Grant = tuple[int, str]


def alone(policy: Policy, folder: Path) -> list[str]:
    """The start of a command line. `folder` is one that the command cannot write."""
    layers = [
        [
            (READ_DIR, "/"),
            *((READ, path) for path in _readable(each)),
            *((WRITE, f"/dev/{name}") for name in _DEVICES),
            *_writable(each),
        ]
        for each in filter(None, (policy.outer, policy))
    ]
    return _launch(layers, folder)


def within_mounts(policy: Policy, folder: Path) -> list[str]:
    """Mounts do the hiding. This adds what they cannot: no use of sockets outside."""
    return _launch([[(READ, "/"), (WRITE, "/dev"), (WRITE, "/proc"), *_writable(policy)]], folder)


def _writable(policy: Policy) -> Iterator[Grant]:
    yield from ((WRITE, path) for path in (*policy.paths("write", "scratch"), *_LOGS))
    yield from ((CONNECT, path) for path in policy.sockets)


def _readable(policy: Policy) -> Iterator[str]:
    """To hide a path, everything beside it is granted, and everything beside its folders."""
    hidden = [path for path in policy.paths("hidden") if os.path.exists(path)]
    around = {str(folder) for path in hidden for folder in PurePath(path).parents}
    entries = ["/", *policy.paths("read")]
    for folder in around:
        with suppress(OSError), os.scandir(folder) as found:
            entries += [entry.path for entry in found if not entry.is_symlink()]
    return (path for path in entries if path not in around and policy.rule_for(path) != "hidden")


def _launch(layers: list[list[Grant]], folder: Path) -> list[str]:
    replace_file(script := folder / "landlock.py", _LAUNCHER)
    words = [
        word for layer in layers for word in ("+", *(f"{rights}:{path}" for rights, path in layer))
    ]
    return [sys.executable, "-IS", str(script), *words[1:], "--"]
