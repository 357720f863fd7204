"""The few Win32 calls that Python does not wrap. A failed call raises OSError."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from ctypes import POINTER, byref, c_size_t, sizeof
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR, WORD
from typing import Any

assert sys.platform == "win32"

PROCESS_TERMINATE = 0x1
PROCESS_CREATE_PROCESS = 0x80
PROCESS_SET_QUOTA = 0x100
PROCESS_SUSPEND_RESUME = 0x800
PROCESS_QUERY_INFORMATION = 0x400
CREATE_SUSPENDED = 0x4
ERROR_SHARING_VIOLATION = 32
JOB_OBJECT_LIMIT_BREAKAWAY_OK = 0x800

_GENERIC_WRITE = 0x40000000
_FILE_SHARE_READ_AND_DELETE = 0x5
_OPEN_ALWAYS = 4
_CREATE_UNICODE_ENVIRONMENT = 0x400
_EXTENDED_STARTUPINFO_PRESENT = 0x80000
_PROC_THREAD_ATTRIBUTE_PARENT_PROCESS = 0x20000
_JOB_ACCOUNTING = 1
_JOB_EXTENDED_LIMITS = 9
_INFINITE = 0xFFFFFFFF


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", DWORD),
        ("working_set_to_affinity", c_size_t * 4),
        ("classes", DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", c_size_t * 4),
    )


class _Startup(ctypes.Structure):
    """STARTUPINFOEXW."""

    _fields_ = (
        ("size", DWORD),
        ("names", LPWSTR * 3),
        ("window", DWORD * 8),
        ("show", WORD * 2),
        ("handles", HANDLE * 4),
        ("attributes", LPVOID),
    )


class _Started(ctypes.Structure):
    """PROCESS_INFORMATION."""

    _fields_ = (("process", HANDLE), ("thread", HANDLE), ("ids", DWORD * 2))


_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


def _bind(name: str, result: Any, *arguments: Any, failure: object = 0) -> Callable[..., int]:
    function = _kernel32[name]
    function.restype, function.argtypes = result, arguments

    def call(*values: object) -> int:
        if (returned := function(*values) or 0) == failure:
            raise ctypes.WinError(ctypes.get_last_error())
        return returned

    return call


close = _bind("CloseHandle", BOOL, HANDLE)
add_to_job = _bind("AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
_create_file = _bind(
    "CreateFileW", ctypes.c_ssize_t, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE, failure=-1
)
_open_process = _bind("OpenProcess", HANDLE, DWORD, BOOL, DWORD)
_create_job = _bind("CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
_set_job = _bind("SetInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD)
_query_job = _bind("QueryInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
_is_in_job = _bind("IsProcessInJob", BOOL, HANDLE, HANDLE, POINTER(BOOL))
_new_attributes = _bind("InitializeProcThreadAttributeList", BOOL, LPVOID, DWORD, DWORD, LPVOID)
_set_attribute = _bind(
    "UpdateProcThreadAttribute", BOOL, LPVOID, DWORD, c_size_t, LPVOID, c_size_t, LPVOID, LPVOID
)
_create_process = _bind(
    "CreateProcessW", BOOL, LPCWSTR, LPWSTR, LPVOID, LPVOID, BOOL, DWORD, *[LPVOID] * 4
)
_wait = _bind("WaitForSingleObject", DWORD, HANDLE, DWORD, failure=0xFFFFFFFF)
_exit_code = _bind("GetExitCodeProcess", BOOL, HANDLE, POINTER(DWORD))


def open_as_only_writer(path: str) -> int:
    """Readers are let in, or a virus scanner would look like another writer."""
    return _create_file(path, _GENERIC_WRITE, _FILE_SHARE_READ_AND_DELETE, None, _OPEN_ALWAYS, 0, 0)


@contextmanager
def opened_process(pid: int, access: int) -> Iterator[int]:
    process = _open_process(access, False, pid)
    try:
        yield process
    finally:
        close(process)


def resume(process: int) -> None:
    ntdll = ctypes.WinDLL("ntdll")
    if status := ntdll.NtResumeProcess(HANDLE(process)):
        raise ctypes.WinError(ntdll.RtlNtStatusToDosError(status))


def create_job(flags: int) -> int:
    job = _create_job(None, None)
    limits = _JobLimits(flags=flags)
    _set_job(job, _JOB_EXTENDED_LIMITS, byref(limits), sizeof(limits))
    return job


def job_has_processes(job: int) -> bool:
    accounting = (DWORD * 12)()  # JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
    _query_job(job, _JOB_ACCOUNTING, accounting, sizeof(accounting), None)
    return bool(accounting[10])


def is_in_job(process: int, job: int | None = None) -> bool:
    """With no `job`, whether it is in any."""
    answer = BOOL()
    _is_in_job(process, job, byref(answer))
    return bool(answer)


def run(
    command_line: str, cwd: str, env: Mapping[str, str], flags: int, parent: int | None = None
) -> int:
    """Run a process that inherits no handle, as a child of `parent`. Returns its exit code."""
    attributes = ctypes.create_string_buffer(256)  # a list of one needs 48 bytes
    _new_attributes(attributes, 1, 0, byref(c_size_t(sizeof(attributes))))
    if handle := HANDLE(parent):
        attribute = _PROC_THREAD_ATTRIBUTE_PARENT_PROCESS
        _set_attribute(attributes, 0, attribute, byref(handle), sizeof(handle), None, None)
    startup = _Startup(size=sizeof(_Startup), attributes=ctypes.addressof(attributes))
    started, code = _Started(), DWORD()
    text = ctypes.create_unicode_buffer
    block = text("".join(f"{name}={value}\0" for name, value in sorted(env.items())))
    flags |= _CREATE_UNICODE_ENVIRONMENT | _EXTENDED_STARTUPINFO_PRESENT
    context = (block, text(cwd), byref(startup), byref(started))
    _create_process(None, text(command_line), None, None, False, flags, *context)
    try:
        _wait(started.process, _INFINITE)
        _exit_code(started.process, byref(code))
        return code.value
    finally:
        close(started.thread)
        close(started.process)
