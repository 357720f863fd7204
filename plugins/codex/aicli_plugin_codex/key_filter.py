"""Run a command with our stdin passed on to it, adding the API key to the request to log in."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from threading import Thread
from typing import IO, Any

VARIABLE = "CODEX_API_KEY"
LOGIN: dict[str, Any] = {"id": "account/login/start", "method": "account/login/start"}


def main() -> None:
    codex = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE)
    Thread(target=_pass_on, args=[codex.stdin]).start()
    code = codex.wait()
    os._exit(code if code >= 0 else 128 - code)  # the thread may be waiting for a line


def _pass_on(pipe: IO[bytes]) -> None:
    with suppress(OSError), pipe:
        for line in sys.stdin.buffer:
            if json.loads(line) == LOGIN:
                login = {"type": "apiKey", "apiKey": os.environ.get(VARIABLE, "").strip()}
                line = json.dumps(LOGIN | {"params": login}).encode() + b"\n"
            pipe.write(line)
            pipe.flush()


if __name__ == "__main__":
    main()
