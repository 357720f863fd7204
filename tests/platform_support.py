"""Small programs and waits for the tests of the platform layer."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from aicli_core import system
from aicli_core.testing import eventually

# Notes its pid in the file argv[1], then sleeps.
SLEEPER = """
import os, sys, time
with open(sys.argv[1] + ".new", "w") as file:
    file.write(str(os.getpid()))
os.replace(file.name, sys.argv[1])
time.sleep(300)
"""

# Starts the program argv[1] with the argument argv[2], and exits.
ORPHANER = """
import subprocess, sys
subprocess.Popen([sys.executable, "-c", *sys.argv[1:3]], start_new_session=len(sys.argv) > 3)
"""

# Starts a sleeper in the folder argv[1] as a supervisor is started, and then sleeps too.
CLIENT = f"""
import os, sys
from pathlib import Path
from aicli_core import system
folder = Path(sys.argv[1])
lease = system.Lease.take(folder / "lease")
code = "from aicli_core.supervisor.detach import detach; detach(); print('logged', flush=True)"
code += {SLEEPER!r}
argv = [sys.executable, "-c", code, "detached"]
with open(folder / "log", "ab") as log:
    system.start_detached(argv, str(folder), os.environ, log, lease)
lease.close()
sys.argv[1] = str(folder / "client")
{SLEEPER}
"""

# As npm 10 writes it.
NPM_SHIM = r"""@ECHO off
GOTO start
:find_dp0
SET dp0=%~dp0
EXIT /b
:start
SETLOCAL
CALL :find_dp0

IF EXIST "%dp0%\node.exe" (
  SET "_prog=%dp0%\node.exe"
) ELSE (
  SET "_prog=node"
  SET PATHEXT=%PATHEXT:;.JS;=;%
)

endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%"  "%dp0%\lib\cli.js" %*
"""


def python(code: str, *arguments: object) -> list[str]:
    return [sys.executable, "-c", code, *map(str, arguments)]


def output_of(argv, folder: Path, env=os.environ) -> tuple[int, bytes]:
    pipes = (subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT)
    with system.start(argv, str(folder), env, *pipes) as process:
        output = process.stdout.read()
    return process.returncode, output


def lease_is_free(path: Path) -> bool:
    if lease := system.Lease.take(path):
        lease.close()
    return lease is not None


@contextmanager
def sleeper(note: Path) -> Iterator[psutil.Process]:
    """The process that notes its pid in this file. It is killed afterwards."""
    eventually(note.exists)
    process = psutil.Process(int(note.read_text()))
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            process.kill()
