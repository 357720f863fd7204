"""The process that runs one of a job's commands, owns its pipes and writes its exit code down.

It outlives the supervisor, so a successor can go on talking to the command and learn how it ended.
It knows no protocol. Every command pays for its start, so it imports little and nothing of ai-cli.

Its stdin brings this code, the command, and then a byte whenever there is more input to pass on. It
answers with two lines: the command's pid, or `!` and why there is none; and at last the exit code.
"""

import _thread
import marshal
import os
import sys
import time

_POLL_SEC = 0.02  # once no supervisor is there to say that input has come
_DRAIN_SEC = 1  # something that the command left running may keep its stdout open
_CHUNK_BYTES = 1 << 16
_BINARY = getattr(os, "O_BINARY", 0)

if sys.platform == "win32":
    from subprocess import Popen

    _children: dict[int, Popen[bytes]] = {}

    def _spawn(argv: list[str] | str, env: dict[str, str], streams: list[int]) -> int:
        child = Popen(argv, env=env, stdin=streams[0], stdout=streams[1], stderr=streams[2])
        _children[child.pid] = child
        return child.pid

    def _wait(pid: int) -> int:
        return _children[pid].wait()

else:
    import _signal  # type: ignore[import-not-found]  # `signal` would double the start-up time

    def _spawn(argv: list[str] | str, env: dict[str, str], streams: list[int]) -> int:
        # These may be sent to the whole group. Unlike SIG_IGN, a handler is not inherited.
        for number in (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP):
            _signal.signal(number, lambda *_: None)
        os.putenv("PATH", env.get("PATH", os.defpath))
        return os.posix_spawnp(
            argv[0],
            list(argv),
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)],
            setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ),  # which Python ignores
        )

    def _wait(pid: int) -> int:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return code if code >= 0 else 128 - code


def _open_log(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | _BINARY, 0o600)


def _tell(fd: int, text: object) -> None:
    try:  # noqa: SIM105
        os.write(fd, f"{text}\n".encode(errors="replace"))
    except OSError:  # the supervisor is dead, or the disk is full: the other way may still work
        pass


def _copy(source: int, target: int) -> None:
    """Closes `source`."""
    with open(source, "rb", buffering=0) as file:
        while data := file.read(_CHUNK_BYTES):
            while data:
                data = data[os.write(target, data) :]


def _feed(first: int, folder: str, pipe: int) -> None:
    """Pass on the files 1, 2 and so on, as they appear in `folder`. `N.last` ends the input."""
    try:
        _copy(first, pipe)
        number, name = 1, ""
        while not name.endswith(".last"):
            if name := next(iter({f"{number}", f"{number}.last"} & {*os.listdir(folder)}), ""):
                _copy(os.open(os.path.join(folder, name), os.O_RDONLY | _BINARY), pipe)
                number += 1
            elif not os.read(0, _CHUNK_BYTES):
                time.sleep(_POLL_SEC)
    except OSError:  # the command has closed its end, or the job's folder is gone
        pass
    os.close(pipe)


def _drain(pipe: int, log: int, done: "_thread.LockType") -> None:
    try:
        _copy(pipe, log)
    finally:
        done.release()


def run(
    argv: list[str] | str,
    cwd: str,
    env: dict[str, str],
    stdin: str,
    stdout: str,
    stderr: str,
    exit_code: str,
    later_input: str | None,
    piped_output: bool,
) -> None:
    """The four names after `env` are files, and `later_input` is a folder."""
    drained = _thread.allocate_lock()
    try:
        first, log = os.open(stdin, os.O_RDONLY | _BINARY), _open_log(stdout)
        # On Windows two handles of one file would write over each other.
        streams = [first, log, log if stderr == stdout else _open_log(stderr)]
        record = _open_log(exit_code)
        if later_input:
            streams[0], to_command = os.pipe()
        if piped_output:
            from_command, streams[1] = os.pipe()
        os.chdir(cwd)
        pid = _spawn(argv, env, streams)
    except (OSError, ValueError) as error:
        _tell(1, f"!{error}")
        return
    _tell(1, pid)
    if later_input:
        os.close(streams[0])
        _thread.start_new_thread(_feed, (first, later_input, to_command))
    if piped_output:
        os.close(streams[1])
        drained.acquire()
        _thread.start_new_thread(_drain, (from_command, log, drained))
    code = _wait(pid)
    drained.acquire(timeout=_DRAIN_SEC)
    _tell(record, code)
    _tell(1, code)


if __name__ == "__main__":
    try:
        arguments = marshal.load(sys.stdin.buffer)
    except EOFError:  # the supervisor had no use for it after all
        os._exit(0)
    run(**arguments)
    os._exit(0)
