"""Fork supervisors from a Python that has done its imports, which saves 35 ms a job. Linux only.

An MCP server keeps one nursery, which ends with it. A forked supervisor is like any other, and no
job depends on the nursery: when it cannot take one, the supervisor is started in the usual way.
"""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from subprocess import DEVNULL
from typing import IO, Any

from aicli_core import system
from aicli_core.system.job_marker import VARIABLE

assert sys.platform == "linux"

# Others know a supervisor by the arguments and environment that it started with. The nursery
# starts with these in their places, for each fork to overwrite.
STANDBY = "standby"
_BLANK_MARK = "-" * 2048
_MESSAGE_BYTES = 64 * 1024


class Nursery:
    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.setblocking(False)
        argv = [*system.python_command("aicli_core.supervisor"), "run", STANDBY]
        env = {**os.environ, VARIABLE: _BLANK_MARK}
        with theirs, suppress(OSError):
            process = system.start(argv, "/", env, theirs.fileno(), DEVNULL, DEVNULL)
            threading.Thread(target=process.wait, daemon=True).start()

    def start(self, pid: int, env: dict[str, str], log: IO[Any], lease: system.Lease) -> bool:
        """The lease travels with the message, so it is freed if the nursery dies holding that."""
        if len(str(pid)) > len(STANDBY) or len(os.fsencode(env[VARIABLE])) > len(_BLANK_MARK):
            return False
        message = json.dumps([pid, env]).encode()
        try:
            socket.send_fds(self._channel, [message], [lease.handle, log.fileno()])
        except OSError:
            return False
        return True


def await_job() -> int:
    """The nursery's life. It returns only in a fork, with the pid of that fork's job."""
    import ctypes  # noqa: F401  # every supervisor needs it

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended supervisors leave no zombies
    with socket.socket(fileno=0) as channel:
        while True:
            message, handles, _, _ = socket.recv_fds(channel, _MESSAGE_BYTES, 2)
            if not message:
                os._exit(0)
            if os.fork() == 0:
                break
            for handle in handles:
                os.close(handle)
    pid, env = json.loads(message)
    _become_supervisor(pid, env, log=handles[1])
    return int(pid)


def _become_supervisor(pid: int, env: dict[str, str], log: int) -> None:
    from aicli_core.system.linux import overwrite_start_text

    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.open(os.devnull, os.O_RDONLY)  # takes the channel's place as stdin
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    overwrite_start_text(f"\0run\0{STANDBY}", f"\0run\0{pid}")
    overwrite_start_text(_BLANK_MARK, env[VARIABLE])
    os.environ.update(env)
