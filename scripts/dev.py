"""Run a command in this checkout's own environment, setting that up first if need be.

    python3 scripts/dev.py ai-cli demo
    python3 scripts/dev.py pytest

It needs only Python 3.11 or later. Everything goes into `.venv`, at the pinned versions.
"""

import hashlib
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
INPUTS = ("constraints.txt", "pyproject.toml", "*/pyproject.toml", "plugins/*/pyproject.toml")


def set_up() -> None:
    files = sorted(file for pattern in INPUTS for file in ROOT.glob(pattern))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    stamp = VENV / "installed"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print("Setting up .venv ...", file=sys.stderr)
    python, pins = str(PROGRAMS / "python"), ("--constraint", "constraints.txt")
    if not any(PROGRAMS.glob("uv*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        _check_call(python, "-m", "pip", "install", "--quiet", *pins, "uv")
    install = ("pip", "install", "--quiet", "--compile-bytecode", "--python", python)
    _check_call(str(PROGRAMS / "uv"), *install, *pins, "--group", "dev", "--editable", ".")
    stamp.write_text(digest)


def _check_call(*command: str) -> None:
    if subprocess.call(command, cwd=ROOT, stdout=sys.stderr):
        sys.exit("Set-up failed: see above. Check the network, then run this again.")


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ai-cli needs Python 3.11 or later.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    set_up()
    os.environ["PATH"] = os.pathsep.join([str(PROGRAMS), os.environ.get("PATH", "")])
    with subprocess.Popen(sys.argv[1:]) as command:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's to handle
    sys.exit(command.returncode)


main()
