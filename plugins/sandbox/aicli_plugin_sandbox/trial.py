"""Try each backend on decoys, and believe only what happened to them."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Sandbox, one_line, plain
from aicli_plugin_sandbox import folders, mounts
from aicli_plugin_sandbox.backends import BUBBLEWRAP, LANDLOCK, Backend, bwrap, candidates
from aicli_plugin_sandbox.policy import Policy

_SCRIPT = 'echo >inside; echo >../outside; read -r text <../hidden/key; echo "read:$text"'
_TIMEOUT_SEC = 20
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def try_backends(state_dir: Path) -> Sandbox:
    failures: list[str] = []
    for backend in candidates():
        if (failure := _failure(backend)) is None:
            can_mount = backend.has_mounts and _can_overlay(backend, state_dir)
            return Sandbox(backend.name, tuple(backend.gaps()), " ".join(failures), can_mount)
        failures.append(failure)
    windows = "Windows has none that ai-cli can use, but WSL 2 has."
    lacking = windows if sys.platform == "win32" else "This system has none that ai-cli can use."
    return Sandbox(advice=" ".join(failures) or lacking)


def _failure(backend: Backend) -> str | None:
    if backend.name == BUBBLEWRAP and not bwrap():
        return "Install bubblewrap for the best sandbox."
    if backend.name == LANDLOCK and not backend.landlock_abi:
        return "Landlock is off, or the kernel is older than 6.2."
    if (said := _trial(backend)) is None:
        return None
    failure = f"{backend.name} does not work here ({said})."
    is_denied = _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_bytes().startswith(b"1")
    if backend.name == BUBBLEWRAP and is_denied:
        failure += " AppArmor denies it, until its profile bwrap-userns-restrict is loaded."
    return failure


def _trial(backend: Backend) -> str | None:
    """What went wrong, if anything."""
    try:
        with tempfile.TemporaryDirectory() as name:
            top = Path(os.path.realpath(name))
            (work := top / "work").mkdir()
            (hidden := top / "hidden").mkdir()
            (hidden / "key").write_text("secret\n")
            policy = Policy({str(work): "write", str(hidden): "hidden"})
            done = subprocess.run(
                [*backend.command(policy, str(work), top), "/bin/sh", "-c", _SCRIPT],
                cwd=work,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SEC,
            )
            if not (work / "inside").exists():
                said = one_line(plain(done.stderr.decode(errors="replace")))
                return said or f"exit code {done.returncode}"
            if (top / "outside").exists() or done.stdout != b"read:\n":
                return "it did not confine a test"
    except (OSError, subprocess.TimeoutExpired) as error:
        return one_line(str(error))
    return None


def _can_overlay(backend: Backend, state_dir: Path) -> bool:
    """Tried in the state folder, as not every file system can take an overlay's writes."""
    with suppress(OSError, subprocess.TimeoutExpired):
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        top = Path(tempfile.mkdtemp(dir=state_dir)).resolve()
        try:
            (upper := top / "upper").mkdir()
            (top / "lower/in").mkdir(parents=True)
            (file := top / "lower/in/file").write_text("old\n")
            policy = Policy({str(upper): "write"}, overlays={str(upper): [str(top / "lower")]})
            start = [
                *mounts.overlaying(policy, top, top),
                *backend.command(policy, str(upper), top),
            ]
            script = "echo new >>in/file && cp in/file kept && rm -r in && mkdir in"
            done = subprocess.run(
                [*start, "/bin/sh", "-c", script],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SEC,
            )
            found = done.returncode, file.read_text(), (upper / "kept").read_text()
            return found == (0, "old\n", "old\nnew\n")
        finally:
            folders.remove(top)
    return False
