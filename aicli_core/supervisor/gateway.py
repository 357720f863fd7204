"""Let a sandboxed job call ai-cli. Each call is carried out by a new process, outside."""

import os
import socket
import threading
from contextlib import suppress

from aicli_core import system
from aicli_core.engine import leases
from aicli_core.supervisor.record import JobRecord
from aicli_core.system import sockets
from aicli_core.system.files import open_private


def open_gateway(record: JobRecord) -> None:
    server = sockets.listen(record.files.socket)
    threading.Thread(target=_accept, args=(server, record), daemon=True).start()


def _accept(server: socket.socket, record: JobRecord) -> None:
    argv = system.python_command("aicli_core.service.guest")
    while True:
        with (
            suppress(OSError),  # the caller finds its connection closed
            server.accept()[0] as call,
            open_private(record.files.supervisor_log, "ab") as log,
        ):
            # Who is calling is known from the socket. Nothing that it says of itself counts.
            marker = leases.marker_of(record.engine, record.job)
            env = {**os.environ, **leases.variables_for(marker)}
            process = system.start(argv, marker.state_dir, env, call.fileno(), log, log)
            threading.Thread(target=process.wait, daemon=True).start()
