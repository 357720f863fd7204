"""Unix sockets at paths of any length."""

import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path


def listen(path: Path) -> socket.socket:
    server = _open(path, socket.socket.bind)
    server.listen()
    return server


def connect(path: Path) -> socket.socket:
    return _open(path, socket.socket.connect)


def _open(path: Path, use: Callable[[socket.socket, str], None]) -> socket.socket:
    if sys.platform == "win32":
        raise OSError("Windows has no Unix sockets")
    opened = socket.socket(socket.AF_UNIX)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        # An address has room for about 100 bytes. Only Linux has a shorter name for any folder.
        short = f"/proc/self/fd/{folder}/{path.name}"
        use(opened, short if sys.platform == "linux" else str(path))
    except OSError:
        opened.close()
        raise
    finally:
        os.close(folder)
    return opened
