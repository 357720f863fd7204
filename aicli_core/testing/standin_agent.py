"""An agent whose prompt is a Python script, using the names below. It prints the core's events.

A script that gives no outcome succeeds at its end. A prompt in prose, such as a plugin's, is
answered by the script `prose.py` in the work folder.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

launch = json.load(sys.stdin.buffer)
model = launch["model"]
quoted = launch["prompt"][: launch["quoted_chars"]]
session = (
    launch["session_id"] if launch["session_id"] and not launch["fork"] else os.urandom(8).hex()
)


def raw(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def emit(kind: str, **fields: object) -> None:
    raw(json.dumps({"type": kind, **fields}).encode() + b"\n")


def say(text: str, **fields: object) -> None:
    emit("Message", text=text, **fields)


def tool(command: str, output: str = "", exit_code: int = 0) -> None:
    call = os.urandom(4).hex()
    emit("ToolStarted", id=call, tool="shell", input={"command": command})
    emit("ToolEnded", id=call, status="unknown", output=output, exit_code=exit_code)


def write(path: str, text: str = "") -> None:
    Path(path).write_bytes(text.encode())


def until(path: str) -> None:
    """Wait for a file to appear."""
    while not os.path.exists(path):
        time.sleep(0.01)


def spawn(code: str, **options: Any) -> subprocess.Popen[Any]:
    return subprocess.Popen([sys.executable, "-S", "-c", code], **options)


def ai_cli(*arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-P", "-m", "aicli_core", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def succeed() -> None:
    emit("Usage", input_tokens=100, cached_input_tokens=40, output_tokens=20)
    emit("Outcome")


def fail(kind: str = "agent", message: str = "it went wrong", exit_code: int = 1) -> None:
    emit("Outcome", error={"kind": kind, "message": message})
    sys.exit(exit_code)


emit("SessionStarted", id=session)
try:
    script = compile(launch["prompt"][launch["quoted_chars"] :], "<string>", "exec")
except SyntaxError:
    if not os.path.exists("prose.py"):
        raise
    script = compile(Path("prose.py").read_bytes(), "prose.py", "exec")
exec(script)
succeed()
