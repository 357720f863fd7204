"""`python -IS launcher.py RULE... -- COMMAND...`: restrict this process with Landlock, then exec.

A rule is RIGHTS:PATH. A lone `+` starts another layer, and every layer has to allow an access.
This runs before every command, so it imports little, and nothing of ai-cli.
"""

import ctypes
import os
import stat
import struct
import sys

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
TRUNCATE, CONNECT = 1 << 14, 1 << 16
READ = EXECUTE | READ_FILE | READ_DIR
_MAKE_DEVICES = 1 << 6 | 1 << 11
_UP_TO_TRUNCATE = (1 << 15) - 1
WRITE = _UP_TO_TRUNCATE & ~_MAKE_DEVICES
_FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | CONNECT

# The versions of Landlock that can restrict these.
TRUNCATE_ABI, SCOPES_ABI, CONNECT_ABI = 3, 6, 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_NO_NEW_PRIVS = 38
_CAPABILITIES_VERSION = 0x20080522
_SIGPIPE, _SIGXFSZ = 13, 25


def abi(libc: ctypes.CDLL) -> int:
    """The kernel's version of Landlock, or 0 if it has none."""
    return max(0, int(libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _restrict(libc: ctypes.CDLL, rules: list[str]) -> None:
    if sys.platform != "linux":
        raise OSError("Only Linux has Landlock")
    version = abi(libc)
    handled = _UP_TO_TRUNCATE | (CONNECT if version >= CONNECT_ABI else 0)
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= SCOPES_ABI else 0
    attributes = struct.pack("=QQQ", handled, 0, scopes)
    size = ctypes.c_size_t(len(attributes))
    ruleset = _checked(libc.syscall(_CREATE_RULESET, attributes, size, 0))
    for rule in rules:
        wanted, _, path = rule.partition(":")
        try:
            opened = os.open(path, os.O_PATH)
        except OSError:  # it is gone, or out of reach anyway
            continue
        is_folder = stat.S_ISDIR(os.fstat(opened).st_mode)
        if rights := int(wanted) & handled & (-1 if is_folder else _FOR_FILES):
            # This fails for a pipe, which needs no rule. A rule that is missing only denies.
            libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, opened), 0)
        os.close(opened)
    _checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def main(words: list[str]) -> None:
    end = words.index("--")
    libc, zero = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong(0)
    _checked(libc.prctl(_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero))
    # With its capabilities, root could read the environment of processes outside.
    _checked(libc.capset(struct.pack("=Ii", _CAPABILITIES_VERSION, 0), bytes(24)))
    for layer in "\0".join(words[:end]).split("\0+\0"):
        _restrict(libc, layer.split("\0"))
    for number in (_SIGPIPE, _SIGXFSZ):  # Python ignores these, and the command would inherit that
        libc.signal(number, None)
    try:
        os.execvp(words[end + 1], words[end + 1 :])
    except OSError as error:
        print(f"Cannot start {words[end + 1]} in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(sys.argv[1:])
