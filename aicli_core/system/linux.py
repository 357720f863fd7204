"""What `portable` does, read from /proc: quicker, and unaffected by a change of the clock.

It also spares each supervisor psutil, whose import would be a tenth of its start.
"""

import functools
import os
import signal
import sys
from contextlib import suppress

from aicli_core.model.jobs import ProcessId

assert sys.platform == "linux"

_INHERITED_STATUS = (
    b"Umask",
    b"Uid",
    b"Gid",
    b"Groups",
    b"Cap",
    b"NoNewPrivs",
    b"Seccomp",
    b"Cpus",
)
_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags
_NAMESPACES = ("mnt", "net", "pid", "user")


def start_time(pid: int) -> str | None:
    try:
        return _start_time(_status(pid))
    except OSError:
        return None


def parents() -> dict[ProcessId, int]:
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if started := _start_time(status := _status(pid)):
                found[ProcessId(pid, started)] = int(status[1])
    return found


def end(process: ProcessId, *, force: bool) -> None:
    if start_time(process.pid) == process.started:
        with suppress(OSError):
            os.kill(process.pid, signal.SIGKILL if force else signal.SIGTERM)


def ancestors_variable(name: str) -> str | None:
    pid = os.getppid()
    with suppress(OSError):
        while pid:
            if (value := variable_of(pid, name)) is not None:
                return value
            pid = int(_status(pid)[1])
    return None


def variable_of(pid: int, name: str) -> str | None:
    with suppress(OSError):
        variables = b"\0" + _read(f"/proc/{pid}/environ")
        _, found, rest = variables.partition(os.fsencode(f"\0{name}="))
        if found:
            return os.fsdecode(rest.partition(b"\0")[0])
    return None


def is_console(pid: int) -> bool:
    return False


def inherited_settings() -> list[object]:
    status = _read("/proc/self/status").splitlines()
    settings: list[object] = [line for line in status if line.startswith(_INHERITED_STATUS)]
    settings += [os.nice(0), _read("/proc/self/limits")]
    with suppress(OSError):  # a kernel may be built without these
        settings += [os.readlink(f"/proc/self/ns/{name}") for name in _NAMESPACES]
        settings.append(_read("/proc/self/cgroup"))
    return settings


def is_namespace_init(pid: int) -> bool:
    with suppress(OSError):
        status = _read(f"/proc/{pid}/status").splitlines()
        return any(line.startswith(b"NSpid:") and line.endswith(b"\t1") for line in status)
    return False


def may_be_fed(pipe: int) -> bool:
    name = os.readlink(f"/proc/self/fd/{pipe}")
    if _link(f"/proc/{os.getppid()}/fd/0") != name:  # it was made for this process
        return True
    return any(_link(f"/proc/{pid}/fd/1") == name for pid in os.listdir("/proc") if pid.isdigit())


def is_in_shell_loop(pipe: int) -> bool:
    """Such a loop runs in a subshell, which has the same stdin and has read since it was forked."""
    name, pid = os.readlink(f"/proc/self/fd/{pipe}"), os.getppid()
    with suppress(OSError):
        while _link(f"/proc/{pid}/fd/0") == name:
            status = _status(pid)
            has_read = not _read(f"/proc/{pid}/task/{pid}/io").startswith(b"rchar: 0\n")
            if int(status[6]) & _FORKED_WITHOUT_EXEC and has_read:
                return True
            pid = int(status[1])
    return False


def _link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def _start_time(status: list[bytes]) -> str | None:
    return None if status[0] in b"ZX" else f"{_boot()}+{status[19].decode()}"


@functools.cache
def _boot() -> str:
    return _read("/proc/sys/kernel/random/boot_id")[:8].decode()


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the program's name."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
