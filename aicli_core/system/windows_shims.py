"""Read the `.cmd` shims of npm, pnpm and Yarn, to run what they would run without cmd.exe.

cmd.exe cuts arguments at a newline, expands `%NAME%` in them and can take them for commands.
"""

import os
import re
from collections.abc import Callable

from aicli_core.model.errors import Refused

BATCH_SUFFIXES = (".bat", ".cmd")
_MAX_BYTES = 64 * 1024
_MAX_CHAIN = 4

_OWN_FOLDER = re.compile(r"(?:%~dp0|%dp0%)\\?", re.IGNORECASE)
_CHOICE = re.compile(r'set "_prog=(.+)"', re.IGNORECASE)
_CALL = re.compile(r"(?:endlocal & .* & )?(.+?)\s+%\*", re.IGNORECASE)
_WORD = re.compile(r'"([^"%]*)"(?:\s+|$)|([^\s"%&|<>^()]+)(?:\s+|$)')
# Any other line does something, such as setting an API key, that we would silently leave out.
_SCAFFOLDING = re.compile(
    r"""|echo\ off | setlocal | endlocal | exit\ /b(\ %errorlevel%)? | rem\b.* | :.*
    | goto\ start | call\ :find_dp0 | set\ dp0=%~dp0 | set\ "?(pathext|node_path)=.*
    | if\ (exist\ "[^"]+"|not\ defined\ node_path)\ \( | \)(\ else\ \()?""",
    re.IGNORECASE | re.VERBOSE,
)


def resolve(path: str, find_program: Callable[[str], str | None]) -> tuple[str, ...]:
    """The argv that running `path` comes down to. Yarn's shims call further shims."""
    argv: tuple[str, ...] = (path,)
    for _ in range(_MAX_CHAIN):
        if not argv[0].lower().endswith(BATCH_SUFFIXES):
            return argv
        argv = (*_first_that_exists(argv[0], find_program), *argv[1:])
    raise _unknown(path)


def _first_that_exists(shim: str, find_program: Callable[[str], str | None]) -> tuple[str, ...]:
    for name, *arguments in (calls := _calls(shim)):
        if os.path.isabs(name):
            found = name if os.path.isfile(name) else None
        else:
            found = find_program(name) if os.path.basename(name) == name else None
        if found:
            return (found, *arguments)
    raise Refused(
        f"{shim} runs {calls[-1][0]}, which was not found. Install that, or reinstall the CLI."
    )


def _calls(shim: str) -> list[list[str]]:
    """The commands that the shim chooses from, in its order of preference."""
    choices, calls = [], []
    for line in _lines(shim):
        if choice := _CHOICE.fullmatch(line):
            choices.append(choice[1])
        elif _SCAFFOLDING.fullmatch(line):
            continue
        elif call := _CALL.fullmatch(line):
            calls += [call[1].replace("%_prog%", program) for program in choices] or [call[1]]
        else:
            raise _unknown(shim)
    commands = [_words(call, shim) for call in calls]
    if len({tuple(command[1:]) for command in commands}) != 1:
        raise _unknown(shim)
    return commands


def _lines(shim: str) -> list[str]:
    try:
        with open(shim, "rb") as file:
            text = file.read(_MAX_BYTES).decode("utf-8-sig", "replace")
    except OSError as error:
        raise Refused(f"{shim} cannot be read: {error.strerror}. Reinstall the CLI.") from None
    return [line.strip().removeprefix("@") for line in text.splitlines()]


def _words(call: str, shim: str) -> list[str]:
    # The folder goes in last, since its name may hold anything.
    call = _OWN_FOLDER.sub("\0", call)
    if _WORD.sub("", call):
        raise _unknown(shim)
    return [_in_folder(quoted or bare, shim) for quoted, bare in _WORD.findall(call)]


def _in_folder(word: str, shim: str) -> str:
    before, marker, relative = word.partition("\0")
    path = os.path.join(os.path.dirname(shim), *relative.split("\\"))
    return before + os.path.normpath(path) if marker else word


def _unknown(shim: str) -> Refused:
    return Refused(
        f"{shim} is a batch file, but not a shim of npm, pnpm or Yarn. It is not run, because "
        "cmd.exe would alter its arguments and could run them as commands. Use the .exe or the "
        "shim that it calls, and set any variables that it needs in the environment."
    )
