"""Make the job's variables, and the programs outside the folder, lead to its copy."""

import os
import re
import shlex
import zlib
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from aicli_core.api import Host, Refused, replace_file
from aicli_plugin_worktree.copies.ignored import Redirect

# Read now, as an upgrade may remove it.
_SITE_CUSTOMIZE = Path(__file__).with_name("sitecustomize.py").read_text("utf-8")
_KEPT = ("AI_CLI_*", "PWD", "OLDPWD", "HOME", "XDG_*", "TMPDIR", "GIT_*", "_")
_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_SETS_PATH = re.compile(r"(?<![\w$])PYTHONPATH=")
_IGNORES_PATH = re.compile(
    r"python[\d.]*(\.exe)?['\"]?(\s+-\w+)*?\s+-[a-zA-Z]*[IE]"
    r"|\benv\s+(-i|-u\s*PYTHONPATH)|\bunset PYTHONPATH"
)
_ENVIRONMENT = re.compile(r"""([^\s'"=;&|(]+)[/\\](?:bin|Scripts)[/\\]""")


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


def keeping_imports(command: str, redirect: Redirect, folder: Path) -> str:
    """A check's shell command, such that Python there cannot import from the user's folder."""
    if _IGNORES_PATH.search(command):
        named = (os.path.expanduser(os.path.expandvars(it)) for it in _ENVIRONMENT.findall(command))
        on_path = (os.path.dirname(it) for it in os.environ.get("PATH", "").split(os.pathsep))
        for environment in (redirect.copy / redirect.text(it) for it in (*named, *on_path)):
            if pointer := next(_pointers(environment, redirect), None):
                raise Refused(
                    f"The command would test your folder and not the job's copy, because of "
                    f"{pointer}. Let Python read PYTHONPATH, or use an environment in the folder."
                )
    ours = str(folder / "python") + os.pathsep
    quoted = shlex.quote(ours) if os.name == "posix" else ours
    return _SETS_PATH.sub(lambda found: found[0] + quoted, command)


def _pointers(environment: Path, redirect: Redirect) -> Iterator[Path]:
    """The files by which an editable install leads into the folder."""
    for pattern in ("lib/python*/site-packages", "Lib/site-packages"):
        for name in ("*.pth", "*editable*.py"):
            for file in environment.glob(f"{pattern}/{name}"):
                if file.is_file() and redirect.data(data := file.read_bytes()) != data:
                    yield file
