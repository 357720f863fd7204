"""Show folders at other paths, and through each other, for a backend that has mounts."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import mkdtemp

from aicli_core.api import Command, Mount, redirect_paths, replace_file
from aicli_plugin_sandbox import overlayer
from aicli_plugin_sandbox.policy import Policy, is_within, place_of

_OVERLAYER = Path(overlayer.__file__).read_bytes()  # read now, as an upgrade may remove it


def hide_alike(policy: Policy, folder: str, copy: str) -> None:
    """What is hidden in a folder is hidden in its copy."""
    for path in policy.paths("hidden"):
        if is_within(path, folder) and not is_within(copy, path):
            twin = os.path.normpath(os.path.join(copy, os.path.relpath(path, folder)))
            if os.path.exists(twin) and os.path.realpath(twin) == twin:
                policy.rules[twin] = "hidden"


def add(policy: Policy, mounts: Iterable[Mount]) -> None:
    shown = {}
    for mount in mounts:
        if mount.overlay:
            policy.overlays.setdefault(os.path.abspath(mount.path), []).append(mount.source)
        elif os.path.realpath(mount.source) == mount.source and os.path.exists(mount.source):
            shown[place_of(mount.path)] = mount.source, policy.real_rule_for(mount.source)
    for path, (source, rule) in shown.items():
        if rule not in ("read", "write"):
            continue
        policy.rules[path], policy.sources[path] = rule, source
        for inner in policy.paths("read"):  # these would show the real folder through the mount
            if inner != path and policy.ruling_path(os.path.dirname(inner)) == path:
                del policy.rules[inner]
        for hidden in (it for it in policy.paths("hidden") if is_within(it, source)):
            policy.rules[os.path.join(path, os.path.relpath(hidden, source))] = "hidden"


def as_seen(command: Command, policy: Policy, cwd: str) -> tuple[list[str], str]:
    """The command's argv and folder, where that folder is shown at another path."""
    for mount in command.needs.mounts:
        if policy.sources.get(mount.path) == mount.source and is_within(cwd, mount.source):
            cwd, *argv = (
                redirect_paths(it, mount.source, mount.path) for it in (cwd, *command.argv)
            )
            return argv, cwd
    return command.argv, cwd


def overlaying(policy: Policy, folder: Path, scratch: Path) -> list[str]:
    """The start of a command line. The command can write to neither folder."""
    if not (overlays := (policy.outer or policy).overlays):
        return []
    replace_file(script := folder / "overlayer.py", _OVERLAYER)
    words = []
    for upper, lower in overlays.items():
        words += ["+", mkdtemp(dir=scratch), upper, *lower]
    return [sys.executable, "-IS", str(script), *words[1:], "--"]
