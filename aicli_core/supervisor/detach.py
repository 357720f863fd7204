"""The first thing that a supervisor does. A fork costs more with every import before it."""

import os
import signal
import sys


def detach() -> None:
    """Leave the starter's process tree, which some MCP clients kill as they exit."""
    if sys.platform != "win32":  # there `start_detached` has done it all
        if os.fork():
            os._exit(0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, it would hide exit codes
