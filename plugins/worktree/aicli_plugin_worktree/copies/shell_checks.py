"""Refuse a check in a cloned copy that would test the user's folder out of our guards' sight.

`sitecustomize.py` and `preload.cjs` guard Python and Node. A shell script can still send another
tool to that folder, or start an outside Python without its guard. So those scripts are read.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from aicli_core.api import Refused
from aicli_plugin_worktree.copies.environment import node_guard
from aicli_plugin_worktree.copies.ignored import Redirect
from aicli_plugin_worktree.snapshots.untrusted import is_safe_path, open_in

_MAX_SCRIPT_BYTES = 1 << 20
_RUNNERS = {
    "make": ("GNUmakefile", "Makefile"),
    "just": ("justfile",),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
_WORD = re.compile(r"[\w./-]+")
_SHELL_SCRIPT = re.compile(rb"#!.*sh\b")
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_SETS_PATH = re.compile(r"(?<![\w$])PYTHONPATH=")
# Not as an argument: `docker run -e` would hand it to a Node that lacks our file.
_SETS_NODE_OPTIONS = re.compile(r"(^|[;&|(\n])\s*((export|env|set|\w+=\S*) +)*NODE_OPTIONS=")
_NEW_PATH = re.compile(r"(?<![\w$])PYTHONPATH(?:=| *:?= *)((?:\$\(.*?\)|[^\s;&])*)")
_IGNORES_PATH = re.compile(
    r"python[\d.]*(\.exe)?['\"]?(\s+-\w+)*?\s+-[a-zA-Z]*[IE]"
    r"|\benv\s+(-i|-u\s*PYTHONPATH)|\bunset PYTHONPATH"
)
_ENVIRONMENT = re.compile(r"""([^\s'"=;&|(]+)[/\\](?:bin|Scripts)[/\\]""")
_PYTHON_ADVICE = (
    "Let Python keep the PYTHONPATH that it is given, or use an environment in the folder."
)


def keeping_imports(command: str, redirect: Redirect, ours: Path) -> str:
    """A check's shell command, with the guards in the folder `ours` kept in what it sets."""
    command, lacks_guard = _prefixed(command, _SETS_PATH, f"{ours / 'python'}{os.pathsep}")
    if lacks_guard or _IGNORES_PATH.search(command):
        for pointer, _ in _pointers(redirect.text(command), redirect):
            raise _refusal(f"of {pointer}", _PYTHON_ADVICE)
    return _prefixed(command, _SETS_NODE_OPTIONS, f"{node_guard(ours)} ")[0]


def _prefixed(command: str, assignment: re.Pattern[str], text: str) -> tuple[str, bool]:
    """With `text` before each value, and whether one had to be left as it is.

    Quotes within quotes would cut the command short, as in `sh -c '...'`, and it could then pass.
    """
    quoted, skipped = shlex.quote(text) if os.name == "posix" else text, False
    for end in [found.end() for found in assignment.finditer(command)][::-1]:
        try:
            if quoted != text:
                shlex.split(command[:end])
            command = command[:end] + quoted + command[end:]
        except ValueError:
            skipped = True
    return command, skipped


def check_scripts(
    command: str, workdir: Path, redirect: Redirect, ignored: Collection[str]
) -> None:
    """Raise Refused if a script that the command runs leads back to the user's folder.

    It may name what is `ignored` there, such as data or an environment, as that is not under test.
    """
    for name, script in _scripts(command, workdir).items():
        for path in _paths_in_folder(script, redirect):
            if not any(str(it) in ignored for it in (path, *path.parents)):
                raise _refusal(f"{name} has its full path", "Use a relative path there.")
        values = [value for value in _NEW_PATH.findall(script) if "PYTHONPATH" not in value]
        values += [None] if _IGNORES_PATH.search(script) else []
        for pointer, sources in _pointers(f"{command}\n{script}", redirect) if values else ():
            if any(value is None or sources.isdisjoint(_last_names(value)) for value in values):
                raise _refusal(f"of {name} and {pointer}", _PYTHON_ADVICE)


def _refusal(cause: str, advice: str) -> Refused:
    return Refused(
        f"The command would test your folder and not the job's copy, because {cause}. {advice}"
    )


def _scripts(command: str, workdir: Path) -> dict[str, str]:
    """By name, the shell scripts and task files that a command leads to, without comments."""
    scripts, texts = {}, [command]
    seen: set[str] = set()
    while texts:
        for word in set(_WORD.findall(texts.pop())) - seen:
            seen.add(word)
            for name in filter(is_safe_path, _RUNNERS.get(word, [word.removeprefix("./")])):
                with suppress(OSError), open_in(workdir, name) as file:
                    data = file.read(_MAX_SCRIPT_BYTES)
                    if word in _RUNNERS or name.endswith(".sh") or _SHELL_SCRIPT.match(data):
                        scripts[name] = _COMMENT.sub("", os.fsdecode(data))
                        texts.append(scripts[name])
    return scripts


def _paths_in_folder(text: str, redirect: Redirect) -> list[PurePosixPath]:
    """The places in the user's folder that a text has the full paths of, relative to it."""
    copy = str(redirect.copy)
    ends = re.findall(rf"{re.escape(copy)}/?([\w./-]*)", redirect.text(text.replace(copy, "")))
    return list(map(PurePosixPath, ends))


def _last_names(python_path: str) -> set[str]:
    """Of each entry. It is empty for the project's root, which a variable is taken to be."""
    names = (PurePosixPath(entry.strip("'\"")).name for entry in python_path.split(":"))
    return {"" if name.startswith("$") else name for name in names}


def _pointers(text: str, redirect: Redirect) -> Iterator[tuple[Path, set[str]]]:
    """The editable installs that lead into the folder, in environments on PATH or in `text`.

    Each comes with the last names of the folders that it imports from.
    """
    named = (os.path.expanduser(os.path.expandvars(it)) for it in _ENVIRONMENT.findall(text))
    on_path = redirect.text(os.environ.get("PATH", "")).split(os.pathsep)
    for environment in (redirect.copy / it for it in (*named, *map(os.path.dirname, on_path))):
        for pattern in ("lib/python*/site-packages", "Lib/site-packages"):
            for name in ("*.pth", "*editable*.py"):
                for file in filter(Path.is_file, environment.glob(f"{pattern}/{name}")):
                    if paths := _paths_in_folder(os.fsdecode(file.read_bytes()), redirect):
                        # A finder has the path of each package, and not of the folder around it.
                        yield (
                            file,
                            {(it.parent if file.suffix == ".py" else it).name for it in paths},
                        )
