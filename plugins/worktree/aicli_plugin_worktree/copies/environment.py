"""Make the job's variables, and the programs outside the folder, lead to its copy."""

import json
import os
import zlib
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from aicli_core.api import Host, replace_file
from aicli_plugin_worktree.copies.ignored import Redirect

# Read now, as an upgrade may remove them.
_PRELOAD = Path(__file__).with_name("preload.cjs").read_text("utf-8")
_SITE_CUSTOMIZE = Path(__file__).with_name("sitecustomize.py").read_text("utf-8")
_KEPT = ("AI_CLI_*", "PWD", "OLDPWD", "HOME", "XDG_*", "TMPDIR", "GIT_*", "_")
_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")


def variables(redirect: Redirect, folder: Path, host: Host) -> dict[str, str | None]:
    """`folder` is for our own files. An agent's variables stay, as they may lead to its login."""
    if not redirect.folders:
        return {}
    kept = [*_KEPT, *(name for agent in host.agents for name in host.variables(agent).patterns)]
    env = {
        name: new
        for name, value in os.environ.items()
        if (new := redirect.text(value)) != value and not any(fnmatchcase(name, it) for it in kept)
    }
    (ours := folder / "python").mkdir(parents=True, exist_ok=True)
    settings = f"FOLDERS, COPY = {list(map(str, redirect.folders))!a}, {str(redirect.copy)!a}"
    script = _SITE_CUSTOMIZE.replace('FOLDERS, COPY = [], ""', settings)
    replace_file(ours / "sitecustomize.py", script.encode())
    now = {**os.environ, **env}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(ours), now.get("PYTHONPATH"))))
    entries = now.get("PATH", os.defpath).split(os.pathsep)
    env["PATH"] = os.pathsep.join(
        it for entry in entries for it in _shadowed(entry, redirect, folder)
    )
    return {**env}


def check_variables(redirect: Redirect, folder: Path) -> dict[str, str | None]:
    """What only checks get, since agents are Node programs and may run your tools by full path."""
    paths = json.dumps([list(map(str, redirect.folders)), str(redirect.copy)])
    replace_file(folder / "preload.cjs", _PRELOAD.replace('[[], ""]', paths).encode())
    theirs = redirect.text(os.environ.get("NODE_OPTIONS", ""))
    return {"AI_CLI_IN_CHECK": "1", "NODE_OPTIONS": f"{node_guard(folder)} {theirs}".rstrip()}


def node_guard(folder: Path) -> str:
    return f"--require {json.dumps(str(folder / 'preload.cjs'), ensure_ascii=False)}"


def guard_environment(packages: Path, folder: Path) -> None:
    """Make a copied Python environment load our `sitecustomize` whatever its PYTHONPATH is."""
    (file := packages / "~ai-cli.pth").unlink(missing_ok=True)
    with file.open("x", encoding="ascii") as lines:
        lines.write(f"import sys; sys.path.insert(0, {str(folder / 'python')!a})\n")


def _shadowed(entry: str, redirect: Redirect, folder: Path) -> list[str]:
    """An entry of PATH, after the copy's own for its links into the folder, as `npm link` makes."""
    if entry in _SYSTEM or not os.path.isabs(entry):
        return [entry]
    ours = folder / f"bin-{zlib.crc32(os.fsencode(entry)):x}"
    with suppress(OSError), os.scandir(entry) as programs:
        for program in (program for program in programs if program.is_symlink()):
            if target := redirect.path(Path(os.path.realpath(program))):
                ours.mkdir(exist_ok=True)
                with suppress(FileExistsError):
                    (ours / program.name).symlink_to(target)
    return [str(ours), entry] if ours.exists() else [entry]
