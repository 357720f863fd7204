"""Start a process and exit, which leaves that process in nobody's tree.

A script for the bare interpreter, because a virtual environment's launcher would put it in a
Job Object of its own. It inherits nothing: it copies the lease and the log from its starter,
who waits for it. The exit code is 0, `TIED` or a Windows error code.
"""

import _winapi
import ctypes
import msvcrt
import subprocess
import sys

assert sys.platform == "win32"

TIED = 0x20000001  # bit 29 marks a code as an application's own

_ERROR_PROCESS_ABORTED = 1067
_JOB_BASIC_LIMITS = 2
_LIFETIME_FLAGS = 0x3C00  # kill on close, die on exception, and the two kinds of breakaway


def _is_tied() -> bool:
    """Whether we are in a Job Object that only ties our life to another's.

    One that limits memory, time or processes confines us on purpose, so we stay in it.
    """
    kernel32 = ctypes.WinDLL("kernel32")
    inside = ctypes.c_int()
    kernel32.IsProcessInJob(ctypes.c_void_p(-1), None, ctypes.byref(inside))
    limits = (ctypes.c_uint32 * (8 + ctypes.sizeof(ctypes.c_void_p)))()
    kernel32.QueryInformationJobObject(None, _JOB_BASIC_LIMITS, limits, ctypes.sizeof(limits), None)
    return bool(inside) and not limits[4] & ~_LIFETIME_FLAGS


def _relay(if_tied: str, starter_pid: str, lease: str, log: str, *argv: str) -> int:
    if if_tied == "report" and _is_tied():
        return TIED
    starter = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, int(starter_pid))
    me = _winapi.GetCurrentProcess()
    our_lease, our_log = (
        _winapi.DuplicateHandle(starter, int(handle), me, 0, True, _winapi.DUPLICATE_SAME_ACCESS)
        for handle in (lease, log)
    )
    subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=msvcrt.open_osfhandle(our_log, 0),
        stderr=subprocess.STDOUT,
        startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [our_lease]}),
        # A hidden console: with none at all, each console program that it ran would open one.
        creationflags=subprocess.CREATE_NO_WINDOW,
    )
    return 0


if __name__ == "__main__":
    try:
        sys.exit(_relay(*sys.argv[1:]))
    except OSError as error:
        sys.exit(error.winerror or _ERROR_PROCESS_ABORTED)
